#pragma once

#include <string>

#include "controller/cluster_view.h"

namespace reins::monitor {

// The body of /metrics, in Prometheus's text format. Anyone may read it, so no label holds text that a job chose.
// `now` is in seconds since 1970.
std::string Exposition(const ClusterSummary& summary, const proto::NodeList& nodes, double now);

}  // namespace reins::monitor
