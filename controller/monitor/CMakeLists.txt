pkg_check_modules(PROMETHEUS REQUIRED IMPORTED_TARGET prometheus-cpp-core)
find_library(CIVETWEB_LIBRARY civetweb REQUIRED)

file(GLOB page_files CONFIGURE_DEPENDS page/*)
add_custom_command(OUTPUT assets.cpp
  COMMAND ${CMAKE_COMMAND} "-DFILES=${page_files}" -DOUTPUT=assets.cpp -P ${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake
  DEPENDS embed.cmake ${page_files} VERBATIM)

reins_library(monitor
  SOURCES
    ${CMAKE_CURRENT_BINARY_DIR}/assets.cpp
    comparison.cpp
    curves.cpp
    exposition.cpp
    http_server.cpp
    line_reader.cpp
    live_curves.cpp
    monitor_server.cpp
    page_api.cpp
    samples.cpp
  USES reins_checks reins_config reins_job_words PkgConfig::PROMETHEUS ${CIVETWEB_LIBRARY})
