#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <unordered_map>

#include "host/mappings.h"
#include "host/memory.h"
#include "nccl/layout.h"

namespace gputrace::nccl {

// A process's memory for the length of one reading. It fetches each page once, never one that a
// device backs, and no more than `budget` in all, which bounds every walk over forged pointers.
class PagedMemory final : public host::Memory {
 public:
  PagedMemory(const host::Memory& memory, std::span<const host::Mapping> mappings,
              std::size_t budget)
      : memory_(memory), mappings_(mappings), budget_(budget) {}

  std::size_t read_some(std::uint64_t address, std::span<std::byte> into) const override;
  // Makes later reads see what has changed since.
  void forget() const { pages_.clear(); }
  bool exhausted() const { return budget_ == 0; }

 private:
  using Page = std::array<std::byte, 4096>;
  const Page* page_at(std::uint64_t address) const;

  const host::Memory& memory_;
  std::span<const host::Mapping> mappings_;
  mutable std::size_t budget_;
  mutable std::unordered_map<std::uint64_t, Page> pages_;
};

// A struct in another process. It is false at address 0, where every member is null.
class Object {
 public:
  Object(const host::Memory& memory, std::uint64_t address) : memory_(&memory), address_(address) {}

  explicit operator bool() const { return address_ != 0; }
  std::uint64_t address() const { return address_; }

  // An integer member of any width, taken as signed. Null if it is absent or unreadable.
  std::optional<std::int64_t> get(Member member, std::uint32_t index = 0) const;
  // The same, with 0 for null.
  std::uint64_t word(Member member, std::uint32_t index = 0) const {
    return get(member, index).value_or(0);
  }
  // What a member points to.
  Object follow(Member pointer, std::uint32_t index = 0) const {
    return {*memory_, word(pointer, index)};
  }
  // An element of an array that is a member, or that begins here.
  Object element(Member array, std::uint64_t index) const {
    return {*memory_, address_ != 0 && array ? address_ + array.offset + index * array.size : 0};
  }

 private:
  const host::Memory* memory_;
  std::uint64_t address_;
};

}  // namespace gputrace::nccl
