#include "nccl/communicator_history.h"

#include <sys/socket.h>

#include <algorithm>

#include "nccl/communicator_fields.h"

namespace gputrace::nccl {
namespace {

constexpr std::size_t kCollectivesAmongSends = 8;

// From 2.16 a unique id begins with a random word. Before, it is the root's socket address.
std::uint64_t id_of_unique_id(std::span<const std::uint64_t> words) {
  const bool first_suffices = words[0] != 0 && (words[0] & 0xffff) != AF_INET6;
  return first_suffices ? words[0] : mix_words({words[0], words[1], words[2]});
}

std::uint64_t digest_of(const std::vector<Transfer>& transfers) {
  std::uint64_t digest = 0;
  for (const Transfer& each : transfers) {
    digest = mix_words({digest, each.operation_count.value_or(0), each.steps, each.received,
                        each.transmitted, each.done, each.gpu_ready.value_or(0)});
  }
  return digest;
}

}  // namespace

InitCall InitCall::of(const CallEvent& event) {
  const Function& function = *event.function;
  const Arguments arguments = decode_arguments(function, event.arguments);
  InitCall init{.tid = event.tid,
                .entered = event.entered_ns,
                .result_address = raw_argument(function, event.arguments, 'C').value_or(0)};
  // ncclCommInitAll makes every rank, and we see the first.
  const int rank = function.name == "ncclCommInitAll" ? 0 : arguments.rank.value_or(-1);
  if (plausible_rank(rank, arguments.size.value_or(0))) {
    init.rank = rank;
    init.size = arguments.size;
  }
  if (const std::size_t first = function.parameters.find("III"); first != std::string::npos) {
    init.id = format_id(id_of_unique_id(std::span(event.arguments).subspan(first, 3)));
  }
  return init;
}

CommunicatorHistory::CommunicatorHistory(std::uint64_t address, Nanos first_seen)
    : address_(address),
      first_seen_(first_seen),
      description_{.address = format_address(address)} {}

void CommunicatorHistory::moved(Nanos time) {
  moved_at_ = std::max(moved_at_.value_or(time), time);
}

void CommunicatorHistory::on_init(const InitCall& init, bool complete, bool saw_every_call) {
  init_called_at_ = init.entered;
  description_.tid = init.tid;
  moved(init.entered);
  if (!read_at_) {
    description_.id = init.id;
    description_.rank = init.rank;
    description_.size = init.size;
    description_.state = CommunicatorState::initializing;
  }
  if (complete) on_init_complete();
  if (saw_every_call) {
    sequence_.start_at_init();
    uncounted_.start_at_init();
  }
}

void CommunicatorHistory::on_init_complete() {
  if (description_.state == CommunicatorState::initializing)
    description_.state = CommunicatorState::ready;
}

bool CommunicatorHistory::is_counted(const ProbedCall& entry, bool counts_empty) const {
  return std::ranges::count(kCountedOperations, entry.function->operation()) != 0 &&
         !entry.captured && (entry.count != 0 || counts_empty) && description_.size != 1;
}

void CommunicatorHistory::on_operation(const ProbedCall& entry,
                                       std::optional<std::uint64_t> launched_before,
                                       bool counts_empty) {
  on_init_complete();
  changed_ = true;
  moved(entry.time);
  called_at_ = entry.time;
  description_.tid = entry.tid;
  const bool counted = is_counted(entry, counts_empty);
  uncounted_.on_call(entry, counted, description_.size != 1);
  if (counted) {
    sequence_.add(entry, launched_before);
    ++probed_since_reading_;
  } else if (entry.captured) {
    has_graphs_ = true;
    // With graphs alive NCCL may count a collective long after the call.
    sequence_.distrust_counter(true);
  }
}

void CommunicatorHistory::on_group_end(std::uint64_t group) {
  uncounted_.on_group_end(group);
  sequence_.on_group_end(group);
}

void CommunicatorHistory::on_failure(Nanos time, std::uint64_t group) {
  uncounted_.on_failure(time, group);
  sequence_.on_failure(time, group);
  on_gap();
}

void CommunicatorHistory::on_graph_launch(Nanos time) {
  if (has_graphs_ && !freed_at_) moved(time);
}

void CommunicatorHistory::on_teardown(const CallEvent& event) {
  if (event.returned_ns) {
    const std::string_view name = event.function->name;
    if (event.result == 0 && (name == "ncclCommDestroy" || name == "ncclCommAbort")) {
      on_freed(*event.returned_ns);
    }
    return;
  }
  changed_ = true;
  description_.tid = event.tid;
  description_.state = CommunicatorState::destroying;
  called_at_ = event.entered_ns;
  sequence_.close(event.launched_before);
}

void CommunicatorHistory::on_freed(Nanos time) {
  freed_at_ = std::min(freed_at_.value_or(time), time);
}

void CommunicatorHistory::on_gap() {
  sequence_.on_gap();
  uncounted_.on_gap();
}

bool CommunicatorHistory::is_replaced_by(const Communicator& found, Nanos read_at) const {
  if (id_is_final_ && found.id && description_.id && found.id != description_.id &&
      read_at >= init_called_at_) {
    return true;
  }
  // A non-blocking ncclCommDestroy returns before the communicator is gone.
  return freed_at_ && read_at > *freed_at_ && found.state != CommunicatorState::destroying &&
         !(id_is_final_ && found.id == description_.id);
}

bool CommunicatorHistory::may_come_from(const InitCall& init) const {
  const bool initializing = description_.state == CommunicatorState::initializing;
  return !init_called_at_ && !called_at_ && !freed_at_ &&
         (initializing || first_seen_ >= init.entered) &&
         (!init.rank || (description_.rank == init.rank && description_.size == init.size));
}

void CommunicatorHistory::take_counts(const CommunicatorReading& one, const Reading& reading) {
  has_graphs_ |= one.found.has_graphs;
  if (one.counter_unreliable || has_graphs_) sequence_.distrust_counter(!one.counter_unreliable);
  const auto total = one.found.launched_total;
  if (!total) return;
  // Where probes saw the calls, they gave a more exact time.
  const std::uint64_t probed = std::exchange(probed_since_reading_, 0);
  if (description_.launched_total && *total > *description_.launched_total + probed)
    moved(reading.ended_ns);
  LaunchCounts counts{.total = *total};
  if (!one.found.launched.empty() || counts.total == 0) counts.by_operation = one.found.launched;
  sequence_.on_counts(counts, reading.began_ns);
}

void CommunicatorHistory::take_transfers(const Communicator& found, Nanos read_at) {
  const auto digest = found.transfers ? std::optional(digest_of(*found.transfers)) : std::nullopt;
  if (digest && transfer_digest_ && digest != transfer_digest_) moved(read_at);
  transfer_digest_ = digest;
  const auto& before = description_.gpu_work;
  if (found.gpu_work && before && found.gpu_work->taken != before->taken) moved(read_at);
}

std::optional<std::string> CommunicatorHistory::take_id(const Communicator& found) {
  // Teardown frees what some versions' ids are made from.
  if (found.state == CommunicatorState::destroying && description_.id) return description_.id;
  // Memory may have none yet. Once it has had one, to lose it means that it is not unique.
  auto id = found.id || id_is_final_ ? found.id : description_.id;
  if (id && found.state == CommunicatorState::ready) id_is_final_ = true;
  return id;
}

CommunicatorState CommunicatorHistory::state_after(const Communicator& found, Nanos read_at) const {
  const bool calls_know_better =
      read_at < called_at_ || description_.state == CommunicatorState::destroying;
  return calls_know_better ? description_.state : found.state;
}

void CommunicatorHistory::on_reading(CommunicatorReading one, const Reading& reading) {
  if (reading.began_ns < init_called_at_) return;  // of an earlier one at this address
  take_counts(one, reading);
  Communicator& found = one.found;
  take_transfers(found, reading.ended_ns);
  found.id = take_id(found);
  found.state = state_after(found, reading.began_ns);
  found.tid = description_.tid;
  // What this reading leaves out stays, unless a launch has made it old.
  if (!reading.thorough && found.launched_total == description_.launched_total) {
    found.operations = std::move(description_.operations);
  }
  if (!reading.thorough && moved_at_ != reading.ended_ns) {
    found.rdma_connections = std::move(description_.rdma_connections);
  }
  if (!found.local_ranks) found.local_ranks = std::move(description_.local_ranks);
  changed_ |= found.id != description_.id;
  description_ = std::move(found);
  read_at_ = reading.began_ns;
}

// Memory's operations that no probe saw. Those without a position cannot be told from probed ones.
std::vector<Operation> CommunicatorHistory::recovered_operations(
    const std::vector<ProbedCall>& probed) const {
  std::vector<Operation> recovered = description_.operations;
  std::erase_if(recovered, [&](const Operation& operation) {
    if (!operation.position) return !probed.empty();
    return std::ranges::count(probed, *operation.position, &ProbedCall::position) != 0;
  });
  return recovered;
}

std::vector<Operation> CommunicatorHistory::merge_operations(
    std::vector<ProbedCall> entries) const {
  const std::vector<Operation> recovered = recovered_operations(entries);
  // Memory may have the position of a call that a gap left without one.
  std::erase_if(entries, [&](const ProbedCall& entry) {
    return entry.position == 0 && entry.launched && entry.group == 0 &&
           std::ranges::count(recovered, entry.launched_before + 1, &Operation::position) != 0;
  });
  std::ranges::copy(uncounted_.recent(), std::back_inserter(entries));
  std::ranges::sort(entries, {}, &ProbedCall::time);

  // Memory gives no times. A call goes after what had been launched when it was made.
  std::vector<Operation> merged;
  auto next = recovered.begin();
  for (const ProbedCall& entry : entries) {
    const bool is_numbered = entry.position != 0 && entry.function->kind == CallKind::collective;
    const std::uint64_t before = is_numbered ? entry.position - 1 : entry.launched_before;
    for (; next != recovered.end() && next->position <= before; ++next) merged.push_back(*next);
    merged.push_back(entry.describe());
  }
  merged.insert(merged.end(), next, recovered.end());
  return merged;
}

Communicator CommunicatorHistory::describe(Nanos now) const {
  const std::size_t room = std::max(kRecentOperations - uncounted_.size(), kCollectivesAmongSends);
  CollectiveSequence::View view = sequence_.view(room);
  Communicator communicator = description_;
  communicator.operations = merge_operations(std::move(view.entries));
  communicator.finished_total = view.finished;
  communicator.has_graphs = has_graphs_;
  communicator.launched.clear();
  communicator.launched_total.reset();
  if (view.counts && description_.size != 1) {
    communicator.launched_total = view.counts->total;
    if (view.counts->by_operation) communicator.launched = std::move(*view.counts->by_operation);
  }
  if (freed_at_) communicator.state = CommunicatorState::destroyed;
  // The transfers of a call since the last reading are not among them.
  if (freed_at_ || called_at_ > read_at_) {
    communicator.transfers.reset();
    communicator.gpu_work.reset();
  }
  communicator.idle_ns = std::max<Nanos>(now - moved_at_.value_or(first_seen_), 0);
  communicator.idle_is_lower_bound = !moved_at_;
  return communicator;
}

}  // namespace gputrace::nccl
