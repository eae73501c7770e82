reins_library(job_words SOURCES job_words.cpp USES reins_proto)

add_subdirectory(monitor)
