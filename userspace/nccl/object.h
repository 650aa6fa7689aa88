#pragma once

#include <cstdint>
#include <optional>

#include "host/memory.h"
#include "nccl/layout.h"
#include "target/paged_memory.h"

namespace gputrace::nccl {

using target::PagedMemory;

// A struct in another process. It is false at address 0, where every member is null.
class Object {
 public:
  Object(const host::Memory& memory, std::uint64_t address) : memory_(&memory), address_(address) {}

  explicit operator bool() const { return address_ != 0; }
  std::uint64_t address() const { return address_; }

  // An integer member of any width, taken as signed. Null if it is absent or unreadable.
  std::optional<std::int64_t> get(StructMember member, std::uint32_t index = 0) const;
  // The same, with 0 for null.
  std::uint64_t word(StructMember member, std::uint32_t index = 0) const {
    return get(member, index).value_or(0);
  }
  // What a member points to.
  Object follow(StructMember pointer, std::uint32_t index = 0) const {
    return {*memory_, word(pointer, index)};
  }
  // An element of an array that is a member, or that begins here.
  Object element(StructMember array, std::uint64_t index) const {
    return {*memory_, address_ != 0 && array ? address_ + array.offset + index * array.size : 0};
  }

 private:
  const host::Memory* memory_;
  std::uint64_t address_;
};

// A copy of NCCL in a process.
struct LoadedCopy {
  const PagedMemory& memory;
  const host::Memory& segments;  // the same, with what its GPUs share in host memory
  const Build& build;
  std::uint64_t bias;

  Object global(std::uint64_t address) const { return {memory, address != 0 ? address + bias : 0}; }
};

}  // namespace gputrace::nccl
