#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <type_traits>

namespace gputrace::host {

// Another process's memory. It changes while we read, and nothing in it can be trusted.
class Memory {
 public:
  virtual ~Memory() = default;

  // Fills as much of `into` as is readable from `address` on, and returns how much that was.
  virtual std::size_t read_some(std::uint64_t address, std::span<std::byte> into) const = 0;

  bool read_exactly(std::uint64_t address, std::span<std::byte> into) const {
    return read_some(address, into) == into.size();
  }

  template <typename T>
  std::optional<T> read(std::uint64_t address) const {
    static_assert(std::is_trivially_copyable_v<T>);
    T value{};
    if (!read_exactly(address, std::as_writable_bytes(std::span(&value, 1)))) return std::nullopt;
    return value;
  }
};

// Reads a live process without stopping it. A read may block for as long as the process holds its
// address-space lock.
class ProcessMemory final : public Memory {
 public:
  explicit ProcessMemory(int pid) : pid_(pid) {}
  std::size_t read_some(std::uint64_t address, std::span<std::byte> into) const override;

 private:
  int pid_;
};

}  // namespace gputrace::host
