reins_library(images
  SOURCES image_file.cpp image_processor.cpp jpeg.cpp orientation.cpp png.cpp resample.cpp tiling.cpp webp.cpp
  USES reins_text absl::cleanup PkgConfig::IMAGE_FORMATS)
# -O2 does not vectorise its loops, and a fused multiply-add would change the last bit of its weights.
set_source_files_properties(resample.cpp PROPERTIES COMPILE_OPTIONS "-O3;-ffp-contract=off")
