#include <algorithm>

#include "analysis/lateness.h"
#include "analysis/state.h"
#include "base/text.h"

namespace gputrace::analysis {
namespace {

// Samples begin before the watch does.
constexpr Nanos kLongestAttach = 2 * kSecond;

bool is_live(const Rank& rank) {
  return rank.state != RankState::exited;
}

bool is_alone(const Job& job) {
  return job.saw_every_rank() && std::ranges::count_if(job.ranks, is_live) == 1;
}

// PyTorch starts its autograd threads at the first backward pass on a GPU.
bool trains(const Rank& rank) {
  return rank.activity.reason == Reason::loader ||
         std::ranges::any_of(rank.process->threads, [](const Thread& thread) {
           return thread.name.starts_with("pt_autograd");
         });
}

// A server's main loop often waits on a queue, which another thread fills from its socket. Only
// Python's threads count beside PyTorch and NCCL, which listen too.
bool waits_for_input(const Rank& rank) {
  const Reason reason = rank.activity.reason;
  if (rank.state != RankState::blocked && rank.activity.work != Work::cpu) return false;
  if (reason == Reason::input) return true;
  const bool may_be_woken = reason == Reason::queue || reason == Reason::lock ||
                            reason == Reason::sleep || rank.shows(Reason::event_loop);
  if (rank.state != RankState::blocked || !may_be_woken || trains(rank) ||
      rank.shows(Reason::exit) || rank.shows(Reason::mutex)) {
    return false;
  }
  const bool is_native = rank.thread->python_stack.empty() && rank.communicators.empty();
  return std::ranges::any_of(rank.process->threads, [&](const Thread& thread) {
    return (is_native || !thread.python_stack.empty()) && shows(thread, Reason::input);
  });
}

bool sleeps_by_design(const Rank& rank) {
  return rank.state == RankState::blocked && rank.activity.reason == Reason::sleep && !polls(rank);
}

// Its waiters want only what it has to hand out. A prompt in a batch job, such as a login, holds
// up an all-reduce or a barrier instead.
bool awaits_a_request(const Dependency& dependency) {
  const OperationKind kind = dependency.operation.kind();
  if (kind == OperationKind::broadcast || kind == OperationKind::scatter ||
      kind == OperationKind::receive) {
    return true;
  }
  const auto at_prompt = [](const Rank* rank) {
    return rank->thread != nullptr && awaits(*rank->thread, AwaitedKind::input);
  };
  if (kind == OperationKind::barrier) return std::ranges::none_of(dependency.laggards, at_prompt);
  return kind == OperationKind::unknown &&
         std::ranges::all_of(dependency.waiters,
                             [](const Rank* rank) { return rank->shows(Reason::receiving); });
}

bool is_idle_server(const Job& job) {
  const Ranks& roots = job.waits.roots();
  return !roots.empty() && job.waits.cycle().empty() &&
         std::ranges::all_of(roots, [&](const Rank* root) {
           return waits_for_input(*root) &&
                  std::ranges::all_of(job.waits.held_up_by(*root),
                                      [](const auto* one) { return awaits_a_request(*one); });
         });
}

void mark_idle_ranks(Job& job) {
  const bool serves = is_idle_server(job);
  const bool alone = is_alone(job);
  for (Rank& rank : job.ranks) {
    const bool idle = serves ? rank.waits() || waits_for_input(rank)
                             : job.waits.held_up_by(rank).empty() &&
                                   (waits_for_input(rank) || (alone && sleeps_by_design(rank)));
    if (!idle) continue;
    rank.state = RankState::idle;
    rank.stuck = false;
  }
  if (serves) job.waits = Waits(job);
}

// From outside, a loop that will end looks like one that will not. Only time tells them apart.
void mark_spinning_ranks(Job& job) {
  Nanos longest_wait = 0;
  for (const Rank& rank : job.ranks) longest_wait = std::max(longest_wait, rank.waited_ns);
  for (Rank& rank : job.ranks) {
    const Work work = rank.activity.work;
    if ((work != Work::cpu && work != Work::gpu) || !rank.works() || !does_no_io(rank)) continue;
    Nanos patience = work == Work::gpu || rank.activity.reason == Reason::compile
                         ? kLongestEvaluation
                         : kLongestComputation;
    std::optional<Nanos> quiet;
    for (const Membership& membership : rank.memberships) {
      const Member& member = job.member_of(membership);
      if (const auto idle = member.progress.idle_ns) quiet = std::min(*idle, quiet.value_or(*idle));
      // What the job has got through before, it may get through again.
      if (member.process_group != nullptr) {
        const Nanos pause = member.process_group->longest_pause_ns.value_or(0);
        patience = std::max(patience, std::min(pause, 24 * kHour) / 2 * 3);
      }
    }
    // Peers on other hosts may wait for it, unseen.
    const bool is_awaited = !job.waits.held_up_by(rank).empty();
    const Nanos waited = is_awaited ? longest_wait : job.saw_every_rank() ? 0 : quiet.value_or(0);
    if (waited >= patience) rank.state = RankState::spinning;
  }
}

bool has_advanced(const Rank& rank) {
  if (rank.state == RankState::running) return true;
  if (!is_live(rank) || rank.state == RankState::stopped) return false;
  if (!rank.idle_is_lower_bound && rank.idle_ns < threshold(*rank.host)) return true;
  if (rank.state != RankState::busy || rank.activity.work == Work::file_call) return false;
  const Reason reason = rank.activity.reason;
  // Where nothing counts its launches, a stack that changes is all that there is to see.
  return rank.activity.work == Work::io || reason == Reason::checkpoint ||
         reason == Reason::compile || (!rank.idle_ns && rank.thread->unchanged_ns == 0);
}

// Where nothing counts its calls, the optimizer alone may show that a job advances.
std::optional<Nanos> time_since_update(const Rank& rank) {
  const auto& steps = rank.process->steps;
  if (!steps || !steps->by_optimizer || !steps->recent_time_ns || !rank.host->time_ns) return {};
  Nanos end = plausible_time(*steps->recent_time_ns);
  for (const std::uint32_t step : steps->recent_us) end += step * kMicrosecond;
  return plausible_time(*rank.host->time_ns) - end;
}

bool has_stepped_lately(const Rank& rank) {
  const auto since = time_since_update(rank);
  return since && since < std::min(threshold(*rank.host), rank.host->observed_ns.value_or(0));
}

bool has_waited_long(const Rank& rank) {
  return rank.waits() && rank.waited_ns >= threshold(*rank.host);
}

// A process on its own may be a worker or a daemon that waits to be given something to do.
bool may_wait_for_work(const Job& job, const Rank& rank) {
  if (!is_alone(job) || trains(rank) || rank.shows(Reason::exit)) return false;
  const Thread& thread = *rank.thread;
  if (rank.activity.reason == Reason::file || rank.shows(Reason::mutex)) return false;
  const auto is_fed_from_outside = [](const Thread& one) {
    const Reason reason = reason_of(one);
    return !one.python_stack.empty() &&
           (reason == Reason::network || reason == Reason::pipe || shows(one, Reason::event_loop) ||
            contains(one.python_stack[0].file, "/multiprocessing/"));
  };
  // `threading.Event().wait()` is how a program parks itself.
  const auto& stack = thread.python_stack;
  const bool parked =
      stack.size() > 1 && stack[1].function == "wait" && stack[1].file.ends_with("/threading.py");
  return parked || stack.empty() || (polls(rank) && thread.awaited.empty()) ||
         std::ranges::any_of(rank.process->threads, is_fed_from_outside);
}

bool is_hung(const Job& job, const Rank& rank) {
  if (rank.state != RankState::blocked || rank.thread == nullptr) return false;
  // Each sleep ends, but a loop around it need not.
  if (sleeps_by_design(rank)) {
    return rank.thread->asleep_ns < kLongestComputation &&
           std::max(rank.still_ns, rank.idle_ns.value_or(0)) >= kLongestEvaluation;
  }
  if (polls(rank) && job.stalled_ns < long_wait(*rank.host)) return false;
  return !may_wait_for_work(job, rank);
}

// With no rank that waits for another, the job stopped when its last rank did.
std::optional<Nanos> stillness_of(const Job& job) {
  std::optional<Nanos> least;
  for (const Rank& rank : job.ranks) {
    if (!is_live(rank)) continue;
    // A loop that polls or computes changes its line, and may never be seen twice in one place.
    const bool loops = rank.state != RankState::blocked || polls(rank);
    const bool trusts_idle = loops || rank.still_ns >= threshold(*rank.host) / 2;
    const Nanos idle = trusts_idle ? rank.idle_ns.value_or(0) : 0;
    const Nanos still =
        std::max(rank.still_ns, std::min(idle, time_since_update(rank).value_or(idle)));
    if (rank.state == RankState::unknown || still < threshold(*rank.host)) return std::nullopt;
    least = std::min(still, least.value_or(still));
  }
  return least;
}

void settle_without_waits(Job& job) {
  const auto any = [&](auto test) { return std::ranges::any_of(job.ranks, test); };
  if (!any(is_live)) {
    job.state = JobState::ended;
  } else if (any(has_waited_long)) {
    job.state = JobState::unknown;  // no sample has confirmed it yet
  } else if (any(has_advanced)) {
    job.state = JobState::running;
  } else if (any([](const Rank& rank) { return rank.state == RankState::idle; }) &&
             !any([](const Rank& rank) {
               return rank.waits() || (trains(rank) && rank.state != RankState::idle) ||
                      rank.activity.reason == Reason::file;
             })) {
    job.state = JobState::idle;
  } else if (!any(&Rank::waits) && std::ranges::all_of(job.ranks, has_stepped_lately)) {
    // A rank that mostly waits for its loader can be on one line in every one of a few stacks.
    job.state = JobState::running;
    for (Rank& rank : job.ranks) rank.still_ns = 0;
  } else {
    job.stalled_ns = stillness_of(job);
    const bool hung = job.stalled_ns && !any(&Rank::works) &&
                      any([&](const Rank& rank) { return is_hung(job, rank); });
    job.state = hung ? JobState::stalled : JobState::unknown;
  }
}

void settle_with_waits(Job& job) {
  const Ranks& roots = job.waits.roots();
  const bool slow =
      !roots.empty() && job.waits.cycle().empty() && std::ranges::all_of(roots, &Rank::works);
  job.state = slow ? JobState::slow : JobState::stalled;
  for (const Rank& rank : job.ranks) {
    if (rank.stuck) job.stalled_ns = std::max(job.stalled_ns, std::optional(rank.waited_ns));
  }
}

}  // namespace

void settle_job(Job& job) {
  mark_idle_ranks(job);
  mark_spinning_ranks(job);
  job.has_stuck_rank() ? settle_with_waits(job) : settle_without_waits(job);
  const Snapshot& host = *job.ranks.front().host;
  job.stall_is_proven =
      job.stalled_ns >= long_wait(host) &&
      time_between(host.observed_ns.value_or(0), *job.stalled_ns) > kLongestAttach;
}

}  // namespace gputrace::analysis
