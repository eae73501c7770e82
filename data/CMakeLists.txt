add_subdirectory(text)

reins_library(data
  SOURCES
    # Models.
    download_bar.cpp http.cpp hub.cpp hub_cache.cpp hub_settings.cpp model.cpp
    # Exports.
    model_description.cpp model_export.cpp weight_converter.cpp
    # Data sets.
    arithmetic.cpp dataset.cpp preference_rows.cpp records.cpp response_rows.cpp row_reader.cpp
    # Their rows as the model sees them.
    chat_format.cpp example_source.cpp length_limit.cpp prompt_format.cpp prompt_source.cpp
  USES reins_config reins_text absl::cleanup CURL::libcurl OpenSSL::Crypto)
# -O2 neither unrolls nor vectorises its loops, which pass over every weight of a model.
set_source_files_properties(weight_converter.cpp PROPERTIES COMPILE_OPTIONS -O3)
