# The build of `make fuzz`: the parsers alone, with coverage for libFuzzer and with every check that Clang can add.

set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
add_compile_options(${sanitizers} -fsanitize=fuzzer-no-link -O1 -gline-tables-only -UNDEBUG
  -D_GLIBCXX_ASSERTIONS)
add_link_options(${sanitizers})

foreach(folder base spec data/text algorithms/checks environments/math tests/fuzz)
  add_subdirectory(${folder})
endforeach()
