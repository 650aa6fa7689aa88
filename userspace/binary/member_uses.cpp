#include "binary/member_uses.h"

#include <algorithm>
#include <array>
#include <deque>
#include <utility>

namespace gputrace::binary {
namespace {

using arch::Effect;
using arch::Instruction;

constexpr int kDeepestPointer = 8;
constexpr std::size_t kMostSpilled = 128;

// What a register holds: `origin * factor + number`.
struct Value {
  enum class Origin { unknown, nothing, stack, object };

  Origin origin = Origin::unknown;
  std::uint64_t made_at = 0;  // tells one origin from another; 0 for a mixture
  std::uint64_t factor = 1;
  std::uint64_t number = 0;
  MemberUses* object = nullptr;
  int depth = 0;  // pointers followed from an argument

  bool is_pointer() const { return origin == Origin::stack || origin == Origin::object; }
};
using Origin = Value::Origin;

// A word that is multiplied was no pointer after all.
Value times(const Value& value, std::uint64_t scale) {
  if (scale == 1) return value;
  return {value.is_pointer() ? Origin::unknown : value.origin, value.made_at, value.factor * scale,
          value.number * scale};
}

// What we do not know is taken for an index into what we do.
Value plus(Value left, Value right) {
  if (left.made_at == right.made_at && left.made_at != 0) {
    return {Origin::unknown, left.made_at, left.factor + right.factor, left.number + right.number};
  }
  if (right.is_pointer() || left.origin == Origin::nothing) std::swap(left, right);
  if (right.origin != Origin::nothing) {
    if (left.origin != Origin::object || right.is_pointer()) return {};
    if (right.factor != 1) left.object->strides.insert(static_cast<std::int64_t>(right.factor));
  }
  left.number += right.number;
  return left;
}

class Machine {
 public:
  explicit Machine(std::vector<MemberUses>& arguments) {
    for (std::size_t index = 0; index < arguments.size(); ++index) {
      registers_[index] = {
          .origin = Origin::object, .made_at = index + 1, .object = &arguments[index]};
    }
    registers_[arch::kStackRegister] = {Origin::stack};
    registers_[arch::kNoRegister] = {Origin::nothing};
  }

  void run(const Instruction& instruction) {
    if (instruction.kind == Instruction::Kind::call) note_passed_addresses();
    // No two values that one instruction makes are the same.
    std::uint64_t stamp = instruction.address << 8;
    for (const Effect& effect : instruction.effects) {
      Value value = plus(registers_[effect.base], index_of(effect));
      value.number += effect.number;
      if (effect.kind == Effect::Kind::store) {
        store(value, effect);
        continue;
      }
      if (effect.kind == Effect::Kind::load) value = load(value, effect);
      if (value.made_at == 0 && value.origin != Origin::nothing) value.made_at = ++stamp;
      if (effect.value != arch::kNoRegister) registers_[effect.value] = value;
    }
    for (arch::Register number = 0; number < arch::kNoRegister; ++number) {
      if ((instruction.spoils >> number & 1) != 0) registers_[number] = {.made_at = ++stamp};
    }
  }

 private:
  Value index_of(const Effect& effect) const {
    Value index = times(registers_[effect.index], effect.scale);
    if (effect.multiplier == arch::kNoRegister) return index;
    Value multiplier = registers_[effect.multiplier];
    if (index.origin == Origin::nothing) std::swap(index, multiplier);
    return multiplier.origin == Origin::nothing ? times(index, multiplier.number) : Value();
  }

  void note_passed_addresses() {
    for (const Value& value : std::span(registers_).first(arch::kArgumentRegisters)) {
      if (value.object == nullptr || value.number == 0) continue;
      value.object->uses.push_back({static_cast<std::int64_t>(value.number)});
    }
  }

  Value load(const Value& place, const Effect& effect) {
    const auto offset = static_cast<std::int64_t>(place.number);
    if (place.origin == Origin::stack && effect.bytes == 8 && spilled_.contains(offset)) {
      return spilled_.at(offset);
    }
    if (place.origin != Origin::object) return {};
    place.object->uses.push_back({offset, effect.bytes});
    if (effect.bytes != 8 || place.depth == kDeepestPointer) return {};
    return {.origin = Origin::object,
            .object = &place.object->behind[offset],
            .depth = place.depth + 1};
  }

  void store(const Value& place, const Effect& effect) {
    const auto offset = static_cast<std::int64_t>(place.number);
    const Value& value = registers_[effect.value];
    const bool is_pointer = effect.bytes == 8 && value.is_pointer();
    if (place.origin == Origin::stack) {
      spilled_.erase(offset);
      if (is_pointer && spilled_.size() < kMostSpilled) spilled_[offset] = value;
    }
    if (place.origin != Origin::object) return;
    place.object->uses.push_back(
        {offset, effect.bytes, true, is_pointer && value.number == 0 ? value.object : nullptr});
  }

  std::array<Value, arch::kNoRegister + 1> registers_;
  std::map<std::int64_t, Value> spilled_;  // by their place on the stack
};

}  // namespace

bool MemberUses::has(std::int64_t offset, int bytes) const {
  return std::ranges::any_of(
      uses, [&](const Use& use) { return use.offset == offset && use.bytes == bytes; });
}

const MemberUses& MemberUses::through(std::int64_t offset) const {
  static const MemberUses kNone;
  const auto found = behind.find(offset);
  return found != behind.end() ? found->second : kNone;
}

std::vector<MemberUses> uses_of_arguments(const Pieces& code, std::uint64_t entry) {
  std::map<std::uint64_t, Instruction> unvisited;
  std::map<std::uint64_t, std::uint64_t> after;
  for (const auto& [address, piece] : code) {
    std::optional<std::uint64_t> last;
    arch::decode(piece, address, [&](const Instruction& instruction) {
      unvisited[instruction.address] = instruction;
      if (last) after[*last] = instruction.address;
      last = instruction.address;
    });
  }
  std::vector<MemberUses> arguments(arch::kArgumentRegisters);
  std::deque<std::pair<std::uint64_t, Machine>> paths{{entry, Machine(arguments)}};
  for (; !paths.empty(); paths.pop_front()) {
    auto& [at, machine] = paths.front();
    while (const auto node = unvisited.extract(at)) {
      const Instruction& instruction = node.mapped();
      if (instruction.target && unvisited.contains(*instruction.target)) {
        paths.emplace_back(*instruction.target, machine);
      }
      machine.run(instruction);
      if (instruction.falls_through && after.contains(at)) at = after.at(at);
    }
  }
  return arguments;
}

}  // namespace gputrace::binary
