#include "analysis/gpu_work.h"

#include <algorithm>

#include "analysis/transfers.h"

namespace gputrace::analysis {
namespace {

using Members = std::vector<Member*>;

const GpuWork& work_of(const Member* member) {
  return *member->communicator->gpu_work;
}

// A kernel's counters show how much a GPU has begun. Of ranks that have launched the same, all but
// the last have begun more. Several that tie for last may be waiting for one another.
std::optional<bool> has_started(const Member* member, const Members& all) {
  const GpuWork& own = work_of(member);
  if (own.started || own.counter == WorkCounter::shared_memory) return own.started;
  std::size_t ahead = 0;
  bool leads = false;
  for (const Member* other : all) {
    const GpuWork& work = work_of(other);
    if (work.taken + work.waiting != own.taken + own.waiting) return std::nullopt;
    if (work.waiting < own.waiting) ++ahead;
    leads |= work.waiting > own.waiting;
  }
  if (leads) return true;
  return ahead > 0 && ahead + 1 == all.size() ? std::optional(false) : std::nullopt;
}

// A GPU can also leave work alone because it waits for the network, or in a send or receive.
bool may_wait_unseen(const Group& group, const Member& member) {
  const Communicator& communicator = *member.communicator;
  const GpuWork& work = *communicator.gpu_work;
  const bool one_host =
      communicator.local_ranks && std::ssize(*communicator.local_ranks) == group.size;
  const bool is_off_network = communicator.transfers && (communicator.transfers->empty() ||
                                                         gpu_has_started(communicator) == false);
  if (!one_host && !is_off_network) return true;
  if (!work.misses_sends_and_receives) return false;
  if (member.process_group == nullptr || member.process_group->pending.empty()) return true;
  const OperationKind oldest = operation_kind(member.process_group->pending.front().call.operation);
  return oldest == OperationKind::unknown || !traits_of(oldest).counted;
}

// By PyTorch, it has launched a collective that nobody has finished, and finished all before it.
bool is_at_open_collective(const Group& group, const Member& member, const Rank& rank) {
  const Progress& progress = member.progress;
  const bool in_nccl = rank.call != nullptr && rank.call->function.starts_with("nccl");
  return group.numbered_by_pytorch && progress.finished && !in_nccl &&
         progress.finished == group.most_finished && progress.called > progress.finished;
}

bool has_launched_all(const Group& group, const Member& member) {
  return std::ranges::all_of(group.members, [&](const Member& other) {
    return other.progress.launched && other.progress.launched <= member.progress.launched;
  });
}

void fill_started(Group& group) {
  for (Member& member : group.members) {
    Progress& progress = member.progress;
    if (!member.gpu_started || progress.started || progress.called <= group.most_finished) continue;
    progress.started = *group.most_finished + (*member.gpu_started ? 1 : 0);
    progress.sources.started = Source::nccl;
  }
}

}  // namespace

void place_gpus(Group& group, const std::vector<Rank>& ranks) {
  Members counted;
  for (Member& member : group.members) {
    const Communicator& communicator = *member.communicator;
    if (communicator.async_error) return;
    if (!communicator.gpu_work || communicator.gpu_work->counter == WorkCounter::unknown) continue;
    if (!stands_still(communicator, *ranks[member.rank].host)) return;
    counted.push_back(&member);
  }
  Members begun;
  Members idle;
  for (Member* member : counted) {
    const auto started = has_started(member, counted);
    if (started == true) begun.push_back(member);
    if (started == false && work_of(member).waiting > 0) idle.push_back(member);
  }
  // After a broadcast, what waits in shared memory may come from a rank that is a collective ahead,
  // while this one waits for a third. Data then waits for that one too.
  const bool is_alone = idle.size() == 1 && std::ssize(counted) == group.size;
  bool is_numbered = true;
  std::erase_if(idle, [&](const Member* member) {
    if (may_wait_unseen(group, *member)) return true;
    if (is_at_open_collective(group, *member, ranks[member->rank])) return false;
    const bool is_sure = has_launched_all(group, *member) &&
                         (is_alone || work_of(member).counter != WorkCounter::shared_memory);
    is_numbered &= !is_sure;
    return !is_sure;
  });
  if (idle.empty()) return;
  for (Member* member : begun) member->gpu_started = true;
  for (Member* member : idle) member->gpu_started = false;
  if (is_numbered) fill_started(group);
}

bool is_out_of_group(const Rank& rank, const Member& member) {
  if (member.gpu_started == false) return true;
  if (const ProcessGroup* group = member.process_group) {
    return group->finished && group->pending.empty();
  }
  const Progress& progress = member.progress;
  if (progress.launched != 0) return progress.finished && progress.finished == progress.launched;
  // PyTorch makes a communicator for a pair's sends and receives, and lists those in its group.
  const auto has_open_message = [](const ProcessGroup& group) {
    return group.pending_total > group.pending.size() ||
           std::ranges::any_of(group.pending, [](const PendingCall& pending) {
             return pending.call.is_send_or_receive();
           });
  };
  const auto& groups = rank.process->process_groups;
  return !groups.empty() && std::ranges::none_of(groups, has_open_message);
}

}  // namespace gputrace::analysis
