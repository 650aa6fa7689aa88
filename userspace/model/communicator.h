#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"
#include "model/fields.h"
#include "model/kinds.h"
#include "model/rdma.h"

namespace gputrace {

struct Gpu {
  std::optional<int> index;  // as nvidia-smi counts them on the host
  std::optional<std::string> uuid;

  static void fields(auto& self, auto&& visit) {
    GPUTRACE_FIELD(index);
    GPUTRACE_FIELD(uuid);
  }
};

// One collective, send or receive.
struct Operation {
  // From 1. Collectives count together, whatever their kind: the 38th collective is "#38". Sends
  // and receives count for each peer and direction. Null where it cannot be known for sure, and
  // then the operation must not be compared by position.
  std::optional<std::uint64_t> position;
  std::string operation;  // "AllReduce", "Send"
  std::optional<std::uint64_t> count;
  std::optional<std::string> datatype;
  std::optional<std::string> reduction;
  std::optional<std::uint64_t> bytes;
  std::optional<int> root;
  std::optional<int> peer;
  std::optional<std::string> stream;
  std::optional<int> tid;
  std::optional<Nanos> time_ns;        // of the call; null when it was read from NCCL's memory
  std::optional<std::uint64_t> group;  // equal for the operations of one ncclGroupStart..End
  bool launched = true;                // false: called, but NCCL has not launched it yet
  bool captured = false;               // recorded into a CUDA graph, not run

  OperationKind kind() const { return operation_kind(operation); }
  bool is_send_or_receive() const { return traits_of(kind()).has_peer; }
  // One side of it can finish while the other still waits.
  bool is_rooted() const { return root || traits_of(kind()).has_root; }

  static void fields(auto& self, auto&& visit) {
    GPUTRACE_FIELD(position);
    GPUTRACE_FIELD(operation);
    GPUTRACE_FIELD(count);
    GPUTRACE_FIELD(datatype);
    GPUTRACE_FIELD(reduction);
    GPUTRACE_FIELD(bytes);
    GPUTRACE_FIELD(root);
    GPUTRACE_FIELD(peer);
    GPUTRACE_FIELD(stream);
    GPUTRACE_FIELD(tid);
    GPUTRACE_FIELD(time_ns);
    GPUTRACE_FIELD(group);
    GPUTRACE_FIELD(launched);
    GPUTRACE_FIELD(captured);
  }
};

// The oldest unfinished operation on a network connection, summed over channels, as NCCL's proxy
// thread counts it. The proxy takes it up at launch, however far behind the GPU is.
struct Transfer {
  std::string direction;  // "send" or "recv"
  std::optional<int> peer;
  std::optional<std::string> operation;
  // Orders the collectives of one rank: its GPU works on the lowest. Null for a send or receive.
  std::optional<std::uint64_t> operation_count;
  std::optional<std::uint64_t> position;  // of the collective, where that is certain
  std::uint64_t steps = 0;
  std::uint64_t posted = 0;       // buffers offered, which takes neither the GPU nor the peer
  std::uint64_t received = 0;     // a receive: arrived from the network
  std::uint64_t transmitted = 0;  // a send: handed to the network; a receive: handed to the GPU
  std::uint64_t done = 0;         // a send: sent; a receive: consumed by the GPU
  // A send: steps that the GPU has filled. It can be 0 on a GPU that runs and waits for input.
  std::optional<std::uint64_t> gpu_ready;
  // Whether the GPU has begun this operation. Only a send can show that it has not.
  std::optional<bool> gpu_started;

  static void fields(auto& self, auto&& visit) {
    GPUTRACE_FIELD(direction);
    GPUTRACE_FIELD(peer);
    GPUTRACE_FIELD(operation);
    GPUTRACE_FIELD(operation_count);
    GPUTRACE_FIELD(position);
    GPUTRACE_FIELD(steps);
    GPUTRACE_FIELD(posted);
    GPUTRACE_FIELD(received);
    GPUTRACE_FIELD(transmitted);
    GPUTRACE_FIELD(done);
    GPUTRACE_FIELD(gpu_ready);
    GPUTRACE_FIELD(gpu_started);
  }
};

enum class WorkCounter { unknown, shared_memory, work_fifo, profiler, progress_counters };
constexpr auto enum_names(WorkCounter /*tag*/) {
  return std::to_array<std::string_view>(
      {"unknown", "shared_memory", "work_fifo", "profiler", "progress_counters"});
}

// How far a GPU has got with a communicator, by counters that NCCL's kernels keep in host memory.
// Each `counter` has its own unit.
struct GpuWork {
  Open<WorkCounter> counter = WorkCounter::unknown;
  std::uint64_t taken = 0;    // that the GPU has taken up
  std::uint64_t waiting = 0;  // that is there for it to take up
  // Whether it has begun an operation that is still open. Null where the counter cannot tell.
  std::optional<bool> started;
  // The counter leaves out sends and receives, and this rank has made some.
  bool misses_sends_and_receives = false;

