#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "diagnose/cycle.h"
#include "diagnose/place.h"
#include "diagnose/rules/blame.h"
#include "diagnose/rules/transfers.h"
#include "diagnose/words.h"

namespace gputrace::diagnose {
namespace {

constexpr std::string_view kOrderAdvice =
    "Launch the operations of different communicators in one order on every rank, from one thread "
    "or under one lock. From NCCL 2.26, `NCCL_LAUNCH_ORDER_IMPLICIT=1` makes the GPU keep the "
    "host's order, which must still be the same everywhere.";

Finding deadlock_among(const Job& job, Ranks ranks) {
  std::ranges::sort(ranks);
  ranks.erase(std::unique(ranks.begin(), ranks.end()), ranks.end());
  return {.kind = "order_deadlock",
          .severity = Severity::error,
          .confidence = Confidence::likely,
          .summary = capitalised(name_in_full(ranks)),
          .culprits = culprits_of(ranks),
          .waiting_ranks = numbers_of(ranks_where(job, [&](const Rank& rank) {
            return rank.waits() && !std::ranges::binary_search(ranks, &rank);
          }))};
}

void conclude(Finding& finding, std::vector<std::string> steps) {
  constexpr std::size_t kMostInSummary = 2;
  for (std::size_t i = 0; i < std::min(steps.size(), kMostInSummary); ++i) {
    finding.summary += " " + steps[i];
  }
  append_some(finding.evidence, std::move(steps));
}

// Where most ranks of a communicator keep one order, those that keep the other are at fault.
Ranks smaller_side(const std::vector<Waits::Step>& cycle) {
  Ranks ranks;
  if (cycle.size() == 2 && cycle[0].waits_in->basis == Basis::counters &&
      cycle[1].waits_in->basis == Basis::counters) {
    const Ranks& a = cycle[0].waits_in->waiters;
    const Ranks& b = cycle[1].waits_in->waiters;
    if (a.size() <= b.size()) ranks = a;
    if (b.size() <= a.size()) ranks.insert(ranks.end(), b.begin(), b.end());
    return ranks;
  }
  for (const Waits::Step& step : cycle) ranks.push_back(step.rank);
  return ranks;
}

void report_wait_cycle(Case& c) {
  const auto& cycle = c.waits.cycle();
  Finding finding = deadlock_among(c.job, smaller_side(cycle));
  finding.summary += finding.culprits.size() == 1 ? " and its peers" : "";
  finding.summary += " wait for each other.";
  std::vector<std::string> steps;
  bool proved = true;
  bool messages = true;
  for (std::size_t i = 0; i < cycle.size(); ++i) {
    const auto& [rank, dependency] = cycle[i];
    steps.push_back(fmt::format("{} waits{} for {} on communicator {}, which {} has not {}.",
                                capitalised(name_of({rank})), place_of(*rank),
                                describe(dependency->operation), dependency->group->id,
                                name_of({cycle[(i + 1) % cycle.size()].rank}),
                                dependency->basis == Basis::counters ? "launched" : "answered"));
    proved = proved && rank->call != nullptr && rank->call->confirmed_by_probe &&
             dependency->basis == Basis::counters;
    messages = messages && dependency->basis != Basis::counters;
  }
  if (proved) finding.confidence = Confidence::certain;
  conclude(finding, std::move(steps));
  finding.advice.emplace_back(
      messages ? "Check each send's and receive's peer, and put those that depend on each other in "
                 "one group (`batch_isend_irecv` in PyTorch)."
               : kOrderAdvice);
  allow_for_short_watch(c.job, finding);
  c.findings.push_back(std::move(finding));
}

// The order in which each GPU was given the collectives that may still be running.
class LaunchOrder {
 public:
  struct Launch {
    const Rank* rank;
    const Group* group;
    const Operation* operation;
  };
  struct Pair {
    Launch first;
    Launch second;
    Ranks ranks;  // all that have these two in this order
  };

