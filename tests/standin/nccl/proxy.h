#pragma once

#include <deque>
#include <map>
#include <mutex>
#include <utility>

#include "nccl/comm_layout.h"

namespace standin {

// Keeps the step counters of network transfers as NCCL's proxy thread would. They follow what the
// kernels do and have no effect on it.
class Proxy {
 public:
  ncclProxyState* visible() { return &state_; }

  ncclProxyArgs* add(bool send, int rank, int peer, ncclFunc_t kind, std::uint64_t op_count);
  void start(ncclProxyArgs* transfer, bool link_is_dead);
  void finish(ncclProxyArgs* transfer);

 private:
  struct Connection {
    ncclProxyConnection visible;
    ncclRecvMem memory;
    sendNetResources sender;
    recvNetResources receiver;
    std::uint64_t steps;
    std::deque<ncclProxyArgs*> queue;
  };

  void list_oldest();

  std::mutex mutex_;
  ncclProxyState state_{.refCount = 1};
  std::map<std::pair<bool, int>, Connection> connections_;
};

}  // namespace standin
