#include <algorithm>
#include <set>
#include <vector>

#include "arch/instructions.h"
#include "nccl/layout.h"

namespace gputrace::nccl {
namespace {

constexpr std::uint64_t kLongestFunction = 16 << 10;
constexpr std::size_t kMostCallees = 64;

using arch::Instruction;
using Visit = std::function<void(const Instruction&)>;
using Offsets = std::set<std::uint32_t>;

void decode_function(const binary::ElfFile& elf, std::string_view name, const Visit& visit) {
  if (const auto symbol = elf.find_symbol(name)) {
    arch::decode(elf.bytes_at(symbol->address, std::min(symbol->size, kLongestFunction)),
                 symbol->address, visit);
  }
}

// The displacement of a memory operand of `size` bytes that could be deep inside a communicator.
std::optional<std::uint32_t> member_access(const Instruction& instruction, int size,
                                           int scale = 0) {
  const auto& access = instruction.access;
  if (!access || access->bytes != size || access->index_scale != scale ||
      access->displacement < 0x100 || access->displacement >= kFarthestMember) {
    return std::nullopt;
  }
  return access->displacement;
}

Offsets int_accesses(const binary::ElfFile& elf, std::string_view function) {
  Offsets offsets;
  decode_function(elf, function, [&](const Instruction& instruction) {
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
  const auto find_comparison = [&](const Instruction& instruction) {
    if (instruction.constant == static_cast<std::int64_t>(kMagicWord)) {
      window = 8;
    } else if (window-- > 0 && instruction.kind == Instruction::Kind::compare) {
      const auto offset = member_access(instruction, 8);
      if (offset > rank) ends.insert(*offset);
    }
  };
  decode_function(elf, "ncclCommCount", [&](const Instruction& instruction) {
    find_comparison(instruction);
    if (instruction.kind == Instruction::Kind::call && instruction.target &&
        callees.size() < kMostCallees) {
      callees.insert(*instruction.target);
    }
  });
  for (const std::uint64_t callee : callees) {
    window = 0;
    arch::decode(elf.bytes_at(callee, 96), callee, find_comparison);
  }
  return only(ends);
}

// The one function that indexes seqNumber is named only in .symtab.
Offsets sequence_by_symbol(const binary::ElfFile& elf) {
  Offsets offsets;
  decode_function(elf, "_Z27ncclProfilerStartTaskEventsP14ncclKernelPlan",
                  [&](const Instruction& in) {
                    if (const auto offset = member_access(in, 8, 8)) offsets.insert(*offset);
                  });
  return offsets;
}

// From 2.27 seqNumber is the only array in a communicator to which NCCL adds 1 atomically.
Offsets sequence_by_pattern(const binary::ElfFile& elf) {
  Offsets offsets;
  const binary::Section* text = elf.section(".text");
  if (text == nullptr) return offsets;
  const auto code = text->data.first(std::min<std::size_t>(text->data.size(), 16 << 20));
  for (const std::uint64_t offset : arch::atomically_counted_arrays(code, 4096)) {
    if (offset < kFarthestMember) offsets.insert(offset);
  }
  return offsets;
}

StructMember decode_sequence(const binary::ElfFile& elf, const Layout& layout) {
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
  decode_function(elf, "ncclGetVersion", [&](const Instruction& instruction) {
    if (instruction.constant >= release(9) && instruction.constant < 100'000 && version == 0) {
      version = static_cast<int>(*instruction.constant);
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
