#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <vector>

#include "arch/instructions.h"

namespace gputrace::binary {

// What a function's code does with a struct, and with those that it points to. An element of an
// array counts as the first.
struct MemberUses {
  struct Use {
    std::int64_t offset = 0;
    int bytes = 0;  // 0 where it passes the member's address to another function
    bool stores = false;
    const MemberUses* stored = nullptr;  // the struct whose address it stores
  };

  std::vector<Use> uses;
  std::set<std::int64_t>
      strides;  // by which it multiplies an index into the struct, or an array of it
  std::map<std::int64_t, MemberUses> behind;  // by the offset of the pointer

  bool has(std::int64_t offset, int bytes) const;
  // Empty if the function does not follow that pointer.
  const MemberUses& through(std::int64_t offset) const;
};

// Code, by its address.
using Pieces = std::map<std::uint64_t, arch::Code>;

// For each of the first arguments of the function at `entry`, and of what it calls among `code`. It
// follows one path to each instruction, so it may miss a use.
std::vector<MemberUses> uses_of_arguments(const Pieces& code, std::uint64_t entry);

}  // namespace gputrace::binary
