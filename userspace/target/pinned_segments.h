#pragma once

#include <span>

#include "base/unique_fd.h"
#include "host/mappings.h"
#include "host/memory.h"

namespace gputrace::target {

// `memory`, and also the host memory that a process got from cuMemCreate. That is ordinary RAM, but
// it is mapped from NVIDIA's control device, so only /proc/PID/mem reads it, as for a debugger.
// Give it only addresses that are known to be such memory.
class PinnedSegments final : public host::Memory {
 public:
  PinnedSegments(const host::Memory& memory, std::span<const host::Mapping> mappings, int tid)
      : memory_(memory), mappings_(mappings), tid_(tid) {}

  std::size_t read_some(std::uint64_t address, std::span<std::byte> into) const override;

 private:
  const host::Memory& memory_;
  std::span<const host::Mapping> mappings_;
  int tid_;
  mutable UniqueFd file_;
};

}  // namespace gputrace::target
