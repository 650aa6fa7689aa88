#pragma once

#include <cstdint>

#include "arch/instructions.h"

namespace gputrace::arch {

inline constexpr unsigned kStackOrZero = 31;

// One instruction.
struct Word {
  std::uint32_t value;

  bool is(std::uint32_t mask, std::uint32_t pattern) const { return (value & mask) == pattern; }
  unsigned bits(int lowest, int count) const { return value >> lowest & ((1U << count) - 1); }
  std::uint64_t signed_bits(int lowest, int count) const {
    return static_cast<std::int32_t>(value << (32 - lowest - count)) >> (32 - count);
  }
  bool is_wide() const { return bits(31, 1) != 0; }
  unsigned rd() const { return bits(0, 5); }
  unsigned rn() const { return bits(5, 5); }
  unsigned rm() const { return bits(16, 5); }
};

// Sets its `effects` and `spoils`.
void add_effects(Word word, Instruction& instruction);

}  // namespace gputrace::arch
