add_subdirectory(text)

reins_library(data
  SOURCES
    # Models.
    download_bar.cpp http.cpp hub.cpp hub_cache.cpp hub_settings.cpp model.cpp model_export.cpp
    # Data sets.
    arithmetic.cpp dataset.cpp prompt_format.cpp prompt_source.cpp records.cpp response_rows.cpp
  USES reins_config reins_text absl::cleanup CURL::libcurl OpenSSL::Crypto)
