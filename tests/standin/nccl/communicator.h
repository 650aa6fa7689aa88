#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <vector>

#include "nccl/comm_layout.h"
#include "nccl/nccl_api.h"
#include "nccl/proxy.h"

namespace standin {

inline constexpr int kMaxRanks = 64;
inline constexpr std::uint64_t kRingSlots = 16;

using Counter = std::atomic<std::uint64_t>;

// What a rank shows to its peers, in memory that they all map.
struct Port {
  ncclPeerInfo info;
  Counter joined, connected, left;

  struct Choice {
    int color, key;
  };
  std::array<Choice, 2> choices;  // of the last two splits
  Counter splits;

  struct Slot {
    std::uint64_t signature;
    std::int64_t value;
  };
  std::array<Slot, kRingSlots> collectives;  // by position
  Counter delivered;                         // the collectives whose data its GPU has sent
  std::array<Counter, 5> delivered_by_kind;

  std::array<Counter, kMaxRanks> sends, receives;  // begun, by peer
  std::array<std::array<std::uint64_t, kRingSlots>, kMaxRanks> send_bytes, receive_bytes;
};

// The stand-in's own state. Never freed, since a kernel may outlive its communicator.
struct Communicator {
  ncclComm* visible = nullptr;  // what gputrace reads
  Port* ports = nullptr;
  CUcontext context = nullptr;
  CUevent last_launch = nullptr;
  std::uint64_t hash = 0;
  int rank = 0;
  int size = 0;
  int device = 0;
  std::uint64_t launches = 0;
  std::uint64_t splits = 0;
  bool stalled = false;
  std::atomic<bool> aborted = false;
  Proxy proxy;

  // Only kernels use these, and the driver runs one step at a time.
  bool in_collective = false;
  std::uint64_t started = 0;
  std::array<std::uint64_t, 5> started_by_kind{};
  std::array<std::uint64_t, kMaxRanks> sends{}, receives{};

  Port& port() const { return ports[rank]; }
  bool all(const std::function<bool(const Port&)>& holds) const;
  // Sleeps on the host, as NCCL does on its sockets.
  void wait_for_all(const std::function<bool(const Port&)>& holds) const;
};

Communicator& state_of(ncclComm_t comm);

std::uint64_t mix(std::uint64_t hash, std::uint64_t value);

// The two halves of init: tell the peers, then wait for them.
ncclComm_t join(std::uint64_t hash, int rank, int size, int device, bool blocking);
void finish_joining(ncclComm_t comm);

ncclComm_t split(ncclComm_t parent, int color, int key);
ncclResult_t finalize(ncclComm_t comm);
ncclResult_t destroy(ncclComm_t comm, bool abort);
void corrupt(ncclComm_t comm);

}  // namespace standin
