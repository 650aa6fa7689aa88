#include <algorithm>
#include <cstring>
#include <set>
#include <vector>

#include "binary/decoder.h"
#include "nccl/layout.h"

namespace gputrace::nccl {
namespace {

constexpr std::uint64_t kLongestFunction = 16 << 10;
constexpr std::int64_t kFarthestMember = 64 << 20;
constexpr std::size_t kMostCallees = 64;

using Visit = std::function<void(const cs_insn&)>;
using Offsets = std::set<std::uint32_t>;

void decode_function(const binary::ElfFile& elf, std::string_view name, const Visit& visit) {
  if (const auto symbol = elf.find_symbol(name)) {
    binary::decode(elf.bytes_at(symbol->address, std::min(symbol->size, kLongestFunction)),
                   symbol->address, visit);
  }
}

// The displacement of a memory operand of `size` bytes that could be deep inside a communicator.
std::optional<std::uint32_t> member_access(const cs_insn& instruction, int size, int scale = 0) {
  const cs_x86& x86 = instruction.detail->x86;
  if (instruction.id == X86_INS_LEA || instruction.id == X86_INS_NOP) return std::nullopt;
  for (const cs_x86_op& operand : std::span(x86.operands, x86.op_count)) {
    if (operand.type != X86_OP_MEM || operand.size != size) continue;
    const x86_op_mem& place = operand.mem;
    if (place.base == X86_REG_RIP || place.base == X86_REG_RSP) continue;
    if ((place.index == X86_REG_INVALID ? 0 : place.scale) != scale) continue;
    if (place.disp >= 0x100 && place.disp < kFarthestMember) return place.disp;
  }
  return std::nullopt;
}

Offsets int_accesses(const binary::ElfFile& elf, std::string_view function) {
  Offsets offsets;
  decode_function(elf, function, [&](const cs_insn& instruction) {
    if (const auto offset = member_access(instruction, 4)) offsets.insert(*offset);
  });
  return offsets;
}

std::optional<std::uint32_t> only(const Offsets& offsets) {
  return offsets.size() == 1 ? std::optional(*offsets.begin()) : std::nullopt;
}

// Rank, size and device are consecutive ints in every version, and each has an accessor.
std::optional<std::uint32_t> decode_rank(const binary::ElfFile& elf) {
  const Offsets sizes = int_accesses(elf, "ncclCommCount");
  const Offsets devices = int_accesses(elf, "ncclCommCuDevice");
  Offsets ranks = int_accesses(elf, "ncclCommUserRank");
  std::erase_if(ranks,
                [&](auto at) { return !sizes.contains(at + 4) || !devices.contains(at + 8); });
  return only(ranks);
}

// An accessor, or a function that it calls, loads the magic word and compares both ends with it.
std::optional<std::uint32_t> decode_end_magic(const binary::ElfFile& elf, std::uint32_t rank) {
  Offsets ends;
  std::set<std::uint64_t> callees;
  int window = 0;
  const auto find_comparison = [&](const cs_insn& instruction) {
    const cs_x86_op& source = instruction.detail->x86.operands[1];
    if (instruction.id == X86_INS_MOVABS && source.type == X86_OP_IMM &&
        static_cast<std::uint64_t>(source.imm) == kMagicWord) {
      window = 8;
    } else if (window-- > 0 && instruction.id == X86_INS_CMP) {
      const auto offset = member_access(instruction, 8);
      if (offset > rank) ends.insert(*offset);
    }
  };
  decode_function(elf, "ncclCommCount", [&](const cs_insn& instruction) {
    find_comparison(instruction);
    const cs_x86_op& target = instruction.detail->x86.operands[0];
    if (instruction.id == X86_INS_CALL && target.type == X86_OP_IMM &&
        callees.size() < kMostCallees) {
      callees.insert(target.imm);
    }
  });
  for (const std::uint64_t callee : callees) {
    window = 0;
    binary::decode(elf.bytes_at(callee, 96), callee, find_comparison);
  }
  return only(ends);
}

// The one function that indexes seqNumber is named only in .symtab.
Offsets sequence_by_symbol(const binary::ElfFile& elf) {
  Offsets offsets;
  decode_function(elf, "_Z27ncclProfilerStartTaskEventsP14ncclKernelPlan", [&](const cs_insn& in) {
    if (const auto offset = member_access(in, 8, 8)) offsets.insert(*offset);
  });
  return offsets;
}

// From 2.27 seqNumber is the only array in a communicator to which NCCL adds 1 atomically. GCC
// writes `add $offset/8, %rax` and `lock addq $1, (%reg,%rax,8)`.
Offsets sequence_by_pattern(const binary::ElfFile& elf) {
  Offsets offsets;
  const binary::Section* text = elf.section(".text");
  if (text == nullptr) return offsets;
  const std::string_view code(reinterpret_cast<const char*>(text->data.data()),
                              std::min<std::size_t>(text->data.size(), 16 << 20));
  constexpr std::string_view kLockAdd = "\xf0\x48\x83\x04";
  for (std::size_t at = 6; (at = code.find(kLockAdd, at)) < code.size(); ++at) {
    if (at + 6 > code.size() || code.substr(at - 6, 2) != "\x48\x05") continue;
    if ((code[at + 4] & 0xf8) != 0xc0 || code[at + 5] != 1) continue;
    std::uint32_t words = 0;
    std::memcpy(&words, &code[at - 4], sizeof(words));
    if (words < kFarthestMember / 8 && offsets.size() < 64) offsets.insert(words * 8);
  }
  return offsets;
}

Member decode_sequence(const binary::ElfFile& elf, const Layout& layout) {
  for (const auto source : {sequence_by_symbol, sequence_by_pattern}) {
    Offsets offsets = source(elf);
    std::erase_if(offsets,
                  [&](auto at) { return at < layout.rank.offset || at > layout.end_magic.offset; });
    if (const auto offset = only(offsets)) return {*offset, 8, 5};
  }
  return {};
}

// What each version has beside the rank.
void add_neighbours(Layout& layout, int version) {
  const std::uint32_t rank = layout.rank.offset;
  if (version >= release(18)) {
    layout.hash = {rank - 8, 8};
  } else if (version >= release(16)) {
    layout.magic = {rank - 8, 8};
  }
  if (version >= release(19) && version < release(33)) {
    layout.nvml_device = {rank + 12, 4};
    layout.bus_id = {rank + 32, 8};
  }
}

}  // namespace

int version_from_code(const binary::ElfFile& elf) {
  int version = 0;
  decode_function(elf, "ncclGetVersion", [&](const cs_insn& instruction) {
    const cs_x86_op& source = instruction.detail->x86.operands[1];
    if (instruction.id == X86_INS_MOV && source.type == X86_OP_IMM && source.imm >= release(9) &&
        source.imm < 100'000 && version == 0) {
      version = static_cast<int>(source.imm);
    }
  });
  return version;
}

Layout layout_from_code(const binary::ElfFile& elf, int version) {
  Layout layout;
  const auto rank = decode_rank(elf);
  if (!rank) return layout;
  layout.rank = {*rank, 4};
  layout.size = {*rank + 4, 4};
  layout.cuda_device = {*rank + 8, 4};
  add_neighbours(layout, version);
  if (version >= release(21)) layout.start_magic = {0, 8};
  if (const auto end = decode_end_magic(elf, *rank)) {
    layout.end_magic = {*end, 8};
    if (version >= release(26)) layout.sequence = decode_sequence(elf, layout);
  }
  return layout;
}

}  // namespace gputrace::nccl
