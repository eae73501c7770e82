#pragma once

#include <functional>
#include <map>
#include <string>

struct mg_connection;
struct mg_context;

namespace reins::monitor {

struct HttpRequest {
  std::string method;
  std::string path;
  std::map<std::string, std::string> query;  // Decoded.
  std::string authorization;
};

struct HttpReply {
  int status = 200;
  std::string type = "text/plain; charset=utf-8";
  std::string body;
  std::map<std::string, std::string> headers;
};

// Hands every request to one function. It serves no file, reads no request's body and keeps no connection open.
class HttpServer {
 public:
  static constexpr int kThreads = 24;

  // Is called from many threads at once, and must not throw.
  using Handler = std::function<HttpReply(const HttpRequest&)>;

  // An IPv6 `host` has no brackets. Port 0 takes a free one. Throws Error if it cannot listen.
  HttpServer(const std::string& host, int port, Handler handler);
  ~HttpServer();  // Waits for the requests in progress.
  HttpServer(const HttpServer&) = delete;
  HttpServer& operator=(const HttpServer&) = delete;

  int port() const;

 private:
  static int Serve(mg_connection* connection);

  std::string host_;
  Handler handler_;
  mg_context* context_ = nullptr;
};

}  // namespace reins::monitor