  // The ranks are those of one GPU, so their times come from one clock.
  void add_gpu(const std::vector<std::pair<const Job*, const Rank*>>& users) {
    std::vector<Launch> launches;
    for (const auto& [job, rank] : users) {
      for (const Seat& seat : rank->seats) add_unfinished(*rank, *job, seat, launches);
    }
    std::ranges::sort(launches, {}, [](const Launch& one) { return one.operation->time_ns; });
    for (std::size_t i = 1; i < launches.size(); ++i) {
      const Launch& a = launches[i - 1];
      const Launch& b = launches[i];
      const bool together =
          a.rank == b.rank && a.operation->group && a.operation->group == b.operation->group;
      if (together || a.operation->time_ns == b.operation->time_ns) continue;
      add_pair(a, b);
    }
  }

  // After a late attach there are no times, but NCCL's proxy shows which one the GPU took first.
  void add_running(const Job& job, const Rank& rank) {
    std::optional<Launch> running;
    std::vector<Launch> queued;
    for (const Seat& seat : rank.seats) {
      const auto started = gpu_has_started(*seat.communicator);
      if (!started) continue;
      const auto transfers = current_transfers(*seat.communicator);
      const auto position =
          (*std::ranges::max_element(transfers, {}, &Transfer::position))->position;
      const auto& operations = seat.communicator->operations;
      const auto operation = std::ranges::find(operations, position, &Operation::position);
      if (!position || operation == operations.end() || operation->time_ns) continue;
      const Launch launch{&rank, &job.groups[seat.group], &*operation};
      if (*started) {
        running = launch;
      } else {
        queued.push_back(launch);
      }
    }
    if (!running) return;
    for (const Launch& launch : queued) add_pair(*running, launch);
  }

  // Launches that followed each other on some GPU, and that together go round in a circle.
  std::vector<Pair> contradiction() const {
    const std::vector<std::size_t> nodes = find_cycle(edges_);
    std::vector<Pair> pairs;
    for (std::size_t i = 0; i < nodes.size(); ++i) {
      const Pair& pair = witness_.at({nodes[i], nodes[(i + 1) % nodes.size()]});
      if (pair.first.group != pair.second.group) pairs.push_back(pair);
    }
    return pairs;
  }

 private:
  void add_pair(const Launch& first, const Launch& second) {
    const std::size_t from = node(first);
    const std::size_t to = node(second);
    if (from == to) return;
    const auto [known, added] = witness_.emplace(std::pair(from, to), Pair{first, second});
    if (added) edges_[from].push_back(to);
    known->second.ranks.push_back(first.rank);
  }

  static void add_unfinished(const Rank& rank, const Job& job, const Seat& seat,
                             std::vector<Launch>& launches) {
    const Communicator& communicator = *seat.communicator;
    // An old disagreement that the GPUs got through proves nothing.
    const auto finished =
        communicator.finished_total
            ? communicator.finished_total
            : std::max<std::uint64_t>(launched_total(communicator).value_or(0), 1) - 1;
    for (const Operation& operation : communicator.operations) {
      if (operation.position > finished && operation.time_ns && operation.launched &&
          !is_point_to_point(operation)) {
        launches.push_back({&rank, &job.groups[seat.group], &operation});
      }
    }
  }

  std::size_t node(const Launch& launch) {
    const auto [at, added] =
        nodes_.emplace(std::pair(launch.group, *launch.operation->position), edges_.size());
    if (added) edges_.emplace_back();
    return at->second;
  }

