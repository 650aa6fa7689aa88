#include "analysis/transfers.h"

#include <algorithm>

namespace gputrace::analysis {

std::vector<const Transfer*> current_transfers(const Communicator& communicator) {
  std::vector<const Transfer*> current;
  if (!communicator.transfers) return current;
  std::optional<std::uint64_t> lowest;
  for (const Transfer& transfer : *communicator.transfers) {
    if (transfer.operation_count && (!lowest || transfer.operation_count < lowest)) {
      lowest = transfer.operation_count;
    }
  }
  for (const Transfer& transfer : *communicator.transfers) {
    if (!transfer.operation_count || transfer.operation_count == lowest)
      current.push_back(&transfer);
  }
  return current;
}

std::optional<bool> gpu_has_started(const Communicator& communicator) {
  std::optional<bool> started;
  for (const Transfer* transfer : current_transfers(communicator)) {
    // A send that has not begun may only be queued behind a receive.
    if (transfer->gpu_started == true || transfer->operation_count) {
      started = std::max(started, transfer->gpu_started);
    }
  }
  return started;
}

bool stands_still(const Communicator& communicator, const Snapshot& host) {
  return communicator.idle_is_lower_bound ||
         communicator.idle_ns.value_or(0) >= threshold(host) / 2;
}

std::optional<OpenCollective> stalled_collective(const Job& job, const Group& group) {
  std::vector<std::pair<const Member*, const Transfer*>> pending;
  std::optional<std::uint64_t> oldest;
  for (const Member& member : group.members) {
    // An error halts that rank's proxy, so healthy links to it seem to have stopped too.
    if (member.communicator->async_error) return std::nullopt;
    const auto current = current_transfers(*member.communicator);
    if (current.empty()) continue;
    if (!stands_still(*member.communicator, *job.ranks[member.rank].host)) return std::nullopt;
    const Transfer* first = *std::ranges::max_element(current, {}, &Transfer::position);
    pending.emplace_back(&member, first);
    if (first->position && (!oldest || first->position < oldest)) oldest = first->position;
  }
  if (pending.empty()) return std::nullopt;
  const bool all_launched = oldest ? oldest <= group.least_launched : job.waits.roots().empty();
  if (!all_launched) return std::nullopt;
  OpenCollective stalled;
  for (const auto& [member, transfer] : pending) {
    if (!transfer->position || transfer->position == oldest) stalled.members.push_back(member);
  }
  if (oldest) stalled.operation = launched_at(group, *oldest);
  if (stalled.operation.operation.empty()) {
    stalled.operation.operation = pending.front().second->operation.value_or("an operation");
  }
  return stalled;
}

}  // namespace gputrace::analysis
