#include "arch/instructions.h"

#include <capstone/capstone.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <mutex>
#include <string_view>
#include <utility>

namespace gputrace::arch {
namespace {

using Kind = Instruction::Kind;

Kind classify(const cs_insn& raw) {
  const cs_detail& detail = *raw.detail;
  if (std::count(detail.groups, detail.groups + detail.groups_count, CS_GRP_JUMP) > 0) {
    return Kind::jump;
  }
  switch (raw.id) {
    case X86_INS_CALL:
      return Kind::call;
    case X86_INS_RET:
      return Kind::ret;
    case X86_INS_CMP:
      return Kind::compare;
    case X86_INS_INT3:
      return Kind::breakpoint;
    default:
      return Kind::other;
  }
}

std::optional<MemoryAccess> access_of(const cs_insn& raw) {
  if (raw.id == X86_INS_LEA || raw.id == X86_INS_NOP) return std::nullopt;
  const cs_x86& x86 = raw.detail->x86;
  for (const cs_x86_op& operand : std::span(x86.operands, x86.op_count)) {
    if (operand.type != X86_OP_MEM) continue;
    const x86_op_mem& place = operand.mem;
    if (place.base == X86_REG_RIP || place.base == X86_REG_RSP) continue;
    return MemoryAccess{place.disp, operand.size, place.index == X86_REG_INVALID ? 0 : place.scale};
  }
  return std::nullopt;
}

// Each register at its four widths. Those that a call may change come first, led by the arguments.
constexpr auto kRegisters = std::to_array<std::array<x86_reg, 4>>({
    {X86_REG_RDI, X86_REG_EDI, X86_REG_DI, X86_REG_DIL},
    {X86_REG_RSI, X86_REG_ESI, X86_REG_SI, X86_REG_SIL},
    {X86_REG_RDX, X86_REG_EDX, X86_REG_DX, X86_REG_DL},
    {X86_REG_RCX, X86_REG_ECX, X86_REG_CX, X86_REG_CL},
    {X86_REG_R8, X86_REG_R8D, X86_REG_R8W, X86_REG_R8B},
    {X86_REG_R9, X86_REG_R9D, X86_REG_R9W, X86_REG_R9B},
    {X86_REG_RAX, X86_REG_EAX, X86_REG_AX, X86_REG_AL},
    {X86_REG_R10, X86_REG_R10D, X86_REG_R10W, X86_REG_R10B},
    {X86_REG_R11, X86_REG_R11D, X86_REG_R11W, X86_REG_R11B},
    {X86_REG_RBX, X86_REG_EBX, X86_REG_BX, X86_REG_BL},
    {X86_REG_RBP, X86_REG_EBP, X86_REG_BP, X86_REG_BPL},
    {X86_REG_R12, X86_REG_R12D, X86_REG_R12W, X86_REG_R12B},
    {X86_REG_R13, X86_REG_R13D, X86_REG_R13W, X86_REG_R13B},
    {X86_REG_R14, X86_REG_R14D, X86_REG_R14W, X86_REG_R14B},
    {X86_REG_R15, X86_REG_R15D, X86_REG_R15W, X86_REG_R15B},
});
constexpr std::uint32_t kSpoiltByCalls = (1U << 9) - 1;
// Stands for the instruction pointer and the vector registers. Nothing is known of what it holds.
constexpr Register kOtherRegister = 16;

Register number_of(unsigned name) {
  if (name == X86_REG_INVALID) return kNoRegister;
  if (name == X86_REG_RSP) return kStackRegister;
  for (std::size_t number = 0; number < kRegisters.size(); ++number) {
    if (std::ranges::count(kRegisters[number], name) > 0) return static_cast<Register>(number);
  }
  return kOtherRegister;
}

Effect effect_at(Effect::Kind kind, Register value, const cs_x86_op& operand) {
  const x86_op_mem& at = operand.mem;
  return {kind, value, number_of(at.base), number_of(at.index), at.scale, at.disp, operand.size};
}

// What an instruction puts in the register that is its first operand, if we follow that.
std::optional<Effect> result_of(const cs_insn& raw) {
  const cs_x86& x86 = raw.detail->x86;
  const cs_x86_op& to = x86.operands[0];
  const cs_x86_op& from = x86.operands[1];
  if (x86.op_count < 2 || to.type != X86_OP_REG || to.size != 8) return std::nullopt;
  const Register own = number_of(to.reg);
  const bool adds = raw.id == X86_INS_ADD || raw.id == X86_INS_SUB;
  const int sign = raw.id == X86_INS_SUB ? -1 : 1;
  if (from.type == X86_OP_MEM && (raw.id == X86_INS_MOV || raw.id == X86_INS_LEA)) {
    return effect_at(raw.id == X86_INS_MOV ? Effect::Kind::load : Effect::Kind::set, own, from);
  }
  if (from.type == X86_OP_IMM) {
    if (adds) return Effect{.value = own, .base = own, .number = sign * from.imm};
    if (raw.id != X86_INS_SHL || from.imm > 30) return std::nullopt;
    return Effect{.value = own, .index = own, .scale = 1 << from.imm};
  }
  if (from.type != X86_OP_REG) return std::nullopt;
  const Register other = number_of(from.reg);
  if (adds) return Effect{.value = own, .base = own, .index = other, .scale = sign};
  if (raw.id == X86_INS_MOV) return Effect{.value = own, .base = other};
  if (raw.id != X86_INS_IMUL || x86.op_count != 3) return std::nullopt;
  return Effect{.value = own, .index = other, .scale = static_cast<int>(x86.operands[2].imm)};
}

void add_effects(csh capstone, const cs_insn& raw, Instruction& instruction) {
  instruction.falls_through = raw.id != X86_INS_JMP && raw.id != X86_INS_RET;
  if (const auto result = result_of(raw)) return instruction.effects.push_back(*result);
  if (raw.id == X86_INS_PUSH || raw.id == X86_INS_POP) {
    instruction.effects.push_back({.value = kStackRegister,
                                   .base = kStackRegister,
                                   .number = raw.id == X86_INS_POP ? 8 : -8});
  }
  const cs_x86& x86 = raw.detail->x86;
  for (std::size_t at = 0; at < x86.op_count && raw.id != X86_INS_LEA; ++at) {
    if (x86.operands[at].type != X86_OP_MEM || raw.id == X86_INS_NOP) continue;
    // Capstone 4 takes several vector stores for loads.
    const bool stores = at == 0 && x86.op_count == 2 && !instruction.changes_only_flags;
    const bool copies = stores && raw.id == X86_INS_MOV && x86.operands[1].type == X86_OP_REG;
    instruction.effects.push_back(effect_at(stores ? Effect::Kind::store : Effect::Kind::load,
                                            copies ? number_of(x86.operands[1].reg) : kNoRegister,
                                            x86.operands[at]));
  }
  cs_regs read;
  cs_regs written;
  std::uint8_t reads = 0;
  std::uint8_t writes = 0;
  cs_regs_access(capstone, &raw, read, &reads, written, &writes);
  for (const unsigned name : std::span(written, instruction.changes_only_flags ? 0 : writes)) {
    if (name != X86_REG_RSP) instruction.spoils |= 1U << number_of(name);
  }
  if (instruction.kind == Kind::call) instruction.spoils |= kSpoiltByCalls;
}

Instruction describe(csh capstone, const cs_insn& raw) {
  const cs_x86_op& first = raw.detail->x86.operands[0];
  const cs_x86_op& second = raw.detail->x86.operands[1];
  Instruction instruction{.address = raw.address, .kind = classify(raw), .access = access_of(raw)};
  if (instruction.kind == Kind::jump || instruction.kind == Kind::call) {
    if (first.type == X86_OP_IMM) instruction.target = first.imm;
    if (first.type == X86_OP_MEM && first.mem.base == X86_REG_RIP) {
      instruction.target_pointer = raw.address + raw.size + first.mem.disp;
    }
  }
  if ((raw.id == X86_INS_MOV || raw.id == X86_INS_MOVABS) && second.type == X86_OP_IMM) {
    instruction.constant = second.imm;
  }
  instruction.changes_only_flags = raw.id == X86_INS_ENDBR64 || raw.id == X86_INS_NOP ||
                                   raw.id == X86_INS_CMP || raw.id == X86_INS_TEST;
  // As in Linux's arch/x86/kernel/uprobes.c: a push of a register, or a relative branch.
  instruction.is_emulated =
      instruction.target || (raw.id == X86_INS_PUSH && first.type == X86_OP_REG);
  add_effects(capstone, raw, instruction);
  return instruction;
}

}  // namespace

bool decode(Code code, std::uint64_t address,
            const std::function<void(const Instruction&)>& visit) {
  // Capstone 4 fills global tables on first use without a lock. Recursive, as `visit` may decode.
  static std::recursive_mutex mutex;
  const std::lock_guard lock(mutex);
  static const csh capstone = [] {
    csh handle = 0;
    if (cs_open(CS_ARCH_X86, CS_MODE_64, &handle) == CS_ERR_OK) {
      cs_option(handle, CS_OPT_DETAIL, CS_OPT_ON);
    }
    return handle;
  }();
  if (capstone == 0) return false;
  cs_detail detail{};
  cs_insn raw{.detail = &detail};
  const std::uint8_t* next = code.data();
  std::size_t left = code.size();
  while (left > 0 && cs_disasm_iter(capstone, &next, &left, &address, &raw))
    visit(describe(capstone, raw));
  return left == 0;
}

std::optional<std::uint64_t> linkage_pointer(Code entry, std::uint64_t address) {
  std::optional<std::uint64_t> pointer;
  bool jumped = false;
  decode(entry, address, [&](const Instruction& instruction) {
    if (instruction.kind == Kind::jump && !std::exchange(jumped, true)) {
      pointer = instruction.target_pointer;
    }
  });
  return pointer;
}

// `add $offset/8, %rax`, then `lock addq $1, (%reg,%rax,8)`.
std::vector<std::uint64_t> atomically_counted_arrays(Code code, std::size_t most) {
  const std::string_view text(reinterpret_cast<const char*>(code.data()), code.size());
  constexpr std::string_view kLockAdd = "\xf0\x48\x83\x04";
  std::vector<std::uint64_t> offsets;
  for (std::size_t at = 6; offsets.size() < most && (at = text.find(kLockAdd, at)) < text.size();
       ++at) {
    if (at + 6 > text.size() || text.substr(at - 6, 2) != "\x48\x05") continue;
    if ((text[at + 4] & 0xf8) != 0xc0 || text[at + 5] != 1) continue;
    std::uint32_t words = 0;
    std::memcpy(&words, &text[at - 4], sizeof(words));
    offsets.push_back(std::uint64_t{words} * 8);
  }
  return offsets;
}

}  // namespace gputrace::arch
