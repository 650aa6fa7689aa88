#pragma once

#include <optional>
#include <span>

#include "model/communicator.h"
#include "nccl/object.h"

// What NCCL's kernels leave in host memory to show how far a GPU has got, besides the proxy's
// steps.
namespace gputrace::nccl {

// By the counters that a few releases keep for every transport.
std::optional<GpuWork> read_kernel_counters(const Object& communicator, const Build& build);

// By the steps on the rank's connections for collectives. Null unless all of those within its host
// use shared memory, and each channel leads both in and out.
std::optional<GpuWork> read_shared_memory(const Object& communicator, const LoadedCopy& copy,
                                          std::span<const int> local_ranks);

}  // namespace gputrace::nccl
