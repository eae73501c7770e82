#include <gmock/gmock.h>
#include <google/protobuf/descriptor.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/grpcpp.h>

#include "controller/service/controller_server.h"
#include "proto/worker.pb.h"
#include "tests/controller/fake_cluster.h"

namespace reins {
namespace {

using grpc::StatusCode;
using Channel = std::shared_ptr<grpc::ChannelInterface>;

// Of every service in these files, and gRPC's own health check, whose descriptor is not linked.
std::vector<std::string> Methods(const std::vector<const google::protobuf::FileDescriptor*>& files) {
  std::vector<std::string> methods{"/grpc.health.v1.Health/Check"};
  for (const auto* file : files) {
    for (int i = 0; i < file->service_count(); ++i) {
      const auto& service = *file->service(i);
      for (int j = 0; j < service.method_count(); ++j) {
        methods.push_back("/" + service.full_name() + "/" + service.method(j)->name());
      }
    }
  }
  return methods;
}

// Sends one empty message, which suits a method of any kind.
StatusCode Call(const Channel& channel, const std::string& method, Seconds patience = testing::kPatient) {
  grpc::ClientContext context;
  SetDeadline(context, patience);
  grpc::CompletionQueue queue;
  const grpc::Slice empty("");
  const auto call = grpc::GenericStub(channel).PrepareUnaryCall(&context, method, {&empty, 1}, &queue);
  call->StartCall();
  grpc::ByteBuffer reply;
  grpc::Status status;
  call->Finish(&reply, &status, nullptr);
  void* tag = nullptr;
  bool ok = false;
  queue.Next(&tag, &ok);
  return status.error_code();
}

void ExpectGuarded(const std::string& address, const Access& access, const std::vector<std::string>& methods) {
  grpc::ChannelArguments arguments;
  arguments.SetSslTargetNameOverride(kServerName);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  const auto with = [&](const auto& credentials) { return grpc::CreateCustomChannel(address, credentials, arguments); };
  const auto token = [&](const std::string& text) { return Connect(address, {access.certificate, "", text}); };
  const std::vector<Channel> strangers{with(grpc::SslCredentials({.pem_root_certs = access.certificate})),
                                       token(Access::Make().token), token(access.token.substr(1)),
                                       token(access.token + "0"), token("")};
  const std::vector<Channel> unencrypted_or_mistaken{with(grpc::InsecureChannelCredentials()),
                                                     Connect(address, {Access::Make().certificate, "", access.token})};
  for (const std::string& method : methods) {
    SCOPED_TRACE(method);
    for (const Channel& channel : strangers) EXPECT_EQ(Call(channel, method), StatusCode::UNAUTHENTICATED);
    for (const Channel& channel : unencrypted_or_mistaken) EXPECT_EQ(Call(channel, method), StatusCode::UNAVAILABLE);
  }
  const Channel owner = token(access.token);
  EXPECT_EQ(Call(owner, methods.front()), StatusCode::OK);
  for (const std::string& method : methods) {
    // It ends the worker. That the worker lives shows that the strangers' calls of it did nothing.
    if (method.ends_with("/Exit")) continue;
    EXPECT_THAT(Call(owner, method, Seconds(1)),
                ::testing::Not(
                    ::testing::AnyOf(StatusCode::UNAUTHENTICATED, StatusCode::UNAVAILABLE, StatusCode::UNIMPLEMENTED)))
        << method;
  }
}

TEST(Security, EveryMethodOfAControllerNeedsTheToken) {
  const Access access = Access::Make();
  ControllerServer server({std::nullopt, testing::kPatient, [](const std::string&) {}});
  const int port = server.Serve(Listener{"127.0.0.1:0", access}).port();
  const auto* reflection =
      google::protobuf::DescriptorPool::generated_pool()->FindServiceByName("grpc.reflection.v1alpha.ServerReflection");
  ASSERT_NE(reflection, nullptr);
  const std::vector<std::string> methods =
      Methods({proto::Job::descriptor()->file(), proto::NodeReport::descriptor()->file(), reflection->file()});
  EXPECT_GE(methods.size(), 11);
  ExpectGuarded("127.0.0.1:" + std::to_string(port), access, methods);
}

TEST(Security, EveryMethodOfAWorkerNeedsTheToken) {
  const testing::LoneWorker worker;
  const std::vector<std::string> methods = Methods({proto::LoadRequest::descriptor()->file()});
  EXPECT_GE(methods.size(), 14);
  ExpectGuarded(worker.address, worker.access, methods);
}

}  // namespace
}  // namespace reins
