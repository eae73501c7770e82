# Run at every build, with SOURCE, OUTPUT and the variables of cli/version.cpp.in. It leaves an unchanged OUTPUT alone.

# `git archive` puts the commit into this file.
file(STRINGS ${SOURCE}/cmake/commit.txt COMMIT REGEX "^[0-9a-f]+$")
set(changes "")
if(EXISTS ${SOURCE}/.git)
  set(git git --no-optional-locks -C ${SOURCE})
  execute_process(COMMAND ${git} rev-parse HEAD OUTPUT_VARIABLE COMMIT ERROR_QUIET)
  execute_process(COMMAND ${git} status --porcelain --untracked-files=no OUTPUT_VARIABLE changes ERROR_QUIET)
endif()

string(SUBSTRING "${COMMIT}" 0 12 COMMIT)
if(COMMIT STREQUAL "")
  set(COMMIT unknown)
elseif(NOT changes STREQUAL "")
  string(APPEND COMMIT ", with uncommitted changes")
endif()
configure_file(${SOURCE}/cli/version.cpp.in ${OUTPUT} @ONLY)
