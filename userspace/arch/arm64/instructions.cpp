// An instruction is one word, and holds only a small constant. A far member's offset is built up
// over several, so the decoder follows what they leave in the registers. The encodings are those of
// the Arm Architecture Reference Manual; Capstone 4 lacks many that today's compilers write.

#include "arch/instructions.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "arch/arm64/word.h"

namespace gputrace::arch {
namespace {

using Kind = Instruction::Kind;

constexpr std::size_t kWordBytes = 4;

// What a register holds: `number`, added to something.
struct Value {
  enum class Base { unknown, nothing, code, stack };

  Base base = Base::unknown;
  std::uint64_t number = 0;
  int index_scale = 0;
  std::optional<MemoryAccess> member;    // that it was loaded from
  std::optional<std::uint64_t> pointer;  // the fixed address that it was loaded from

  bool is_constant() const { return base == Base::nothing; }
};
using Base = Value::Base;

Value sum(const Value& left, const Value& right, unsigned shift) {
  Value total{.base = left.is_constant() ? right.base : left.base,
              .number = left.number + (right.number << shift),
              .index_scale = std::max(left.index_scale, right.index_scale)};
  if (right.is_constant() || left.is_constant()) return total;
  if (shift > 4 || left.base == Base::code) return {};
  if (shift > 0) total.index_scale = 1 << shift;
  return total;
}

class Decoder {
 public:
  Instruction next(Word word, std::uint64_t address) {
    Instruction instruction{.address = address};
    if (word.is(0x1c000000, 0x14000000)) {
      branch_or_system(word, instruction);
    } else if (word.is(0x1c000000, 0x10000000)) {
      with_immediate(word, instruction);
    } else if (word.is(0x0e000000, 0x0a000000)) {
      with_registers(word, instruction);
    } else if (word.is(0x0a000000, 0x08000000)) {
      load_or_store(word, instruction);
    } else {
      registers_[word.rd()] = {};  // a few vector instructions write a general register
    }
    return instruction;
  }

  Value operand(unsigned number) const {
    return number == kStackOrZero ? Value{Base::nothing} : registers_[number];
  }

 private:
  Value base(unsigned number) const {
    return number == kStackOrZero ? Value{Base::stack} : registers_[number];
  }

  void set(Word word, Value value, Instruction& instruction) {
    if (value.is_constant() && !word.is_wide()) value.number &= UINT32_MAX;
    if (value.is_constant()) instruction.constant = static_cast<std::int64_t>(value.number);
    registers_[word.rd()] = value;
  }

  // Linux's arch/arm64/kernel/probes/decode-insn.c simulates branches and what is relative to the
  // program counter. It refuses a branch that authenticates, so that is no `ret` to us.
  void branch_or_system(Word word, Instruction& instruction) {
    const auto relative = [&](Kind kind, int lowest, int count) {
      instruction.kind = kind;
      instruction.target = instruction.address + word.signed_bits(lowest, count) * kWordBytes;
      instruction.is_emulated = true;
    };
    bool falls_through = true;
    if (word.is(0x7c000000, 0x14000000)) {  // b, bl
      relative(word.is_wide() ? Kind::call : Kind::jump, 0, 26);
      falls_through = word.is_wide();
    } else if (word.is(0x7e000000, 0x34000000) || word.is(0xff000000, 0x54000000)) {  // cbz, b.eq
      relative(Kind::jump, 5, 19);
    } else if (word.is(0x7e000000, 0x36000000)) {  // tbz
      relative(Kind::jump, 5, 14);
    } else if (word.is(0xfe000000, 0xd6000000)) {  // br, blr, ret
      instruction.is_emulated = word.is(0xff9ffc1f, 0xd61f0000);
      falls_through = word.bits(21, 2) == 1;
      const bool returns = word.bits(21, 2) == 2 && instruction.is_emulated;
      instruction.kind = returns ? Kind::ret : (falls_through ? Kind::call : Kind::jump);
      if (!returns) instruction.target_pointer = operand(word.rn()).pointer;
    } else if (word.is(0xffe0001f, 0xd4200000)) {
      instruction.kind = Kind::breakpoint;
    } else if (word.is(0xfffff01f, 0xd503201f)) {  // a hint, of which some sign the link register
      instruction.changes_only_flags = word.value == 0xd503201f || word.is(0xffffff3f, 0xd503241f);
    } else {
      registers_[word.rd()] = {};
    }
    instruction.falls_through = falls_through;
    if (instruction.kind == Kind::call || !falls_through) forget(falls_through);
  }

