#include <algorithm>

#include "analysis/remains.h"
#include "analysis/state.h"
#include "analysis/transfers.h"
#include "base/text.h"
#include "model/ending.h"

namespace gputrace::analysis {
namespace {

struct OpenWork {
  const PendingCall* call = nullptr;
  const ProcessGroup* group = nullptr;
  Nanos age_ns = 0;
  bool age_is_lower_bound = true;
};

// A call from another Python thread, such as a heartbeat, does not hold up the one that trains.
bool made_for(const Rank& rank, const ProcessGroup& group, const PendingCall& pending) {
  return rank.thread == nullptr || !pending.call.tid || pending.call.tid == rank.thread->tid ||
         group.stack_of(pending.call).empty();
}

// The rank's oldest unfinished call, of those that `counts` accepts.
OpenWork oldest_open_work(const Job& job, const Rank& rank, bool on_gpu, const auto& counts) {
  OpenWork oldest;
  for (const Membership& membership : rank.memberships) {
    const Group& group = job.group_of(membership);
    const Member& member = job.member_of(membership);
    if (member.process_group == nullptr || group.on_gpu() != on_gpu) continue;
    for (const PendingCall& pending : member.process_group->pending) {
      if ((!on_gpu && !made_for(rank, *member.process_group, pending)) || !counts(group, pending)) {
        continue;
      }
      const auto age = time_before(*rank.host, pending.time_ns);
      const Nanos idle = rank.idle_ns.value_or(0);
      // A receive may be posted long before anything waits for it.
      const bool exact = age >= 0 && time_between(idle, *age) < kLongestRunAhead;
      const OpenWork work{&pending, member.process_group, exact ? *age : idle, !exact};
      if (oldest.call == nullptr || work.age_ns > oldest.age_ns) oldest = work;
    }
  }
  return oldest;
}

// PyTorch learns of an end late, so a collective that a peer has finished may have finished here.
// And the sending side of a rooted one does not wait at all.
bool blocks_for_certain(const Group& group, const PendingCall& pending) {
  const Operation operation{.operation = pending.call.operation};
  return !operation.is_send_or_receive() &&
         (operation.is_rooted() || pending.sequence > group.most_finished.value_or(0));
}

void begin_wait(Rank& rank, RankState state, Nanos waited, bool on_cpu) {
  rank.state = state;
  rank.waited_ns = waited;
  rank.stuck = waited >= threshold(*rank.host);
  rank.waits_on_cpu = on_cpu;
}

// Its thread waits for a future, and one of Gloo's for the network. JAX shows no more than that.
bool waits_for_gloo_thread(const Rank& rank) {
  return rank.process->process_groups.empty() && reason_of(*rank.thread) == Reason::lock &&
         std::ranges::any_of(rank.process->threads,
                             [](const Thread& thread) { return shows(thread, Reason::gloo_work); });
}

void infer_cpu_wait(const Job& job, Rank& rank, bool gpu_waits) {
  const Nanos least = threshold(*rank.host) / 2;
  const Reason reason = reason_of(*rank.thread);
  const bool joins = rank.shows(Reason::rendezvous) ||
                     (rank.shows(Reason::joining) && (reason == Reason::peers || polls(rank)));
  if (joins || reason == Reason::peers || (!gpu_waits && waits_for_gloo_thread(rank))) {
    // A rendezvous polls, on several lines.
    const Nanos waited = rank.shows(Reason::rendezvous)
                             ? time_before(*rank.host, rank.process->start_time_ns).value_or(0)
                             : rank.still_ns;
    if (waited < least) return;
    return begin_wait(rank, joins ? RankState::joining : RankState::waiting, waited, true);
  }
  // DDP waits for a future, and a program may poll.
  const bool may_wait = reason == Reason::lock || reason == Reason::unknown || polls(rank);
  if (gpu_waits || !may_wait) return;
  const OpenWork work = oldest_open_work(job, rank, false, blocks_for_certain);
  if (work.call != nullptr && work.age_ns >= least) {
    begin_wait(rank, RankState::waiting, work.age_ns, true);
  }
}

bool has_long_been_still(const Rank& rank, const Member& member) {
  return (rank.on_host() || rank.waits_on_cpu || rank.state == RankState::stopped ||
          rank.state == RankState::leaving) &&
         member.communicator->state != CommunicatorState::destroyed &&
         member.progress.idle_ns >= threshold(*rank.host);
}

// Where perf is not allowed, a thread that spins in the driver shows only its Python line.
bool spins_unseen(const Rank& rank) {
  const Thread* thread = rank.thread;
  return thread != nullptr && thread->state == ThreadState::running &&
         thread->native_stack.empty() && thread->native_stack_truncated &&
         !thread->python_stack.empty() && rank.still_ns >= threshold(*rank.host) / 2;
}

bool shows_wait_for_gpu(const Job& job, const Rank& rank, const Member& member) {
  const auto has_not_finished = [](const Group& group, const PendingCall& pending) {
    return Operation{.operation = pending.call.operation}.is_send_or_receive() ||
           blocks_for_certain(group, pending);
  };
  const PythonFrame& frame = rank.thread->python_stack[0];
  return (frame.function == "synchronize" && contains(frame.file, "/torch/cuda/")) ||
         !current_transfers(*member.communicator).empty() ||
         oldest_open_work(job, rank, true, has_not_finished).call != nullptr;
}

// A rank that polls for its GPU is in no call, but has work there that cannot end.
void infer_gpu_waits(Job& job, const Group& group, bool gpu_waits) {
  const bool laggard_is_still = std::ranges::any_of(group.members, [&](const Member& member) {
    return member.progress.called == group.least_called &&
           has_long_been_still(job.ranks[member.rank], member);
  });
  // The sending side of a rooted collective can finish without the others.
  const bool held_up = laggard_is_still && group.least_called != group.most_called &&
                       !called_at(group, *group.least_called + 1).is_rooted();
  for (const Member& member : group.members) {
    Rank& rank = job.ranks[member.rank];
    if (!rank.on_host() || !has_long_been_still(rank, member)) continue;
    const bool spins = spins_unseen(rank);
    if (gpu_waits && !polls(rank) && !spins) continue;
    if ((held_up && member.progress.called > group.least_called) ||
        oldest_open_work(job, rank, true, blocks_for_certain).call != nullptr ||
        (polls(rank) && !current_transfers(*member.communicator).empty()) ||
        (spins && shows_wait_for_gpu(job, rank, member))) {
      begin_wait(rank, RankState::waiting, *member.progress.idle_ns, false);
    }
  }
}

// PyTorch knows when a wait began that we came too late to see.
void date_wait(const Job& job, Rank& rank) {
  const OpenWork work =
      oldest_open_work(job, rank, !rank.waits_on_cpu, [](auto&&...) { return true; });
  rank.pending = work.call;
  rank.pending_group = work.group;
  if (work.call == nullptr || !rank.wait_is_lower_bound) return;
  // The two clocks are read a moment apart.
  if (time_between(work.age_ns, rank.waited_ns) > kSecond) return;
  rank.waited_ns = work.age_ns;
  rank.wait_is_lower_bound = work.age_is_lower_bound;
  rank.stuck |= rank.waited_ns >= threshold(*rank.host);
}

bool shows_trouble(const Job& job, const Rank& rank) {
  if (rank.stuck || is_remains(rank)) return true;
  if (const auto ending = ending_of(*rank.process))
    return ending != Ending::unknown && ending != Ending::finished;
  return std::ranges::any_of(rank.memberships, [&](const Membership& membership) {
    const Member& member = job.member_of(membership);
    return member.communicator->state != CommunicatorState::destroyed &&
           member.progress.called < job.group_of(membership).most_called;
  });
}

}  // namespace

void settle_ranks(Job& job) {
  const bool gpu_waits = job.has_stuck_rank();
  for (Rank& rank : job.ranks) {
    if (rank.on_host() && rank.thread != nullptr) infer_cpu_wait(job, rank, gpu_waits);
  }
  for (const Group& group : job.groups) {
    if (group.on_gpu()) infer_gpu_waits(job, group, gpu_waits);
  }
  for (Rank& rank : job.ranks) {
    if (rank.state == RankState::waiting) date_wait(job, rank);
    rank.activity = activity_of(rank);
    if (rank.on_host() && rank.activity.work != Work::none) rank.state = RankState::busy;
  }
  settle_remains(job);
  job.may_have_ended_well =
      std::ranges::none_of(job.ranks, [&](const Rank& rank) { return shows_trouble(job, rank); });
}

}  // namespace gputrace::analysis
