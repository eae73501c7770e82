cmake_minimum_required(VERSION 3.25)
project(reins VERSION 0.1.0 LANGUAGES C CXX)

include(cmake/Options.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Torch.cmake)
include(cmake/Targets.cmake)

foreach(folder base spec proto data environments algorithms controller engine workers cli bench)
  add_subdirectory(${folder})
endforeach()

if(REINS_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
