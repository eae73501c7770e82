#include "controller/agent/node_address.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/escaping.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/strip.h>
#include <ifaddrs.h>
#include <netdb.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstring>
#include <optional>
#include <vector>

#include "base/error.h"

namespace reins {
namespace {

bool IsIpv6(const std::string& host) { return absl::StrContains(host, ':'); }

// None for an address of another family, and for a link-local one, which means nothing without its interface.
std::optional<std::string> Numeric(const sockaddr* address) {
  std::array<char, NI_MAXHOST> text{};
  if (address == nullptr || (address->sa_family != AF_INET && address->sa_family != AF_INET6)) return std::nullopt;
  const socklen_t size = address->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
  if (getnameinfo(address, size, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST) != 0) return std::nullopt;
  return absl::StrContains(text.data(), '%') ? std::nullopt : std::optional<std::string>(text.data());
}

std::optional<std::string> SourceFor(const addrinfo& target) {
  const int probe = socket(target.ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
  const absl::Cleanup close_probe = [&] { close(probe); };
  sockaddr_storage source{};
  socklen_t size = sizeof(source);
  auto* address = reinterpret_cast<sockaddr*>(&source);
  if (connect(probe, target.ai_addr, target.ai_addrlen) != 0 || getsockname(probe, address, &size) != 0) {
    return std::nullopt;
  }
  return Numeric(address);
}

// IPv4 if there is any, so that nodes which have both agree.
NodeAddress Pick(const std::vector<std::string>& hosts) { return {*std::ranges::min_element(hosts, {}, IsIpv6)}; }

}  // namespace

NodeAddress NodeAddress::Of(const std::string& given) {
  ifaddrs* interfaces = nullptr;
  if (getifaddrs(&interfaces) != 0) throw Error(absl::StrCat("cannot list the network interfaces: ", strerror(errno)));
  const absl::Cleanup release = [&] { freeifaddrs(interfaces); };
  std::vector<std::string> hosts;
  std::vector<std::string> choices;
  for (const ifaddrs* entry = interfaces; entry != nullptr; entry = entry->ifa_next) {
    const std::optional<std::string> host = Numeric(entry->ifa_addr);
    if (!host) continue;
    if (given == *host || given == entry->ifa_name) hosts.push_back(*host);
    choices.push_back(absl::StrCat(*host, " (", entry->ifa_name, ")"));
  }
  if (hosts.empty()) {
    throw InputError(absl::StrCat("--address is ", absl::CHexEscape(given), "; give one of this node's addresses, or ",
                                  "its interface: ", absl::StrJoin(choices, ", ")));
  }
  return Pick(hosts);
}

NodeAddress NodeAddress::Towards(const std::string& endpoint) {
  const size_t colon = endpoint.rfind(':');
  const std::string host(absl::StripSuffix(absl::StripPrefix(endpoint.substr(0, colon), "["), "]"));
  const addrinfo hints{.ai_socktype = SOCK_DGRAM};
  addrinfo* targets = nullptr;
  if (const int failure = getaddrinfo(host.c_str(), endpoint.substr(colon + 1).c_str(), &hints, &targets)) {
    throw Error(gai_strerror(failure));
  }
  const absl::Cleanup release = [&] { freeaddrinfo(targets); };
  std::vector<std::string> hosts;
  for (const addrinfo* target = targets; target != nullptr; target = target->ai_next) {
    if (const std::optional<std::string> source = SourceFor(*target)) hosts.push_back(*source);
  }
  if (hosts.empty()) throw Error("there is no route to it");
  return Pick(hosts);
}

void NodeAddress::Describe(proto::Node& node) const {
  const char* family = IsIpv6(host) ? "IPv6" : "IPv4";
  const bool loopback = host == "::1" || host.starts_with("127.");
  node.set_address(host);
  node.set_network(loopback ? absl::StrCat("the ", family, " loopback of ", ThisHost()) : family);
}

std::string ThisHost() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

}  // namespace reins
