#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

namespace gputrace::arch {

using Code = std::span<const std::uint8_t>;

// A load or a store through a register other than the stack or the instruction pointer.
struct MemoryAccess {
  std::int64_t displacement = 0;
  int bytes = 0;
  int index_scale = 0;  // 0 without an index
};

// A general register, by a number of our own.
using Register = std::uint8_t;
inline constexpr Register kArgumentRegisters = 6;  // they come first, in order
inline constexpr Register kStackRegister = 31;
inline constexpr Register kNoRegister = 32;  // reads as 0

// One step of an instruction, as far as it moves pointers about. Its operand is
// `base + index * scale + number`: a value for `set`, and an address for the others.
struct Effect {
  enum class Kind { set, load, store };

  Kind kind = Kind::set;
  Register value = kNoRegister;  // that is set, loaded or stored
  Register base = kNoRegister;
  Register index = kNoRegister;
  int scale = 1;
  std::int64_t number = 0;
  int bytes = 8;
  Register multiplier = kNoRegister;  // if it holds a constant, that multiplies `index` too
};

// As much of an instruction as finding probe sites and the offsets of members needs.
struct Instruction {
  enum class Kind { other, jump, call, ret, compare, breakpoint };

  std::uint64_t address = 0;
  Kind kind = Kind::other;
  // Where a jump or a call goes; or the address of the pointer that says so, if that is fixed.
  std::optional<std::uint64_t> target;
  std::optional<std::uint64_t> target_pointer;
  std::optional<std::int64_t> constant;  // that it puts in a register or in memory
  std::optional<MemoryAccess> access;
  bool changes_only_flags = false;
  bool is_emulated = false;  // under a uprobe; the kernel single-steps the others
  bool falls_through = true;
  std::vector<Effect> effects;
  std::uint32_t spoils = 0;  // a bit for each register that it changes in some other way
};

// Decodes `code`, which lies at `address`, from its first byte, and shows each instruction to
// `visit`. Returns whether every byte was part of a known instruction.
bool decode(Code code, std::uint64_t address, const std::function<void(const Instruction&)>& visit);

// The address of the pointer through which an entry of the procedure linkage table jumps.
inline constexpr std::uint64_t kLinkageEntryBytes = 16;
std::optional<std::uint64_t> linkage_pointer(Code entry, std::uint64_t address);

// The offsets in their structs of the arrays of 64-bit words to an element of which `code` adds 1
// atomically. It goes by what GCC writes, and gives the first `most`.
std::vector<std::uint64_t> atomically_counted_arrays(Code code, std::size_t most);

}  // namespace gputrace::arch