  std::map<std::pair<const Group*, std::uint64_t>, std::size_t> nodes_;
  std::map<std::pair<std::size_t, std::size_t>, Pair> witness_;
  Edges edges_;
};

std::string describe_launch(const LaunchOrder::Launch& launch) {
  return fmt::format("{} #{} on communicator {}", launch.operation->operation,
                     *launch.operation->position, launch.group->id);
}

bool belongs_to(const Job& job, const Rank* rank) {
  return std::ranges::any_of(job.ranks, [&](const Rank& own) { return &own == rank; });
}

}  // namespace

void add_order_deadlock(Case& c) {
  if (!c.job.stalled() || c.has("hidden_sync") || c.has("collective_mismatch")) return;
  const auto& cycle = c.waits.cycle();
  if (!cycle.empty()) {
    const auto in_a_group = [](const Waits::Step& step) { return step.waits_in->group != nullptr; };
    if (std::ranges::all_of(cycle, in_a_group)) report_wait_cycle(c);
    return;
  }
  if (c.has_error() || !c.waits.roots().empty()) return;
  LaunchOrder order;
  for (const Rank& rank : c.job.ranks) {
    if (!rank.waits() || rank.seats.size() < 2) continue;
    order.add_gpu({{&c.job, &rank}});
    order.add_running(c.job, rank);
  }
  Ranks ranks;
  std::vector<std::string> steps;
  const std::vector<LaunchOrder::Pair> pairs = order.contradiction();
  for (const auto& [first, second, alike] : pairs) {
    // Of two orders, the one that more ranks keep is taken to be right.
    const bool outnumbers =
        pairs.size() == 2 && 2 * alike.size() > pairs[0].ranks.size() + pairs[1].ranks.size();
    if (!outnumbers) ranks.insert(ranks.end(), alike.begin(), alike.end());
    steps.push_back(fmt::format("{} launched {} before {}.", capitalised(name_of(alike)),
                                describe_launch(first), describe_launch(second)));
  }
  if (ranks.empty()) return;
  Finding finding = deadlock_among(c.job, ranks);
  if (!finding.waiting_ranks.empty())
    finding.summary += agree(ranks, " and its peers", " and their peers");
  finding.summary += " launched collectives in opposite orders.";
  conclude(finding, std::move(steps));
  finding.evidence.emplace_back(
      "A GPU that runs one collective's kernel may never start the next.");
  if (!c.job.saw_every_rank()) {
    finding.confidence = Confidence::possible;
    finding.culprits.clear();
  }
  finding.advice.emplace_back(kOrderAdvice);
  allow_for_short_watch(c.job, finding);
  c.findings.push_back(std::move(finding));
}

void add_order_deadlock_between(std::vector<Case>& cases) {
  std::map<std::pair<const Snapshot*, std::string>, std::vector<std::pair<const Job*, const Rank*>>>
      by_gpu;
  for (const Case& c : cases) {
    if (!c.job.stalled() || !c.findings.empty()) continue;
    for (const Rank& rank : c.job.ranks) {
      const auto gpu = gpu_name(rank);
      if (gpu && rank.waits()) by_gpu[{rank.host, *gpu}].emplace_back(&c.job, &rank);
    }
  }
  LaunchOrder order;
  for (const auto& [gpu, users] : by_gpu) {
    const auto same_job = [](const auto& a, const auto& b) { return a.first == b.first; };
    if (users.size() > 1 && std::ranges::adjacent_find(users, same_job) == users.end()) {
      order.add_gpu(users);
    }
  }
  const std::vector<LaunchOrder::Pair> pairs = order.contradiction();
  std::vector<std::string> steps;
  Ranks involved;
  for (const auto& [first, second, alike] : pairs) {
    involved.insert(involved.end(), {first.rank, second.rank});
    steps.push_back(fmt::format("On {} of {}, pid {} launched {} before pid {} launched {}.",
                                *gpu_name(*first.rank), first.rank->host->name,
                                first.rank->process->pid, describe_launch(first),
                                second.rank->process->pid, describe_launch(second)));
  }
  involved.resize(std::min(involved.size(), kMostCulprits));
  for (Case& c : cases) {
    Ranks own = involved;
    std::erase_if(own, [&](const Rank* rank) { return !belongs_to(c.job, rank); });
    if (own.empty()) continue;
    Finding finding = deadlock_among(c.job, own);
    finding.summary +=
        " and another job gave the GPUs that they share collectives in opposite orders.";
    conclude(finding, steps);
    finding.advice.emplace_back(
        "Give each job GPUs of its own: nothing can order the collectives of two jobs.");
    allow_for_short_watch(c.job, finding);
    c.findings.push_back(std::move(finding));
  }
}

}  // namespace gputrace::diagnose
