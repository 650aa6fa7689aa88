#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <vector>

#include "host/memory.h"

namespace gputrace::stacks {

// The top of a thread's stack as it was at one instant. Older frames, which change seldom, come
// from `live`, if given, a window at a time.
class StackCopy final : public host::Memory {
 public:
  StackCopy(std::uint64_t address, std::vector<std::byte> bytes, const host::Memory* live)
      : copy_{address, std::move(bytes)}, live_(live) {}

  std::size_t read_some(std::uint64_t address, std::span<std::byte> into) const override {
    constexpr std::size_t kWindow = 16 << 10;
    if (copy_.holds(address, into.size()) || live_ == nullptr) return copy_.read(address, into);
    if (!window_.holds(address, into.size())) {
      window_.address = address;
      window_.bytes.resize(std::max(kWindow, into.size()));
      window_.bytes.resize(live_->read_some(address, window_.bytes));
    }
    return window_.read(address, into);
  }

 private:
  struct Piece {
    std::uint64_t address = 0;
    std::vector<std::byte> bytes;

    bool holds(std::uint64_t from, std::size_t size) const {
      return from - address < bytes.size() && size <= bytes.size() - (from - address);
    }
    std::size_t read(std::uint64_t from, std::span<std::byte> into) const {
      if (!holds(from, 1)) return 0;
      const std::size_t size = std::min(into.size(), bytes.size() - (from - address));
      std::memcpy(into.data(), &bytes[from - address], size);
      return size;
    }
  };

  Piece copy_;
  const host::Memory* live_;
  mutable Piece window_;
};

}  // namespace gputrace::stacks
