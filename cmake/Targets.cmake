add_library(reins_common INTERFACE)
target_include_directories(reins_common INTERFACE ${PROJECT_SOURCE_DIR})
target_compile_options(reins_common INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-missing-field-initializers;$<$<BOOL:${REINS_WERROR}>:-Werror>>")

# reins_library(NAME SOURCES file... USES target...) makes the static library reins_NAME.
function(reins_library name)
  cmake_parse_arguments(ARG "" "" "SOURCES;USES" ${ARGN})
  add_library(reins_${name} STATIC ${ARG_SOURCES})
  target_link_libraries(reins_${name} PUBLIC reins_common ${ARG_USES})
endfunction()
