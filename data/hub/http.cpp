#include "data/hub/http.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <curl/curl.h>
#include <unistd.h>

#include <cstdlib>
#include <exception>

#include "base/error.h"

namespace reins {
namespace {

using CurlText = std::unique_ptr<char, decltype(&curl_free)>;

struct Exchange {
  CURL* handle;
  const HttpRequest& request;
  const std::atomic<bool>* stop;
  HttpReply reply;
  std::exception_ptr thrown;  // Exceptions must not cross libcurl's frames.
};

size_t TakeHeader(char* data, size_t /*one*/, size_t size, void* context) {
  auto& exchange = *static_cast<Exchange*>(context);
  long status = 0;
  curl_easy_getinfo(exchange.handle, CURLINFO_RESPONSE_CODE, &status);
  exchange.reply.status = static_cast<int>(status);
  const std::string line(data, size);
  if (const size_t colon = line.find(':'); colon != std::string::npos) {
    exchange.reply.headers[absl::AsciiStrToLower(line.substr(0, colon))] =
        std::string(absl::StripAsciiWhitespace(line.substr(colon + 1)));
  }
  return size;
}

size_t TakeBody(char* data, size_t /*one*/, size_t size, void* context) {
  auto& exchange = *static_cast<Exchange*>(context);
  try {
    if (exchange.reply.Succeeded()) exchange.request.body(exchange.reply, {data, size});
    return size;
  } catch (...) {
    exchange.thrown = std::current_exception();
    return CURL_WRITEFUNC_ERROR;
  }
}

int ShouldAbort(void* context, curl_off_t /*download_size*/, curl_off_t /*downloaded*/, curl_off_t /*upload_size*/,
                curl_off_t /*uploaded*/) {
  const std::atomic<bool>* stop = static_cast<Exchange*>(context)->stop;
  return stop != nullptr && *stop ? 1 : 0;
}

// libcurl knows only where the system that built it keeps them, and an installation may run on another.
const char* SystemCertificates() {
  for (const char* file : {"/etc/ssl/certs/ca-certificates.crt",                 // Debian and Ubuntu
                           "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",  // RHEL and its kin
                           "/etc/ssl/ca-bundle.pem"}) {                          // SUSE
    if (access(file, R_OK) == 0) return file;
  }
  return nullptr;
}

void SetFromVariable(CURL* handle, CURLoption option, const char* variable) {
  const char* value = std::getenv(variable);
  if (value != nullptr && *value != '\0') curl_easy_setopt(handle, option, value);
}

void Configure(Exchange& exchange) {
  CURL* handle = exchange.handle;
  const HttpRequest& request = exchange.request;
  const long patience = request.patience.count();
  curl_easy_reset(handle);
  curl_easy_setopt(handle, CURLOPT_URL, request.url.c_str());
  curl_easy_setopt(handle, CURLOPT_PROTOCOLS_STR, "http,https");
  curl_easy_setopt(handle, CURLOPT_USERAGENT, "reins/" REINS_VERSION);
  curl_easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(handle, CURLOPT_QUICK_EXIT, 1L);  // Or a time-out would still wait for a silent name server.
  curl_easy_setopt(handle, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
  curl_easy_setopt(handle, CURLOPT_BUFFERSIZE, 512L * 1024);
  curl_easy_setopt(handle, CURLOPT_CONNECTTIMEOUT, patience);
  curl_easy_setopt(handle, CURLOPT_LOW_SPEED_TIME, patience);
  curl_easy_setopt(handle, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(handle, CURLOPT_CAINFO, SystemCertificates());
  SetFromVariable(handle, CURLOPT_CAINFO, "SSL_CERT_FILE");
  SetFromVariable(handle, CURLOPT_CAPATH, "SSL_CERT_DIR");
  if (!request.body) {
    curl_easy_setopt(handle, CURLOPT_NOBODY, 1L);
    curl_easy_setopt(handle, CURLOPT_TIMEOUT, patience);
  }
  if (request.first_byte > 0) curl_easy_setopt(handle, CURLOPT_RANGE, absl::StrCat(request.first_byte, "-").c_str());
  if (!request.bearer_token.empty()) {
    curl_easy_setopt(handle, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(handle, CURLOPT_XOAUTH2_BEARER, request.bearer_token.c_str());
  }
  curl_easy_setopt(handle, CURLOPT_HEADERFUNCTION, TakeHeader);
  curl_easy_setopt(handle, CURLOPT_HEADERDATA, &exchange);
  curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, TakeBody);
  curl_easy_setopt(handle, CURLOPT_WRITEDATA, &exchange);
  curl_easy_setopt(handle, CURLOPT_XFERINFOFUNCTION, ShouldAbort);
  curl_easy_setopt(handle, CURLOPT_XFERINFODATA, &exchange);
  curl_easy_setopt(handle, CURLOPT_NOPROGRESS, 0L);
}

const char* Describe(CURLcode code) {
  if (code != CURLE_PEER_FAILED_VERIFICATION && code != CURLE_SSL_CACERT_BADFILE) return curl_easy_strerror(code);
  return "its certificate is not trusted: install ca-certificates, or set SSL_CERT_FILE to your proxy's certificate";
}

}  // namespace

std::string HttpReply::Header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

HttpClient::HttpClient(const std::atomic<bool>* stop) : handle_(curl_easy_init(), curl_easy_cleanup), stop_(stop) {
  if (handle_ == nullptr) throw Error("libcurl did not start");
}

HttpReply HttpClient::Send(const HttpRequest& request) {
  Exchange exchange{.handle = handle_.get(), .request = request, .stop = stop_};
  Configure(exchange);
  const CURLcode code = curl_easy_perform(exchange.handle);
  if (exchange.thrown) std::rethrow_exception(exchange.thrown);
  if (code != CURLE_OK) exchange.reply.failure = Describe(code);
  char* redirect = nullptr;
  curl_easy_getinfo(exchange.handle, CURLINFO_REDIRECT_URL, &redirect);
  if (redirect != nullptr) exchange.reply.redirect = redirect;
  return std::move(exchange.reply);
}

std::string OriginOf(const std::string& url) {
  const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> parsed(curl_url(), curl_url_cleanup);
  if (curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) != CURLUE_OK) return "";
  const auto part = [&](CURLUPart which) {
    char* text = nullptr;
    curl_url_get(parsed.get(), which, &text, CURLU_DEFAULT_PORT);
    const CurlText owner(text, curl_free);
    return text == nullptr ? "" : absl::AsciiStrToLower(text);
  };
  const std::string scheme = part(CURLUPART_SCHEME);
  if (scheme != "http" && scheme != "https") return "";
  return absl::StrCat(scheme, "://", part(CURLUPART_HOST), ":", part(CURLUPART_PORT));
}

std::string EscapeUrlPath(std::string_view path) {
  const CurlText escaped(curl_easy_escape(nullptr, path.data(), static_cast<int>(path.size())), curl_free);
  return absl::StrReplaceAll(escaped.get(), {{"%2F", "/"}});
}

}  // namespace reins
