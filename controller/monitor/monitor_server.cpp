#include "controller/monitor/monitor_server.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/match.h>

#include <atomic>
#include <utility>

#include "base/clock.h"
#include "base/error.h"
#include "base/secrets.h"
#include "controller/monitor/assets.h"
#include "controller/monitor/exposition.h"
#include "controller/monitor/http_server.h"
#include "controller/monitor/page_api.h"

namespace reins {
namespace {

using monitor::HttpReply;
using monitor::HttpRequest;

constexpr std::string_view kApi = "/api/";
// The page reads a shared file system, which may hang. The other threads stay free for /metrics and /healthz.
constexpr int kMostApiCalls = monitor::HttpServer::kThreads * 2 / 3;

constexpr const char* kContentPolicy =
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

HttpReply Refusal(int status, const std::string& why, std::map<std::string, std::string> headers = {}) {
  return {.status = status, .body = why + "\n", .headers = std::move(headers)};
}

HttpReply StaticFile(const std::string& path) {
  static const std::map<std::string, std::string> kTypes{
      {"html", "text/html"}, {"css", "text/css"}, {"js", "text/javascript"}, {"svg", "image/svg+xml"}};
  const std::string name = path == "/" ? "index.html" : path.substr(path.starts_with('/') ? 1 : 0);
  const monitor::Asset* asset = monitor::FindAsset(name);
  if (asset == nullptr) return Refusal(404, "there is no such page");
  return {.type = kTypes.at(name.substr(name.rfind('.') + 1)) + "; charset=utf-8", .body = std::string(asset->text)};
}

}  // namespace

class MonitorServer::Impl {
 public:
  Impl(ClusterView& cluster, const std::string& host, int port, std::vector<std::string> tokens)
      : cluster_(cluster),
        tokens_(std::move(tokens)),
        api_(cluster),
        http_(host, port, [this](const HttpRequest& request) { return Handle(request); }) {}

  int port() const { return http_.port(); }

 private:
  HttpReply Handle(const HttpRequest& request) {
    HttpReply reply;
    try {
      reply = Route(request);
    } catch (const InputError& error) {
      reply = Refusal(400, error.what());
    } catch (const std::exception& error) {
      reply = Refusal(500, Authorized(request) ? error.what() : "the controller cannot answer");
    }
    reply.headers.insert({{"Content-Security-Policy", kContentPolicy},
                          {"X-Content-Type-Options", "nosniff"},
                          {"Referrer-Policy", "no-referrer"},
                          {"Cache-Control", "no-store"}});
    return reply;
  }

  HttpReply Route(const HttpRequest& request) {
    if (request.method != "GET" && request.method != "HEAD") {
      return Refusal(405, "this server only answers GET", {{"Allow", "GET, HEAD"}});
    }
    if (request.path == "/healthz") return {.body = "ok\n"};
    if (request.path == "/metrics") {
      const ClusterSummary summary = cluster_.Summary();
      return {.type = "text/plain; version=0.0.4; charset=utf-8",
              .body = monitor::Exposition(summary, cluster_.Nodes(), WallClock().Now().count())};
    }
    return request.path.starts_with(kApi) ? CallApi(request) : StaticFile(request.path);
  }

  HttpReply CallApi(const HttpRequest& request) {
    if (!Authorized(request)) {
      return Refusal(401, "this needs the page_token of the controller's credentials.json",
                     {{"WWW-Authenticate", "Bearer"}});
    }
    const absl::Cleanup leave = [this] { --api_calls_; };
    if (++api_calls_ > kMostApiCalls) return Refusal(503, "too many requests at once", {{"Retry-After", "2"}});
    std::optional<std::string> answer = api_.Answer(request.path.substr(kApi.size()), request.query);
    if (!answer) return Refusal(404, "there is no such call");
    return {.type = "application/json", .body = *std::move(answer)};
  }

  bool Authorized(const HttpRequest& request) const {
    const std::string scheme = "Bearer ";
    if (!absl::StartsWithIgnoreCase(request.authorization, scheme)) return false;
    const std::string given = request.authorization.substr(scheme.size());
    bool known = false;
    for (const std::string& token : tokens_) known |= !token.empty() && SameSecret(given, token);
    return known;
  }

  ClusterView& cluster_;
  const std::vector<std::string> tokens_;
  monitor::PageApi api_;
  std::atomic<int> api_calls_ = 0;
  monitor::HttpServer http_;  // Last, so that its threads end first.
};

MonitorServer::MonitorServer(ClusterView& cluster, const std::string& host, int port, std::vector<std::string> tokens)
    : impl_(std::make_unique<Impl>(cluster, host, port, std::move(tokens))) {}

MonitorServer::~MonitorServer() = default;

int MonitorServer::port() const { return impl_->port(); }

}  // namespace reins
