add_subdirectory(images)
add_subdirectory(text)

reins_library(data
  SOURCES
    chat_format.cpp
    example_source.cpp
    image_marks.cpp
    length_limit.cpp
    messages.cpp
    prompt_format.cpp
    prompt_source.cpp
    row_survey.cpp
    files/csv_records.cpp
    files/file_buffer.cpp
    files/folder_layout.cpp
    files/json_records.cpp
    files/json_text.cpp
    files/locations.cpp
    files/records.cpp
    files/scratch_file.cpp
    files/spreadsheet_numbers.cpp
    files/text_records.cpp
    hub/download_bar.cpp
    hub/http.cpp
    hub/hub_cache.cpp
    hub/hub_dataset.cpp
    hub/hub_model.cpp
    hub/hub_repository.cpp
    hub/hub_settings.cpp
    hub/url_file.cpp
    models/model.cpp
    models/model_description.cpp
    models/model_export.cpp
    models/weight_converter.cpp
    sets/arithmetic.cpp
    sets/dataset.cpp
    sets/file_rows.cpp
    sets/open_data.cpp
    sets/preference_rows.cpp
    sets/published_rows.cpp
    sets/puzzles.cpp
    sets/response_rows.cpp
    sets/row_images.cpp
    sets/row_reader.cpp
    sets/stored_rows.cpp
  USES reins_config reins_images reins_text absl::cleanup CURL::libcurl OpenSSL::Crypto)
target_link_libraries(reins_data PRIVATE simdjson::simdjson ${CMAKE_DL_LIBS})
add_subdirectory(files)
# -O2 neither unrolls nor vectorises its loops, which pass over every weight of a model.
set_source_files_properties(models/weight_converter.cpp PROPERTIES COMPILE_OPTIONS -O3)
