#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

namespace reins {

struct HttpReply {
  int status = 0;                              // 0 if none came.
  std::string failure;                         // Why the exchange did not complete; empty if it did.
  std::map<std::string, std::string> headers;  // Names are in lower case.
  std::string redirect;                        // The absolute address that a 3xx reply names.

  // Empty if absent.
  std::string Header(const std::string& name) const;
  bool Succeeded() const { return status >= 200 && status < 300; }
};

// Takes the body of a 2xx reply, piece by piece. What it throws, Send throws.
using BodySink = std::function<void(const HttpReply& reply, std::string_view bytes)>;

struct HttpRequest {
  std::string url;
  std::string bearer_token;
  std::chrono::seconds patience{10};  // The longest wait for a connection, or for more bytes.
  BodySink body;                      // Without one, the request is a HEAD.
  int64_t first_byte = 0;
};

// Keeps connections open between requests. Follows no redirect, so the caller decides who sees a token.
// Trusts the certificates of SSL_CERT_FILE and SSL_CERT_DIR where they are set. For one thread at a time.
class HttpClient {
 public:
  // Setting `stop` makes a request fail within a second.
  explicit HttpClient(const std::atomic<bool>* stop);

  HttpReply Send(const HttpRequest& request);

 private:
  std::unique_ptr<void, void (*)(void*)> handle_;
  const std::atomic<bool>* stop_;
};

// Such as "https://huggingface.co:443": no user, password or path. Empty unless `url` is an http or https address.
std::string OriginOf(const std::string& url);

// Percent-encodes all but the slashes.
std::string EscapeUrlPath(std::string_view path);

}  // namespace reins
