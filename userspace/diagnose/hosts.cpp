#include "diagnose/hosts.h"

#include <algorithm>
#include <tuple>
#include <unordered_set>

namespace gputrace::diagnose {
namespace {

// Shorter names first, so that node-2 comes before node-10. Within a host, the best snapshot first.
bool comes_before(const Snapshot& a, const Snapshot& b) {
  const auto name = [](const Snapshot& host) {
    return std::pair(host.name.size(), std::string_view(host.name));
  };
  const auto merit = [](const Snapshot& host) {
    return std::tuple(!host.unreachable, host.time_ns, host.observed_ns, host.processes.size(),
                      host.kernel_events.size());
  };
  return name(a) != name(b) ? name(a) < name(b) : merit(a) > merit(b);
}

}  // namespace

std::vector<Snapshot> without_duplicates(std::vector<Snapshot> hosts) {
  std::ranges::sort(hosts, comes_before);
  std::vector<Snapshot> kept;
  std::unordered_set<int> pids;
  for (Snapshot& host : hosts) {
    if (kept.empty() || kept.back().name != host.name) {
      pids = {};
    } else if (host.processes.empty()) {
      // A saved kernel log or doctor's report adds to a trace of the same host.
      const bool adds = !host.kernel_events.empty() || host.hardware;
      const bool repeats = kept.back().processes.empty() &&
                           kept.back().kernel_events.size() >= host.kernel_events.size();
      if (!adds || repeats) continue;
    } else if (std::ranges::any_of(host.processes, [&](const Process& process) {
                 return process.role == Role::rank && pids.contains(process.pid);
               })) {
      continue;
    }
    for (const Process& process : host.processes) pids.insert(process.pid);
    kept.push_back(std::move(host));
  }
  return kept;
}

}  // namespace gputrace::diagnose
