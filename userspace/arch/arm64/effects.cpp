// What an instruction does with pointers and their indexes.

#include <utility>

#include "arch/arm64/word.h"

namespace gputrace::arch {
namespace {

constexpr std::uint32_t kSpoiltByCalls = ((1U << 19) - 1) | 1U << 30;

Register or_stack(unsigned number) {
  return static_cast<Register>(number);
}

Register or_zero(unsigned number) {
  return number == kStackOrZero ? kNoRegister : static_cast<Register>(number);
}

std::optional<Effect> with_immediate(Word word) {
  const Register rd = or_zero(word.rd());
  if (word.is(0x9f800000, 0x91000000)) {  // add, sub
    const std::int64_t number = std::int64_t{word.bits(10, 12)} << 12 * word.bits(22, 1);
    return Effect{.value = word.bits(29, 1) != 0 ? rd : or_stack(word.rd()),
                  .base = or_stack(word.rn()),
                  .number = word.bits(30, 1) != 0 ? -number : number};
  }
  if (word.is(0x5f800000, 0x52800000)) {  // movz, and movk, which fills in what movz left 0
    const std::uint64_t part = std::uint64_t{word.bits(5, 16)} << 16 * word.bits(21, 2);
    return Effect{.value = rd,
                  .base = word.bits(29, 1) != 0 ? rd : kNoRegister,
                  .number = static_cast<std::int64_t>(part)};
  }
  const unsigned shift = 64 - word.bits(16, 6);
  if (word.is(0xbfc00000, 0x93400000) && word.bits(10, 6) < word.bits(16, 6) && shift < 31) {
    return Effect{.value = rd, .index = or_zero(word.rn()), .scale = 1 << shift};  // lsl, sbfiz
  }
  return std::nullopt;
}

std::optional<Effect> with_registers(Word word) {
  Effect sum{.value = or_zero(word.rd()), .base = or_zero(word.rn()), .index = or_zero(word.rm())};
  const int sign = word.bits(30, 1) != 0 ? -1 : 1;
  if (word.is(0xbfe00000, 0x8b000000) && word.bits(10, 6) < 31) {  // add, sub, shifted left
    sum.scale = sign * (1 << word.bits(10, 6));
  } else if (word.is(0xbfe00000, 0x8b200000)) {  // add, sub, extended
    sum.value = or_stack(word.rd());
    sum.base = or_stack(word.rn());
    sum.scale = sign * (1 << word.bits(10, 3));
  } else if (word.is(0xffe08000, 0x9b000000) || word.is(0xff608000, 0x9b200000)) {  // madd, smaddl
    sum.multiplier = sum.base;
    sum.base = or_zero(word.bits(10, 5));
  } else if (!word.is(0xffe0ffe0, 0xaa0003e0)) {  // mov
    return std::nullopt;
  }
  return sum;
}

void load_or_store(Word word, Instruction& instruction) {
  const bool is_vector = word.bits(26, 1) != 0;
  const bool is_pair = word.is(0x3a000000, 0x28000000);
  const bool is_single = word.is(0x3a000000, 0x38000000);
  const bool is_ordered = word.is(0x3f000000, 0x08000000);
  const bool is_atomic = word.is(0x3b200c00, 0x38200000);
  const bool loads = word.bits(22, is_single && !is_vector ? 2 : 1) != 0 || is_atomic;
  unsigned size = word.bits(30, 2);
  if (is_pair) size = 2 + (is_vector ? size : size / 2);
  if (is_single && is_vector && word.bits(23, 1) != 0) size = 4;
  Effect access{.kind = loads ? Effect::Kind::load : Effect::Kind::store,
                .value = is_vector ? kNoRegister : or_zero(word.rd()),
                .base = or_stack(word.rn()),
                .bytes = 1 << size};
  unsigned stepping = 0;  // 1: it adds its offset to the base afterwards; 3: before
  if (is_pair) {
    access.number = static_cast<std::int64_t>(word.signed_bits(15, 7) << size);
    stepping = word.bits(23, 2);
  } else if (word.is(0x3b000000, 0x39000000)) {
    access.number = std::int64_t{word.bits(10, 12)} << size;
  } else if (word.is(0x3b200000, 0x38000000)) {
    access.number = static_cast<std::int64_t>(word.signed_bits(12, 9));
    stepping = word.bits(10, 2);
  } else if (word.is(0x3b200c00, 0x38200800)) {
    access.index = or_zero(word.rm());
    access.scale = 1 << size * word.bits(12, 1);
  } else if (!is_ordered && !is_atomic) {
    instruction.spoils = is_vector ? 0 : 1U << word.rd();
    return;
  }
  if (is_ordered && !loads && word.rm() != kStackOrZero) instruction.spoils = 1U << word.rm();
  if (stepping % 2 == 1) {
    instruction.effects.push_back(
        {.value = access.base, .base = access.base, .number = access.number});
    access.number = stepping == 1 ? -access.number : 0;
  }
  Effect second = access;
  second.number += access.bytes;
  if (!is_vector) second.value = or_zero(word.bits(10, 5));
  // The load that replaces the base must come last.
  if (is_pair && access.value == access.base) std::swap(access, second);
  instruction.effects.push_back(access);
  if (is_pair) instruction.effects.push_back(second);
}

}  // namespace

void add_effects(Word word, Instruction& instruction) {
  if (instruction.kind == Instruction::Kind::call) instruction.spoils = kSpoiltByCalls;
  if (instruction.kind != Instruction::Kind::other || instruction.changes_only_flags) return;
  if (word.is(0x3fe00000, 0x3a400000)) return;  // a conditional comparison
  if (word.is(0x0a000000, 0x08000000)) return load_or_store(word, instruction);
  const auto effect = word.is(0x1c000000, 0x10000000) ? with_immediate(word) : with_registers(word);
  // Of the vector instructions, only conversions and moves of an element write a general register.
  const bool is_vector = word.is(0x0e000000, 0x0e000000) && !word.is(0x5f20fc00, 0x1e200000) &&
                         !word.is(0xbfe0ec00, 0x0e002c00);
  if (effect) {
    instruction.effects.push_back(*effect);
  } else if (!is_vector && word.rd() != kStackOrZero) {
    instruction.spoils = 1U << word.rd();
  }
}

}  // namespace gputrace::arch
