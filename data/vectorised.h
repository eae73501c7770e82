#pragma once

// Compiles a function a second time, for processors with AVX2 and FMA.
#ifdef __x86_64__
#define REINS_VECTORISED [[gnu::target_clones("arch=x86-64-v3", "default")]]
#else
#define REINS_VECTORISED
#endif
