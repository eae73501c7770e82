# reins-arrow.so, which reins_data loads when it first meets a Parquet or Arrow file.

set(REINS_ARROW_DIR "${REINS_TORCH_DIR}/../pyarrow" CACHE PATH "The folder of a pyarrow wheel")
file(GLOB arrow_libraries CONFIGURE_DEPENDS "${REINS_ARROW_DIR}/libarrow.so.*" "${REINS_ARROW_DIR}/libparquet.so.*")
if(NOT arrow_libraries)
  message(STATUS "Building without Parquet and Arrow: ${REINS_ARROW_DIR} is no pyarrow; set -DREINS_ARROW_DIR")
  return()
endif()

add_library(reins-arrow MODULE arrow_module.cpp)
target_include_directories(reins-arrow SYSTEM PRIVATE ${REINS_ARROW_DIR}/include)
target_link_libraries(reins-arrow PRIVATE reins_common nlohmann_json::nlohmann_json ${arrow_libraries})
target_link_options(reins-arrow PRIVATE LINKER:--no-undefined)
set_target_properties(reins-arrow PROPERTIES
  PREFIX "" CXX_VISIBILITY_PRESET hidden LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
add_dependencies(reins_data reins-arrow)
