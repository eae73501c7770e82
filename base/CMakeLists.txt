reins_library(base
  SOURCES checksum.cpp child_process.cpp disk.cpp edit_distance.cpp error.cpp files.cpp gpus.cpp host_memory.cpp
    installation.cpp logging.cpp parallel.cpp parse_json.cpp printable.cpp safetensors.cpp secrets.cpp
  USES absl::strings absl::str_format nlohmann_json::nlohmann_json OpenSSL::Crypto PkgConfig::UTF8PROC
    spdlog::spdlog Threads::Threads ${CMAKE_DL_LIBS})
target_compile_definitions(reins_base PUBLIC REINS_VERSION="${PROJECT_VERSION}")
target_include_directories(reins_base SYSTEM PRIVATE ${XXHASH_INCLUDE_DIRS})
if(REINS_WITH_CUDA)
  set_source_files_properties(gpus.cpp PROPERTIES COMPILE_DEFINITIONS REINS_WITH_CUDA)
endif()
