add_subdirectory(images)
add_subdirectory(text)

reins_library(data
  SOURCES
    chat_format.cpp
    example_source.cpp
    image_marks.cpp
    length_limit.cpp
    prompt_format.cpp
    prompt_source.cpp
    row_survey.cpp
    hub/download_bar.cpp
    hub/http.cpp
    hub/hub.cpp
    hub/hub_cache.cpp
    hub/hub_settings.cpp
    models/model.cpp
    models/model_description.cpp
    models/model_export.cpp
    models/weight_converter.cpp
    sets/arithmetic.cpp
    sets/dataset.cpp
    sets/preference_rows.cpp
    sets/records.cpp
    sets/response_rows.cpp
    sets/row_reader.cpp
  USES reins_config reins_images reins_text absl::cleanup CURL::libcurl OpenSSL::Crypto)
# -O2 neither unrolls nor vectorises its loops, which pass over every weight of a model.
set_source_files_properties(models/weight_converter.cpp PROPERTIES COMPILE_OPTIONS -O3)
