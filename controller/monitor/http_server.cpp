#include "controller/monitor/http_server.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <civetweb.h>

#include <array>
#include <chrono>
#include <future>
#include <utility>

#include "base/error.h"

namespace reins::monitor {
namespace {

// The library tells why it could not start only through its log, on the thread that starts it.
thread_local std::string first_complaint;

int NoteComplaint(const mg_connection*, const char* message) {
  if (first_complaint.empty()) first_complaint = message;
  return 1;
}

std::string Text(const char* text) { return text == nullptr ? "" : text; }

std::string Decode(const std::string& text) {
  std::string decoded(text.size() + 1, '\0');
  const int size = mg_url_decode(text.data(), static_cast<int>(text.size()), decoded.data(),
                                 static_cast<int>(decoded.size()), /*is_form_url_encoded=*/1);
  decoded.resize(std::max(size, 0));
  return decoded;
}

HttpRequest ReadRequest(const mg_connection* connection) {
  const mg_request_info& info = *mg_get_request_info(connection);
  HttpRequest request{.method = Text(info.request_method),
                      .path = Text(info.local_uri),
                      .authorization = Text(mg_get_header(connection, "Authorization"))};
  for (const absl::string_view field : absl::StrSplit(Text(info.query_string), '&', absl::SkipEmpty())) {
    const std::pair<std::string, std::string> parts = absl::StrSplit(field, absl::MaxSplits('=', 1));
    request.query[Decode(parts.first)] = Decode(parts.second);
  }
  return request;
}

}  // namespace

HttpServer::HttpServer(const std::string& host, int port, Handler handler) : host_(host), handler_(std::move(handler)) {
  const bool ipv6 = host.find(':') != std::string::npos;
  if (ipv6 && mg_check_feature(MG_FEATURES_IPV6) == 0) {
    throw InputError("this system's CivetWeb library has no IPv6; give --http an IPv4 address, such as 127.0.0.1:7461");
  }
  const std::string address = absl::StrCat(ipv6 ? absl::StrCat("[", host, "]") : host, ":", port);
  const std::string threads = absl::StrCat(kThreads);
  // clang-format off
  std::array<const char*, 11> options{
      "listening_ports", address.c_str(),
      "num_threads", threads.c_str(),
      "max_request_size", "16384",
      "request_timeout_ms", "5000",
      "tcp_nodelay", "1",
      nullptr};
  // clang-format on
  mg_callbacks callbacks{};
  callbacks.begin_request = Serve;
  callbacks.log_message = NoteComplaint;
  first_complaint.clear();
  context_ = mg_start(&callbacks, this, options.data());
  if (context_ == nullptr) {
    throw Error(
        absl::StrCat("cannot serve HTTP on ", address, " (", first_complaint, "); give --http another address"));
  }
}

// The library looks for a stop only when a client connects, or after two seconds.
HttpServer::~HttpServer() {
  const int bound_port = port();
  const std::future<void> stopped = std::async(std::launch::async, mg_stop, context_);
  while (stopped.wait_for(std::chrono::milliseconds(20)) != std::future_status::ready) {
    std::array<char, 128> error{};
    mg_close_connection(mg_connect_client(host_.c_str(), bound_port, /*use_ssl=*/0, error.data(), error.size()));
  }
}

int HttpServer::port() const {
  mg_server_port bound{};
  mg_get_server_ports(context_, 1, &bound);
  return bound.port;
}

int HttpServer::Serve(mg_connection* connection) {
  const auto& server = *static_cast<const HttpServer*>(mg_get_user_context_data(connection));
  const HttpRequest request = ReadRequest(connection);
  const HttpReply reply = server.handler_(request);
  std::string head =
      absl::StrCat("HTTP/1.1 ", reply.status, " ", mg_get_response_code_text(connection, reply.status),
                   "\r\nConnection: close\r\nContent-Type: ", reply.type, "\r\nContent-Length: ", reply.body.size());
  for (const auto& [name, value] : reply.headers) absl::StrAppend(&head, "\r\n", name, ": ", value);
  head += "\r\n\r\n";
  mg_write(connection, head.data(), head.size());
  if (request.method != "HEAD") mg_write(connection, reply.body.data(), reply.body.size());
  return reply.status;
}

}  // namespace reins::monitor
