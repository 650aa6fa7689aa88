#include "nccl/kernel.h"

#include "cuda/controls.h"

namespace standin {
namespace {

// Real ranks that disagree sometimes hang at once and sometimes carry on with the wrong data.
bool mismatches_hang() {
  static const bool strict = !setting("STANDIN_STRICT").empty();
  return strict;
}

// Only an all-reduce of one int64 moves data: enough for a job to have a result.
bool carries_value(const Operation& operation) {
  return operation.kind == ncclFuncAllReduce && operation.count == 1 &&
         operation.type == ncclInt64 && operation.in != nullptr;
}

}  // namespace

std::size_t Operation::bytes() const {
  constexpr std::array<std::size_t, 12> kWidths{1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};
  return count * kWidths[type];
}

Kernel::Kernel(Communicator& communicator, const std::vector<Operation>& operations)
    : communicator_(&communicator), stalled_(communicator.stalled) {
  for (const Operation& operation : operations) tasks_.push_back({operation});
}

void Kernel::post_transfers() {
  posted_ = true;
  Communicator& self = *communicator_;
  std::uint64_t& collectives = self.visible->sharedRes->collOpCount;
  for (Task& task : tasks_) {
    const Operation& operation = task.operation;
    const auto post = [&](bool send, int peer) {
      if (self.ports[peer].info.hostHash == self.port().info.hostHash) return;
      const std::uint64_t op_count = 2 * collectives + (operation.is_collective() ? 0 : 1);
      task.transfers.push_back(self.proxy.add(send, self.rank, peer, operation.kind, op_count));
    };
    if (!operation.is_collective()) {
      post(operation.kind == ncclFuncSend, operation.peer);
      continue;
    }
    const bool is_chain = operation.kind == ncclFuncBroadcast;
    const int next = (self.rank + 1) % self.size;
    if (!is_chain || next != operation.peer) post(true, next);
    if (!is_chain || self.rank != operation.peer)
      post(false, (self.rank + self.size - 1) % self.size);
    if (!task.transfers.empty()) ++collectives;
  }
}

bool Kernel::operator()() {
  if (communicator_->aborted) return true;
  if (!posted_) post_transfers();
  bool earlier_collective_waits = false;
  for (auto task = tasks_.begin(); task != tasks_.end();) {
    const bool is_collective = task->operation.is_collective();
    if (!(is_collective && earlier_collective_waits) && step(*task)) {
      task = tasks_.erase(task);
    } else {
      earlier_collective_waits |= is_collective;
      ++task;
    }
  }
  return tasks_.empty();
}

bool Kernel::step(Task& task) {
  Communicator& self = *communicator_;
  const bool is_collective = task.operation.is_collective();
  if (task.position == 0) {
    // A communicator runs one collective at a time, whatever the streams.
    if (is_collective && self.in_collective) return false;
    is_collective ? begin_collective(task) : begin_exchange(task);
    for (ncclProxyArgs* transfer : task.transfers) self.proxy.start(transfer, stalled_);
  }
  if (!(is_collective ? collective_ended(task) : exchange_ended(task))) return false;

  if (carries_value(task.operation)) {
    std::int64_t sum = 0;
    for (int rank = 0; rank < self.size; ++rank) {
      sum += self.ports[rank].collectives[task.position % kRingSlots].value;
    }
    *static_cast<std::int64_t*>(task.operation.out) = sum;
  }
  if (is_collective) self.in_collective = false;
  for (ncclProxyArgs* transfer : task.transfers) self.proxy.finish(transfer);
  return true;
}

void Kernel::begin_collective(Task& task) {
  Communicator& self = *communicator_;
  const Operation& operation = task.operation;
  self.in_collective = true;
  task.position = ++self.started;
  task.position_in_kind = ++self.started_by_kind[operation.kind];
  self.port().collectives[task.position % kRingSlots] = {
      mix(mix(operation.kind, operation.bytes()), operation.peer),
      carries_value(operation) ? *static_cast<const std::int64_t*>(operation.in) : 0};
  if (stalled_) return;
  self.port().delivered = task.position;
  self.port().delivered_by_kind[operation.kind] = task.position_in_kind;
}

bool Kernel::collective_ended(const Task& task) const {
  const Communicator& self = *communicator_;
  const Operation& operation = task.operation;
  if (mismatches_hang()) {
    const std::size_t slot = task.position % kRingSlots;
    return self.all([&](const Port& port) {
      return port.delivered >= task.position &&
             port.collectives[slot].signature == self.port().collectives[slot].signature;
    });
  }
  if (operation.kind != ncclFuncBroadcast) {
    return self.all([&](const Port& port) {
      return port.delivered_by_kind[operation.kind] >= task.position_in_kind;
    });
  }
  // The root is done once its data is in the buffers. The others take whatever it sends.
  if (self.rank != operation.peer) return self.ports[operation.peer].delivered >= task.position;
  return self.all([&](const Port& port) { return port.delivered + kFifoSlots >= task.position; });
}

void Kernel::begin_exchange(Task& task) {
  Communicator& self = *communicator_;
  Port& port = self.port();
  const int peer = task.operation.peer;
  const bool sends = task.operation.kind == ncclFuncSend;
  task.position = ++(sends ? self.sends : self.receives)[peer];
  (sends ? port.send_bytes : port.receive_bytes)[peer][task.position % kRingSlots] =
      task.operation.bytes();
  if (!(sends && stalled_)) (sends ? port.sends : port.receives)[peer] = task.position;
}

bool Kernel::exchange_ended(const Task& task) const {
  const Communicator& self = *communicator_;
  const bool sends = task.operation.kind == ncclFuncSend;
  const int from = sends ? self.rank : task.operation.peer;
  const int to = sends ? task.operation.peer : self.rank;
  const Port& sender = self.ports[from];
  const Port& receiver = self.ports[to];
  if (sender.sends[to] < task.position || receiver.receives[from] < task.position) return false;
  const std::size_t slot = task.position % kRingSlots;
  return !mismatches_hang() || sender.send_bytes[to][slot] == receiver.receive_bytes[from][slot];
}

}  // namespace standin
