#include "controller/service/parts.h"

#include <absl/strings/str_cat.h>

namespace reins {

std::vector<Part> PartsOf(const proto::StoredJob& job, const std::string& instance) {
  std::vector<Part> parts;
  for (int index = 0; index < job.job().shares_size(); ++index) {
    const proto::Share& share = job.job().shares(index);
    const std::string& own = job.attempt().instances(index);
    if (!instance.empty() && own != instance) continue;
    parts.push_back(
        {index * share.devices_size(), false, share.node(), own, {share.devices().begin(), share.devices().end()}});
  }
  for (const proto::Generator& generator : job.job().generators()) {
    const std::string& own = job.attempt().generator_instances().at(generator.rank());
    if (!instance.empty() && own != instance) continue;
    parts.push_back({generator.rank(), true, generator.node(), own, {generator.device()}});
  }
  return parts;
}

std::string IdOf(const proto::StoredJob& job, const Part& part) {
  return absl::StrCat(job.uid(), ".", job.job().attempts(), part.generator ? absl::StrCat(".", part.first_rank) : "");
}

int32_t TrainersOf(const proto::Job& job) { return job.shares_size() * job.shares(0).devices_size(); }

}  // namespace reins
