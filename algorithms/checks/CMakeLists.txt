reins_library(checks SOURCES evaluator.cpp functions.cpp history.cpp parser.cpp value.cpp USES reins_base)
