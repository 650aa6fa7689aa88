#include <algorithm>

#include "analysis/dependencies.h"
#include "analysis/remains.h"
#include "model/functions.h"

namespace gputrace::analysis {
namespace {

bool uses_groups(const Rank& rank) {
  return !rank.communicators.empty() || !rank.process->process_groups.empty() ||
         find_library(*rank.process, "nccl") != nullptr;
}

bool has_counts(const Job& job, const Rank& rank) {
  return std::ranges::any_of(rank.memberships, [&](const Membership& membership) {
    return job.member_of(membership).progress.called.has_value();
  });
}

bool is_uncounted(const Operation& operation) {
  if (operation.is_send_or_receive()) return operation.captured || !operation.position;
  return operation.captured || !traits_of(operation.kind()).counted;
}

// It was seen to wait in something that equal counts do not show.
bool waits_uncounted(const Rank& rank) {
  if (rank.pending != nullptr && !rank.pending->call.is_send_or_receive()) return false;
  if (rank.waits_on_cpu || rank.shows(Reason::uncounted)) return true;
  if (rank.call != nullptr && rank.call->function.starts_with("nccl") && !rank.call->arguments) {
    return true;
  }
  return std::ranges::any_of(rank.communicators, [](const Communicator* one) {
    return !one->operations.empty() && is_uncounted(one->operations.back());
  });
}

// Nothing shows that it does, but it could.
bool may_wait_uncounted(const Job& job, const Rank& rank) {
  if (!uses_groups(rank) || rank.pending != nullptr) return false;
  const bool replays = std::ranges::any_of(rank.process->calls, [](const CallStats& stats) {
    return stats.entered > 0 && kind_of(stats.function) == CallKind::graph_launch;
  });
  // A communicator that never ran a collective was probably made for sends and receives.
  return replays || !has_counts(job, rank) ||
         std::ranges::any_of(rank.memberships, [&](const Membership& membership) {
           const Member& member = job.member_of(membership);
           const Progress& progress = member.progress;
           // Before 2.15 PyTorch counts what it captures into a graph, and NCCL does not.
           const bool captured = member.communicator->has_graphs ||
                                 (progress.launched && progress.finished > progress.launched);
           return captured || (progress.launched == 0U && member.communicator->operations.empty());
         });
}

bool is_unseen(const Rank& rank) {
  return rank.state == RankState::unknown && !is_remains(rank);
}

bool may_have_finished_its_part(const Rank& rank) {
  return std::ranges::any_of(rank.communicators, [](const Communicator* one) {
    return !one->operations.empty() && one->operations.back().is_rooted();
  });
}

}  // namespace

std::vector<Dependency> stack_dependencies(const Job& job) {
  // The waiters may as well wait for a rank that we could not look into.
  if (std::ranges::any_of(job.ranks, is_unseen)) return {};
  Dependency dependency{.basis = Basis::stacks};
  dependency.waiters = ranks_where(job, [](const Rank& rank) { return rank.waits(); });
  const auto any_waiter = [&](auto test) {
    return std::ranges::any_of(dependency.waiters, [&](const Rank* rank) { return test(*rank); });
  };
  const bool seen = any_waiter(waits_uncounted);
  const bool conceivable =
      seen || any_waiter([&](const Rank& rank) { return may_wait_uncounted(job, rank); });
  dependency.laggards = ranks_where(job, [&](const Rank& rank) {
    return !rank.waits() && rank.state != RankState::unknown && !may_have_finished_its_part(rank) &&
           (conceivable || (uses_groups(rank) && !has_counts(job, rank)));
  });
  // Many ranks beside a few that wait are more likely to be sound than to be at fault. But the last
  // stage of a pipeline does wait for all the others to work.
  const auto doubtful = std::ranges::count_if(
      dependency.laggards, [&](const Rank* rank) { return !seen || !rank->works(); });
  if (static_cast<std::size_t>(doubtful) > dependency.waiters.size()) return {};
  return {std::move(dependency)};
}

}  // namespace gputrace::analysis
