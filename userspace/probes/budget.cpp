#include "probes/budget.h"

#include <algorithm>
#include <tuple>

namespace gputrace::probes {

std::vector<std::size_t> choose_to_sample(std::vector<Expense> expenses, Nanos allowance,
                                          Nanos negligible) {
  std::sort(expenses.begin(), expenses.end(), [](const Expense& a, const Expense& b) {
    return std::tie(a.precious, b.cost) < std::tie(b.precious, a.cost);
  });
  Nanos total = 0;
  for (const Expense& expense : expenses) total += expense.cost;
  std::vector<std::size_t> chosen;
  for (const Expense& expense : expenses) {
    if (total <= allowance) break;
    total -= expense.cost;
    if (expense.cost >= negligible) chosen.push_back(expense.probe);
  }
  return chosen;
}

}  // namespace gputrace::probes
