reins_library(base
  SOURCES checksum.cpp child_process.cpp disk.cpp error.cpp files.cpp host_memory.cpp logging.cpp parallel.cpp
    parse_json.cpp printable.cpp safetensors.cpp secrets.cpp
  USES absl::strings absl::str_format nlohmann_json::nlohmann_json OpenSSL::Crypto PkgConfig::UTF8PROC
    spdlog::spdlog Threads::Threads)
target_compile_definitions(reins_base PUBLIC REINS_VERSION="${PROJECT_VERSION}")
target_include_directories(reins_base SYSTEM PRIVATE ${XXHASH_INCLUDE_DIRS})
