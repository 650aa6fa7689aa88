#include "probes/budget.h"

#include <algorithm>
#include <tuple>

namespace gputrace::probes {

std::vector<std::size_t> choose_to_sample(std::vector<ProbeCost> costs, Nanos allowance,
                                          Nanos negligible) {
  std::sort(costs.begin(), costs.end(), [](const ProbeCost& a, const ProbeCost& b) {
    return std::tie(a.worth, b.cost) < std::tie(b.worth, a.cost);
  });
  Nanos total = 0;
  for (const ProbeCost& probe : costs) total += probe.cost;
  std::vector<std::size_t> chosen;
  for (const ProbeCost& probe : costs) {
    if (total <= allowance) break;
    total -= probe.cost;
    if (probe.cost >= negligible) chosen.push_back(probe.probe);
  }
  return chosen;
}

}  // namespace gputrace::probes
