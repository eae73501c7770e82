find_program(GRPC_CPP_PLUGIN grpc_cpp_plugin REQUIRED)

set(generated)
foreach(service agent environment job store worker)
  set(stem ${CMAKE_CURRENT_BINARY_DIR}/${service})
  add_custom_command(
    OUTPUT ${stem}.pb.h ${stem}.pb.cc ${stem}.grpc.pb.h ${stem}.grpc.pb.cc
    COMMAND protobuf::protoc -I ${PROJECT_SOURCE_DIR} --cpp_out ${PROJECT_BINARY_DIR} --grpc_out ${PROJECT_BINARY_DIR}
            --plugin=protoc-gen-grpc=${GRPC_CPP_PLUGIN} ${CMAKE_CURRENT_SOURCE_DIR}/${service}.proto
    DEPENDS ${service}.proto
    VERBATIM)
  list(APPEND generated ${stem}.pb.cc ${stem}.grpc.pb.cc)
endforeach()
# Bulk fields are packed arrays, which the Protobuf library copies whole, so optimising this code would buy nothing.
set_source_files_properties(${generated} PROPERTIES COMPILE_OPTIONS "-O1;-w")

reins_library(proto
  SOURCES ${generated} access.cpp chunks.cpp lifeline.cpp rpc.cpp
  USES reins_spec OpenSSL::Crypto PkgConfig::GRPC protobuf::libprotobuf)
target_include_directories(reins_proto SYSTEM PUBLIC ${PROJECT_BINARY_DIR})

# On its own, so that algorithms/ can write TensorBoard's files without gRPC.
set(stem ${CMAKE_CURRENT_BINARY_DIR}/tensorboard)
add_custom_command(
  OUTPUT ${stem}.pb.h ${stem}.pb.cc
  COMMAND protobuf::protoc -I ${PROJECT_SOURCE_DIR} --cpp_out ${PROJECT_BINARY_DIR}
          ${CMAKE_CURRENT_SOURCE_DIR}/tensorboard.proto
  DEPENDS tensorboard.proto
  VERBATIM)
set_source_files_properties(${stem}.pb.cc PROPERTIES COMPILE_OPTIONS "-O1;-w")
reins_library(tensorboard_proto SOURCES ${stem}.pb.cc USES protobuf::libprotobuf)
target_include_directories(reins_tensorboard_proto SYSTEM PUBLIC ${PROJECT_BINARY_DIR})