  // What follows a jump is reached from elsewhere, with only the constants that a loop keeps.
  void forget(bool after_call) {
    constexpr std::size_t kFirstCalleeSaved = 19;
    for (std::size_t number = 0; number < registers_.size(); ++number) {
      if (number < kFirstCalleeSaved || !(after_call || registers_[number].is_constant())) {
        registers_[number] = {};
      }
    }
  }

  void with_immediate(Word word, Instruction& instruction) {
    Value result;
    if (word.is(0x1f000000, 0x10000000)) {  // adr, adrp
      const std::uint64_t offset = word.signed_bits(5, 19) << 2 | word.bits(29, 2);
      result = {Base::code, word.is_wide() ? (instruction.address & ~0xfffULL) + (offset << 12)
                                           : instruction.address + offset};
      instruction.is_emulated = true;
    } else if (word.is(0x1f800000, 0x11000000)) {  // add, sub, cmp
      const std::uint64_t number = word.bits(10, 12) << 12 * word.bits(22, 1);
      result = sum(base(word.rn()), {Base::nothing, word.bits(30, 1) != 0 ? -number : number}, 0);
      if (word.bits(29, 1) != 0 && word.rd() == kStackOrZero) {
        instruction.kind = Kind::compare;
        instruction.changes_only_flags = true;
        return;
      }
    } else if (word.is(0x1f800000, 0x12800000)) {  // movn, movz, movk
      const unsigned shift = 16 * word.bits(21, 2);
      const std::uint64_t part = std::uint64_t{word.bits(5, 16)} << shift;
      const Value old = operand(word.rd());
      if (word.bits(29, 2) != 3) {
        result = {Base::nothing, word.bits(29, 2) == 0 ? ~part : part};
      } else if (old.is_constant()) {
        result = {Base::nothing, (old.number & ~(0xffffULL << shift)) | part};
      }
    }
    set(word, result, instruction);
  }

  void with_registers(Word word, Instruction& instruction) {
    const Value left = operand(word.rn());
    const Value right = operand(word.rm());
    if (word.is(0x7f20001f, 0x6b00001f) || word.is(0x7fe00c10, 0x7a400000)) {  // cmp, ccmp
      // As if the comparison itself read memory.
      const auto distance = [](const Value& of) { return of.member ? of.member->displacement : 0; };
      instruction.kind = Kind::compare;
      instruction.access = (distance(left) > distance(right) ? left : right).member;
      instruction.changes_only_flags = true;
      return;
    }
    if (word.is(0x3fe00000, 0x3a400000)) return;  // the other conditional comparisons
    Value result;
    if (word.is(0x7fe00000, 0x0b000000)) {  // add with a shift to the left
      result = sum(left, right, word.bits(10, 6));
    } else if (word.is(0x7fe00000, 0x0b200000)) {  // add with an extension
      result = sum(base(word.rn()), right, word.bits(10, 3));
    } else if (word.is(0x7fe0ffe0, 0x2a0003e0)) {  // mov
      result = right;
    } else if (word.is(0x7fe00000, 0x2a000000) && left.is_constant() && right.is_constant()) {
      result = {Base::nothing, left.number | right.number << word.bits(10, 6)};
    }
    set(word, result, instruction);
  }

