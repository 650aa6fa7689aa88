#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "nccl/object.h"
#include "nccl/reading.h"

namespace gputrace::nccl {

// Reads the communicator at one address, and remembers what the next reading needs.
class CommunicatorReader {
 public:
  CommunicatorReading read(const Object& communicator, const LoadedCopy& copy, bool thorough);

 private:
  std::optional<GpuWork> read_gpu_work(const Object& communicator, const LoadedCopy& copy) const;

  std::optional<std::string> id_;
  std::optional<std::uint64_t> total_;
  std::optional<std::vector<int>> local_ranks_;
  bool had_graphs_ = false;
  bool unreliable_ = false;
};

}  // namespace gputrace::nccl
