add_library(reins_common INTERFACE)
target_include_directories(reins_common INTERFACE ${PROJECT_SOURCE_DIR})
set(warnings -Wall -Wextra -Wno-missing-field-initializers)
if(REINS_WERROR)
  list(APPEND warnings -Werror)
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
    list(APPEND warnings -Wno-restrict)  # GCC 12 reports overlaps inside std::string that cannot happen.
  endif()
endif()
target_compile_options(reins_common INTERFACE "$<$<COMPILE_LANGUAGE:CXX>:${warnings}>")

# reins_library(NAME SOURCES file... USES target...) makes the static library reins_NAME.
function(reins_library name)
  cmake_parse_arguments(ARG "" "" "SOURCES;USES" ${ARGN})
  add_library(reins_${name} STATIC ${ARG_SOURCES})
  target_link_libraries(reins_${name} PUBLIC reins_common ${ARG_USES})
endfunction()
