# The last step of installing, with the variables that Install.cmake sets. Libraries are copied unchanged, as NVIDIA's
# licence requires.
cmake_policy(VERSION 3.25)

set(root "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}")
cmake_path(ABSOLUTE_PATH root)

set(installed "${root}/bin/reins" "${root}/bin/reins-worker")
foreach(program ${installed})
  file(RPATH_SET FILE "${program}" NEW_RPATH "$ORIGIN/../lib/reins")
endforeach()
if(ARROW_MODULE)
  file(RPATH_SET FILE "${root}/lib/reins/reins-arrow.so" NEW_RPATH "$ORIGIN")
endif()

file(GET_RUNTIME_DEPENDENCIES EXECUTABLES ${PROGRAMS} MODULES ${ARROW_MODULE} ${LOADED_LATER}
  RESOLVED_DEPENDENCIES_VAR needed
  PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|dl|m|mvec|pthread|resolv|rt|util)\\.so" "^libcuda\\.so")

set(libraries)
foreach(library ${needed} ${LOADED_LATER})
  cmake_path(GET library FILENAME name)
  # Of all these, the system's C++ runtime needs the newest glibc.
  if(name MATCHES "^lib(stdc\\+\\+|gcc_s)\\." AND EXISTS "${PORTABLE_RUNTIME}/${name}")
    set(library "${PORTABLE_RUNTIME}/${name}")
  endif()
  file(REAL_PATH "${library}" library)
  # This command adds DESTDIR itself.
  file(INSTALL "${library}" DESTINATION "${CMAKE_INSTALL_PREFIX}/lib/reins" TYPE FILE RENAME ${name} MESSAGE_NEVER)
  list(APPEND libraries "${name}=${library}")
  list(APPEND installed "${library}")
endforeach()

execute_process(COMMAND "${SOURCE}/scripts/collect-licenses.sh" "${root}/share/doc/reins/licenses" ${libraries}
  COMMAND_ERROR_IS_FATAL ANY)

execute_process(COMMAND objdump --private-headers ${installed} OUTPUT_VARIABLE headers COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL " GLIBC_2\\.[0-9]+" versions "${headers}")
list(SORT versions COMPARE NATURAL ORDER DESCENDING)
list(GET versions 0 newest)
string(REPLACE " GLIBC_" "" newest "${newest}")
message(STATUS "Installed ${root}/bin/reins, which needs glibc ${newest} or later")
