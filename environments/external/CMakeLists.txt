set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS adapter.py)
file(READ adapter.py ADAPTER_SCRIPT)
configure_file(adapter_script.cpp.in adapter_script.cpp @ONLY)

reins_library(external
  SOURCES json_lines.cpp line_process.cpp notices.cpp process_pool.cpp scheduler.cpp protocol.cpp service.cpp
    ${CMAKE_CURRENT_BINARY_DIR}/adapter_script.cpp
  USES reins_base)
target_link_libraries(reins_external PRIVATE reins_proto)
