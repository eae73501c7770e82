#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>

#include "base/error.h"
#include "base/logging.h"
#include "cli/command.h"
#include "cli/service_options.h"
#include "cli/signals.h"
#include "controller/agent/agent.h"
#include "controller/monitor/monitor_server.h"
#include "controller/service/controller_server.h"
#include "controller/service/state_folder.h"

namespace reins {
namespace {

constexpr int kLastPort = 65535;

struct Endpoint {
  std::string host = "127.0.0.1";  // An IPv6 address has its brackets.
  int port = 0;

  static std::optional<Endpoint> Parse(const std::string& text) {
    const size_t colon = text.rfind(':');
    Endpoint endpoint{text.substr(0, colon)};
    const bool sound =
        colon != std::string::npos && colon > 0 && absl::SimpleAtoi(text.substr(colon + 1), &endpoint.port) &&
        endpoint.port >= 0 && endpoint.port <= kLastPort &&
        (endpoint.host.starts_with('[') ? endpoint.host.ends_with(']') : !absl::StrContains(endpoint.host, ':'));
    return sound ? std::optional(endpoint) : std::nullopt;
  }

  std::string BareHost() const { return std::string(absl::StripSuffix(absl::StripPrefix(host, "["), "]")); }
  bool Everywhere() const { return host == "0.0.0.0" || host == "[::]"; }
};

Endpoint ReadEndpoint(const Arguments& arguments, const std::string& option) {
  if (!arguments.Has(option)) return {};
  if (const std::optional<Endpoint> endpoint = Endpoint::Parse(arguments.Value(option))) return *endpoint;
  throw InputError(absl::StrCat(option, " is ", arguments.Value(option), "; give HOST:PORT, such as 0.0.0.0:7460"));
}

// Where any port will do, takes the last start's if it is free, so that copies of the credentials stay good.
// `listen` returns the port that it got.
int ListenAt(const Endpoint& wanted, const std::string& last_address, const std::function<int(int port)>& listen) {
  const int last_port = Endpoint::Parse(last_address).value_or(Endpoint()).port;
  if (wanted.port == 0 && last_port != 0) {
    try {
      return listen(last_port);
    } catch (const Error&) {
      LogWarning(absl::StrCat("port ", last_port, " is taken now, so any copy of credentials.json is out of date"));
    }
  }
  return listen(wanted.port);
}

int RunController(const Arguments& arguments) {
  const Endpoint rpc = ReadEndpoint(arguments, "--listen");
  const Endpoint http = ReadEndpoint(arguments, "--http");
  const Seconds heartbeat_timeout = HeartbeatTimeout(arguments);
  const auto address = [&](const Endpoint& endpoint, int port) {
    const std::string host = arguments.Has("--advertise") ? arguments.Value("--advertise") : ThisHost();
    const bool named = endpoint.Everywhere() || (&endpoint == &rpc && arguments.Has("--advertise"));
    return absl::StrCat(named ? host : endpoint.host, ":", port);
  };
  if (!Endpoint::Parse(address(rpc, 1))) throw InputError("--advertise takes a host's name or address, with no port");

  const StopSignals signals;
  const StateFolder folder(arguments.Value("--state-dir"));
  ControllerServer server({folder.Store(), heartbeat_timeout, LogWithTime});
  Credentials credentials = folder.LoadOrMakeCredentials();

  std::optional<MonitorServer> monitor;
  const std::string last_page(absl::StripPrefix(credentials.page, "http://"));
  credentials.page = "http://" + address(http, ListenAt(http, last_page, [&](int port) {
                                           const std::vector tokens{credentials.page_token, credentials.access.token};
                                           return monitor.emplace(server.view(), http.BareHost(), port, tokens).port();
                                         }));
  credentials.address =
      address(rpc, ListenAt(rpc, credentials.address, [&](int port) {
                return server.Serve(Listener{absl::StrCat(rpc.host, ":", port), credentials.access}).port();
              }));
  credentials.Write(folder.CredentialsFile());

  LogWithTime(absl::StrCat("Listening at ", credentials.address, ". For agents and commands:\n  export ",
                           kCredentialsVariable, "=", folder.CredentialsFile().string(), "\nThe page is at ",
                           credentials.page, ", and asks for the page_token in that file"));
  signals.Await();
  return kExitSuccess;
}

const CommandRegistration kRegistration({
    .name = "controller",
    .section = Command::kCluster,
    .summary = "Serve a queue of jobs to the nodes that join",
    .details = "Start one for the cluster. It writes DIR/credentials.json, by which agents and commands find it: set "
               "REINS_CREDENTIALS to that file.",
    .example = "reins controller --state-dir ~/reins-state  # For this machine alone\n"
               "reins controller --state-dir ~/reins-state --listen 0.0.0.0:7460  # For other nodes too",
    .parameters = {{"--state-dir", "Where the jobs and the credentials are kept", Parameter::kRequired, "DIR"},
                   {"--listen", "Where agents and commands connect (default: a free port on 127.0.0.1)",
                    Parameter::kOptional, "HOST:PORT"},
                   {"--http", "Where the page and /metrics are served (default: a free port on 127.0.0.1)",
                    Parameter::kOptional, "HOST:PORT"},
                   {"--advertise", "The name by which other machines reach this one (default: its own)",
                    Parameter::kOptional, "HOST"},
                   HeartbeatParameter()},
    .run = RunController,
});

}  // namespace
}  // namespace reins
