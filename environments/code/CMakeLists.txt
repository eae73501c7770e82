set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS interpreter.py)
file(READ interpreter.py INTERPRETER_SCRIPT)
configure_file(interpreter_script.cpp.in interpreter_script.cpp @ONLY)

reins_library(sandbox
  SOURCES sandbox.cpp system_calls.cpp ${CMAKE_CURRENT_BINARY_DIR}/interpreter_script.cpp
  USES reins_spec)
