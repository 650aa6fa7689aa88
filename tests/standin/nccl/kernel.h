#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "nccl/communicator.h"

namespace standin {

struct Operation {
  ncclFunc_t kind;
  const void* in;
  void* out;
  std::size_t count;
  ncclDataType_t type;
  ncclRedOp_t reduction;
  int peer;  // or the root
  ncclComm_t comm;
  CUstream stream;

  bool is_collective() const { return kind <= ncclFuncAllReduce; }
  std::size_t bytes() const;
};

// The work of one launch on the GPU: its collectives in order, its sends and receives side by side.
class Kernel {
 public:
  Kernel(Communicator& communicator, const std::vector<Operation>& operations);

  // Hands the operations to the proxy: at launch or, in a graph, at each replay.
  void post_transfers();

  // One step; true at the end.
  bool operator()();

 private:
  struct Task {
    Operation operation;
    std::vector<ncclProxyArgs*> transfers;
    std::uint64_t position = 0;  // 0 until it begins
    std::uint64_t position_in_kind = 0;
  };

  bool step(Task& task);
  void begin_collective(Task& task);
  bool collective_ended(const Task& task) const;
  void begin_exchange(Task& task);
  bool exchange_ended(const Task& task) const;

  Communicator* communicator_;
  std::vector<Task> tasks_;
  bool stalled_;
  bool posted_ = false;
};

}  // namespace standin