  void load_or_store(Word word, Instruction& instruction) {
    const bool is_vector = word.bits(26, 1) != 0;
    const unsigned size = word.bits(30, 2);
    bool loads = word.bits(22, 2) != 0;
    std::optional<Value> place;
    if (word.is(0x3b000000, 0x39000000)) {
      place = sum(base(word.rn()), {Base::nothing, word.bits(10, 12)}, size);
    } else if (word.is(0x3b200c00, 0x38000000)) {
      place = sum(base(word.rn()), {Base::nothing, word.signed_bits(12, 9)}, 0);
    } else if (word.is(0x3b200c00, 0x38200800)) {
      place = sum(base(word.rn()), operand(word.rm()), size * word.bits(12, 1));
    } else if (word.is(0x3b200c00, 0x38200000)) {  // an atomic operation
      place = base(word.rn());
      loads = true;
    } else if (word.is(0x3f000000, 0x08000000)) {  // exclusive, or ordered
      place = base(word.rn());
      loads = word.bits(22, 1) != 0;
      if (!loads) registers_[word.rm()] = {};
    } else if (word.is(0x3b000000, 0x18000000)) {  // a literal
      instruction.is_emulated = !is_vector && size != 3;
      loads = true;
    } else if (word.is(0x3a000000, 0x28000000)) {  // a pair
      // An epilogue's restores do not reach the code that lies after it.
      loads = word.bits(22, 1) != 0 && word.rn() != kStackOrZero;
      if (loads && !is_vector) registers_[word.bits(10, 5)] = {};
      if (word.bits(23, 1) != 0) registers_[word.rn()] = {};
    } else {
      registers_[word.rn()] = {};  // these step their base
    }
    if (is_vector) return;
    Value loaded;
    if (place && place->base == Base::unknown) {
      loaded.member = instruction.access = {static_cast<std::int64_t>(place->number), 1 << size,
                                            place->index_scale};
    }
    if (place && place->base == Base::code) loaded.pointer = place->number;
    if (loads) registers_[word.rd()] = loaded;
  }

  std::array<Value, 32> registers_;
};

Word word_at(Code code, std::size_t offset) {
  Word word{};
  if (offset + kWordBytes <= code.size()) std::memcpy(&word.value, &code[offset], kWordBytes);
  return word;
}

}  // namespace

bool decode(Code code, std::uint64_t address,
            const std::function<void(const Instruction&)>& visit) {
  if (address % kWordBytes != 0) return false;
  Decoder decoder;
  for (std::size_t at = 0; at + kWordBytes <= code.size(); at += kWordBytes) {
    const Word word = word_at(code, at);
    if (word.is(0x1a000000, 0)) return false;  // reserved, or unallocated
    Instruction instruction = decoder.next(word, address + at);
    add_effects(word, instruction);
    visit(instruction);
  }
  return code.size() % kWordBytes == 0;
}

std::optional<std::uint64_t> linkage_pointer(Code entry, std::uint64_t address) {
  std::optional<Instruction> first_jump;
  decode(entry, address, [&](const Instruction& instruction) {
    if (instruction.kind == Kind::jump && !first_jump) first_jump = instruction;
  });
  return first_jump ? first_jump->target_pointer : std::nullopt;
}

// An exclusive load that `add #1` follows, or `ldadd` of 1.
std::vector<std::uint64_t> atomically_counted_arrays(Code code, std::size_t most) {
  std::vector<std::uint64_t> offsets;
  Decoder decoder;
  for (std::size_t at = 0; at + kWordBytes <= code.size() && offsets.size() < most;
       at += kWordBytes) {
    const Word word = word_at(code, at);
    const Value addend = decoder.operand(word.rm());
    const bool adds_one =
        (word.is(0xffff7c00, 0xc85f7c00) &&
         word_at(code, at + kWordBytes).is(0xffffffe0, 0x91000400 | word.rd() << 5)) ||
        (word.is(0xff20fc00, 0xf8200000) && addend.is_constant() && addend.number == 1);
    const auto access = decoder.next(word, at).access;
    if (adds_one && access && access->index_scale == 8) offsets.push_back(access->displacement);
  }
  return offsets;
}

}  // namespace gputrace::arch
