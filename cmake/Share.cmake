# Copies the files that ship with Reins to share/reins in the build folder, where an installation has them too.

set(share ${PROJECT_BINARY_DIR}/share/reins)
file(GLOB_RECURSE shipped CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}
  configs/* examples/* deploy/* proto/environment.proto)
list(FILTER shipped EXCLUDE REGEX "Dockerfile|__pycache__|(^|/)\\.")

set(copies)
foreach(file ${shipped})
  add_custom_command(OUTPUT ${share}/${file} DEPENDS ${PROJECT_SOURCE_DIR}/${file}
    COMMAND ${CMAKE_COMMAND} -E copy ${PROJECT_SOURCE_DIR}/${file} ${share}/${file} VERBATIM)
  list(APPEND copies ${share}/${file})
endforeach()
add_custom_target(reins_share DEPENDS ${copies})
add_dependencies(reins reins_share)

file(GLOB_RECURSE withdrawn ${share}/*)
list(REMOVE_ITEM withdrawn ${copies})
if(withdrawn)
  file(REMOVE ${withdrawn})
endif()
