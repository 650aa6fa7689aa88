#pragma once

#include <gtest/gtest.h>
#include <unistd.h>

#include <array>
#include <deque>
#include <memory>
#include <vector>

#include "nccl/layout.h"
#include "nccl/reader.h"
#include "standin/nccl/comm_layout.h"

namespace gputrace::nccl {

inline std::shared_ptr<binary::ElfFile> open_standin(const std::string& folder) {
  return binary::ElfFile::open(GPUTRACE_BUILD_DIR "/standin/" + folder + "/libnccl.so.2").value();
}

std::uint64_t address_of(const auto* pointer) {
  return reinterpret_cast<std::uint64_t>(pointer);
}

// Rank 1 of 3, with the state that NCCL keeps for it, which a test may move or damage.
class FakeCommunicator : public ncclComm {
 public:
  explicit FakeCommunicator(std::uint64_t hash = 0x1218e0b20e974f12) : ncclComm{} {
    startMagic = endMagic = kCommMagic;
    commHash = hash;
    rank = 1;
    nRanks = 3;
    nvmlDev = 5;
    busId = 0x41000;
    groupNext = 1;
    config.blocking = 1;
    peerInfo = peers.data();
    sharedRes = &shared;
    proxyState = &proxy;
    localRank = 1;
    localRanks = 2;
  }
  FakeCommunicator(const FakeCommunicator&) = delete;
  // Or a later search of this process would find it.
  ~FakeCommunicator() { explicit_bzero(static_cast<ncclComm*>(this), sizeof(ncclComm)); }

  // One launch, of a group if there are several counts, with NCCL 2.28's use of its pools.
  void launch(ncclFunc_t function, const std::vector<std::size_t>& counts) {
    ncclKernelPlan* plan = take(memPool_ncclKernelPlan, plans_);
    plan->comm = this;
    for (const std::size_t count : counts) {
      ncclTaskColl* task = take(memPool_ncclTaskColl, tasks_);
      *task = {.func = function, .count = count, .root = 2, .datatype = 7};
      auto& queue = plan->collTaskQueue;
      (queue.head != nullptr ? queue.tail->next : queue.head) = task;
      queue.tail = task;
      ++seqNumber[function];
      ++shared.collOpCount;
    }
    (queued_.empty() ? callbackQueue.head : queued_.back()->reclaimer.next) = &plan->reclaimer;
    queued_.push_back(plan);
    if (queued_.size() == 11) reclaim();
  }

  struct Link {
    ncclProxyArgs operation;
    ncclProxyConnection connection;
    sendNetResources send;
    recvNetResources recv;
    ncclRecvMem fifo;

    ncclProxySubArgs& part() { return operation.subs[0]; }
  };

  // The proxy takes up the collective at `position` on one more connection.
  Link& add_link(bool sends, int peer, std::uint64_t position) {
    Link& link = links_.emplace_back();
    for (ncclConnFifo& slot : link.fifo.connFifo) slot.size = -1;
    link.fifo.tail = 102;
    link.send = {.recvMem = &link.fifo, .tpRank = rank, .tpRemoteRank = peer};
    link.recv = {.tpRank = rank, .tpRemoteRank = peer};
    link.connection = {sends ? 1 : 0, 2, sends ? static_cast<void*>(&link.send) : &link.recv};
    link.operation = {.nsubs = 1,
                      .opCount = 2 * (position - 1),
                      .sliceSteps = 2,
                      .coll = ncclFuncAllReduce,
                      .protocol = 2,
                      .state = 2,
                      .next = proxy.progressState.active};
    link.part() = {.connection = &link.connection, .nsteps = 16, .base = 102, .posted = 8};
    proxy.progressState.active = &link.operation;
    return link;
  }

  static constexpr std::uint64_t kHash = 0x9c1f6b52d07a34e0;
  std::array<ncclPeerInfo, 3> peers{{{0, kHash, kHash + 1, this + 1},
                                     {1, kHash, kHash + 2, this},
                                     {2, kHash + 4, kHash + 3, this + 2}}};
  std::array<ncclProxyOps, 2> queues{};
  ncclSharedResources shared{.refCount = 1, .owner = this};
  ncclProxyState proxy{.refCount = 1, .proxyOps = queues.data()};

 private:
  template <typename T>
  static T* take(ncclMemoryPool& pool, std::deque<T>& store) {
    if (pool.head == nullptr) return &store.emplace_back();
    auto* cell = static_cast<T*>(std::exchange(pool.head, *static_cast<void**>(pool.head)));
    *cell = {};
    return cell;
  }

  static void give(ncclMemoryPool& pool, void* cell) {
    *static_cast<void**>(cell) = std::exchange(pool.head, cell);
  }

  void reclaim() {
    for (ncclKernelPlan* plan : std::exchange(queued_, {})) {
      for (ncclTaskColl* task = plan->collTaskQueue.head; task != nullptr;) {
        give(memPool_ncclTaskColl, std::exchange(task, task->next));
      }
      give(memPool_ncclKernelPlan, plan);
    }
    callbackQueue.head = nullptr;
  }

  std::deque<ncclTaskColl> tasks_;
  std::deque<ncclKernelPlan> plans_;
  std::deque<Link> links_;
  std::vector<ncclKernelPlan*> queued_;
};

// Reads this process as if it had loaded the stand-in library and made `comm`.
class FakeJob : public testing::Test {
 protected:
  struct Globals {
    ncclComm** list = nullptr;
    int capacity = 0;
    int network_started = 1;
    bool launch_blocking = false;
  };

  FakeJob() {
    build.code = build.list = address_of(&globals.list);
    build.list_capacity = address_of(&globals.capacity);
    build.network_started = address_of(&globals.network_started);
    build.launch_blocking = address_of(&globals.launch_blocking);
  }

  void pretend_version(int version) {
    build.version = version;
    build.counter = reliable_counter(build.layout, version);
  }

  Reading read(bool thorough = true, const std::vector<std::uint64_t>& hints = {}) {
    return reader.read(*target::AddressSpace::read(getpid()).value(), copies, hints, thorough);
  }

  Communicator found(bool thorough = true) { return read(thorough).communicators.at(0).found; }

  std::shared_ptr<binary::ElfFile> elf = open_standin("nccl");
  Build& build = elf->derived<Build>();
  std::unique_ptr<FakeCommunicator> owned = std::make_unique<FakeCommunicator>();
  FakeCommunicator& comm = *owned;
  std::array<ncclComm*, 4> slots{nullptr, &comm};
  Globals globals{slots.data(), 4};
  std::vector<target::Module> copies{{.elf = elf}};
  Reader reader;
};

}  // namespace gputrace::nccl
