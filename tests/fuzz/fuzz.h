#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>

#include "base/file.h"
#include "base/unique_fd.h"
#include "host/memory.h"

namespace gputrace::fuzz {

// Each target defines it.
void run(std::string_view input);

inline void require(bool holds, const char* promise) {
  if (holds) return;
  std::fprintf(stderr, "broken promise: %s\n", promise);
  std::abort();
}

inline UniqueFd as_file(std::string_view bytes) {
  UniqueFd file(::memfd_create("input", MFD_CLOEXEC));
  require(write_all(file.get(), bytes).has_value(), "the input can be written");
  ::lseek(file.get(), 0, SEEK_SET);
  return file;
}

// The input, padded to a page and repeated over the user half of an address space but for its first
// page. Most mutations of a pointer then still lead somewhere.
class RepeatedMemory final : public host::Memory {
 public:
  static constexpr std::uint64_t kPage = 4096;
  static constexpr std::uint64_t kEnd = 1ULL << 47;

  explicit RepeatedMemory(std::string_view input) : page_(input) { page_.resize(kPage); }

  std::size_t read_some(std::uint64_t address, std::span<std::byte> into) const override {
    std::size_t done = 0;
    while (address >= kPage && address < kEnd && done < into.size()) {
      const std::size_t size = std::min(into.size() - done, kPage - address % kPage);
      std::memcpy(&into[done], &page_[address % kPage], size);
      done += size;
      address += size;
    }
    return done;
  }

 private:
  std::string page_;
};

}  // namespace gputrace::fuzz

// NOLINTNEXTLINE(misc-definitions-in-headers): each target is one source file
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  gputrace::fuzz::run({reinterpret_cast<const char*>(data), size});
  return 0;
}
