reins_library(base
  SOURCES checksum.cpp error.cpp files.cpp logging.cpp parallel.cpp safetensors.cpp secrets.cpp
  USES absl::strings absl::str_format nlohmann_json::nlohmann_json OpenSSL::Crypto spdlog::spdlog Threads::Threads)
target_compile_definitions(reins_base PUBLIC REINS_VERSION="${PROJECT_VERSION}")
target_include_directories(reins_base SYSTEM PRIVATE ${XXHASH_INCLUDE_DIRS})
