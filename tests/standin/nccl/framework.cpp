// A framework with NCCL linked into it: NCCL's names are in its symbol table but not exported.

#include "nccl/nccl_api.h"

#define NCCL_FORWARD(name, parameters, arguments)                                              \
  extern "C" __attribute__((visibility("default"))) ncclResult_t framework_##name parameters { \
    return name arguments;                                                                     \
  }
NCCL_FUNCTIONS(NCCL_FORWARD)
NCCL_FORWARD(standinStall, (ncclComm_t comm), (comm))
NCCL_FORWARD(standinSetAsyncError, (ncclComm_t comm, ncclResult_t error), (comm, error))
