#pragma once

#include <memory>
#include <string>
#include <vector>

#include "controller/cluster_view.h"

namespace reins {

// The controller's HTTP side: /metrics, /healthz and the read-only page. Serves on threads of its own.
class MonitorServer {
 public:
  // `cluster` must outlive it. Port 0 takes a free one. Any of `tokens` opens the page. Throws Error if it cannot
  // listen.
  MonitorServer(ClusterView& cluster, const std::string& host, int port, std::vector<std::string> tokens);
  ~MonitorServer();

  int port() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace reins
