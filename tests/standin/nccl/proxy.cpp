#include "nccl/proxy.h"

namespace standin {
namespace {

constexpr int kSteps = 16;
constexpr int kFirstChunkSteps = 2;  // what a GPU can send before it needs its peers' data
constexpr int kNetworkTransport = 2;
constexpr int kSimpleProtocol = 2;
constexpr int kProgressing = 2;

ncclRecvMem& memory_of(const ncclProxySubArgs& send) {
  return *static_cast<sendNetResources*>(send.connection->transportResources)->recvMem;
}

void empty_fifo(ncclRecvMem& memory) {
  for (ncclConnFifo& slot : memory.connFifo) slot.size = -1;
}

}  // namespace

ncclProxyArgs* Proxy::add(bool send, int rank, int peer, ncclFunc_t kind, std::uint64_t op_count) {
  const std::lock_guard lock(mutex_);
  const auto [entry, is_new] = connections_.try_emplace({send, peer});
  Connection& connection = entry->second;
  if (is_new) {
    empty_fifo(connection.memory);
    connection.sender = {.recvMem = &connection.memory, .tpRank = rank, .tpRemoteRank = peer};
    connection.receiver = {.tpRank = rank, .tpRemoteRank = peer};
    connection.visible = {send ? 1 : 0, kNetworkTransport,
                          send ? static_cast<void*>(&connection.sender) : &connection.receiver};
  }
  auto* transfer = new ncclProxyArgs();
  ncclProxySubArgs& sub = transfer->subs[0];
  sub.connection = &connection.visible;
  sub.nsteps = kSteps;
  sub.base = std::exchange(connection.steps, connection.steps + kSteps);
  sub.posted = kFifoSlots;
  // A collective's peers are taken to have begun. A receive's peer may never send.
  if (!send && kind != ncclFuncRecv) sub.received = sub.transmitted = kFirstChunkSteps;
  transfer->nsubs = transfer->sliceSteps = 1;
  transfer->opCount = op_count;
  transfer->coll = kind;
  transfer->protocol = kSimpleProtocol;
  transfer->state = kProgressing;
  connection.queue.push_back(transfer);
  list_oldest();
  return transfer;
}

void Proxy::start(ncclProxyArgs* transfer, bool link_is_dead) {
  const std::lock_guard lock(mutex_);
  ncclProxySubArgs& sub = transfer->subs[0];
  sub.done = sub.connection->send == 0 ? sub.received : kFirstChunkSteps;
  if (sub.connection->send == 0) return;
  sub.transmitted = link_is_dead ? 2 * kFirstChunkSteps : kFirstChunkSteps;
  ncclRecvMem& memory = memory_of(sub);
  memory.tail = sub.base + sub.transmitted;
  for (std::uint64_t step = sub.done; step < sub.transmitted; ++step) {
    memory.connFifo[(sub.base + step) % kFifoSlots].size = 1 << 17;
  }
}

void Proxy::finish(ncclProxyArgs* transfer) {
  const std::lock_guard lock(mutex_);
  const ncclProxySubArgs& sub = transfer->subs[0];
  if (sub.connection->send != 0) {
    memory_of(sub).tail = sub.base + kSteps;
    empty_fifo(memory_of(sub));
  }
  for (auto& [key, connection] : connections_) std::erase(connection.queue, transfer);
  list_oldest();
  delete transfer;
}

void Proxy::list_oldest() {
  ncclProxyArgs* head = nullptr;
  for (auto& [key, connection] : connections_) {
    if (connection.queue.empty()) continue;
    connection.queue.front()->next = head;
    head = connection.queue.front();
  }
  state_.progressState.active = head;
}

}  // namespace standin