  static void fields(auto& self, auto&& visit) {
    GPUTRACE_FIELD(counter);
    GPUTRACE_FIELD(taken);
    GPUTRACE_FIELD(waiting);
    GPUTRACE_FIELD(started);
    GPUTRACE_FIELD(misses_sends_and_receives);
  }
};

enum class CommunicatorState { unknown, ready, initializing, destroying, destroyed };
constexpr auto enum_names(CommunicatorState /*tag*/) {
  return std::to_array<std::string_view>(
      {"unknown", "ready", "initializing", "destroying", "destroyed"});
}

struct Communicator {
  std::optional<std::string> id;       // the same on every rank; null where unknown
  std::optional<std::string> address;  // in this process: "0x55d0c0a8"
  std::optional<int> rank;
  std::optional<int> size;
  std::optional<Gpu> gpu;
  std::optional<std::string> pci;
  Open<CommunicatorState> state = CommunicatorState::ready;
  // Collectives launched by the host, not finished by the GPU. By operation where this NCCL counts
  // them so, or where we saw them all; otherwise only the total is known.
  std::map<std::string, std::uint64_t> launched;
  std::optional<std::uint64_t> launched_total;
  // Every collective up to this position has finished here: a later wait on its stream returned.
  std::optional<std::uint64_t> finished_total;
  // Since a counter, an operation or a transfer last moved.
  std::optional<Nanos> idle_ns;
  bool idle_is_lower_bound = false;        // it has not moved since we began to look
  std::optional<std::string> async_error;  // "ncclRemoteError"; null if none or unknown
  std::optional<bool> blocking;
  // A CUDA graph holds, or held, some of its operations. Nothing counts their replays.
  bool has_graphs = false;
  std::optional<int> tid;  // the thread that last used it
  // The ranks that NCCL places on this rank's host, this one included.
  std::optional<std::vector<int>> local_ranks;
  // Oldest first: the most recent ones, and those around the first disagreement seen on this host.
  std::vector<Operation> operations;
  std::optional<std::vector<Transfer>> transfers;  // null where they cannot be read
  std::vector<RdmaConnection> rdma_connections;
  std::optional<GpuWork> gpu_work;

  static void fields(auto& self, auto&& visit) {
    GPUTRACE_FIELD(id);
    GPUTRACE_FIELD(address);
    GPUTRACE_FIELD(rank);
    GPUTRACE_FIELD(size);
    GPUTRACE_FIELD(gpu);
    GPUTRACE_FIELD(pci);
    GPUTRACE_FIELD(state);
    GPUTRACE_FIELD(launched);
    GPUTRACE_FIELD(launched_total);
    GPUTRACE_FIELD(finished_total);
    GPUTRACE_FIELD(idle_ns);
    GPUTRACE_FIELD(idle_is_lower_bound);
    GPUTRACE_FIELD(async_error);
    GPUTRACE_FIELD(blocking);
    GPUTRACE_FIELD(has_graphs);
    GPUTRACE_FIELD(tid);
    GPUTRACE_FIELD(local_ranks);
    GPUTRACE_FIELD(operations);
    GPUTRACE_FIELD(transfers);
    GPUTRACE_FIELD(rdma_connections);
    GPUTRACE_FIELD(gpu_work);
  }
};

// The total, or else the sum over the operations.
std::optional<std::uint64_t> launched_total(const Communicator& communicator);

// In what two ranks' versions of a collective, or a send and its receive, differ: "operation",
// "type", "size", "root" or "reduction". Empty where they agree on all that is known of both.
std::string_view difference(const Operation& a, const Operation& b);

}  // namespace gputrace
