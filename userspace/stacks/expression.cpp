#include "stacks/expression.h"

#include <dwarf.h>

#include <vector>

namespace gputrace::stacks {
namespace {

using Value = std::optional<std::uint64_t>;

Value register_plus(const Registers& registers, std::uint64_t number, std::uint64_t offset) {
  if (number >= registers.size() || !registers[number]) return std::nullopt;
  return *registers[number] + offset;
}

Value combine(std::uint8_t atom, Value left, Value right) {
  if (!left || !right) return std::nullopt;
  switch (atom) {
    case DW_OP_plus:
      return *left + *right;
    case DW_OP_minus:
      return *left - *right;
    case DW_OP_mul:
      return *left * *right;
    case DW_OP_and:
      return *left & *right;
    case DW_OP_shl:
      return *left << (*right & 63);
    case DW_OP_ge:
      return static_cast<std::int64_t>(*left) >= static_cast<std::int64_t>(*right) ? 1 : 0;
    default:
      return std::nullopt;
  }
}

Value perform(const Dwarf_Op& operation, std::vector<std::uint64_t>& operands,
              const ExpressionContext& context) {
  const auto pop = [&]() -> Value {
    if (operands.empty()) return std::nullopt;
    const std::uint64_t top = operands.back();
    operands.pop_back();
    return top;
  };
  const std::uint8_t atom = operation.atom;
  if (atom >= DW_OP_lit0 && atom <= DW_OP_lit31) return atom - DW_OP_lit0;
  if (atom >= DW_OP_const1u && atom <= DW_OP_consts) return operation.number;
  if (atom >= DW_OP_breg0 && atom <= DW_OP_breg31) {
    return register_plus(context.registers, atom - DW_OP_breg0, operation.number);
  }
  switch (atom) {
    case DW_OP_bregx:
      return register_plus(context.registers, operation.number, operation.number2);
    case DW_OP_regx:
      return register_plus(context.registers, operation.number, 0);
    case DW_OP_call_frame_cfa:
      return context.frame_address;
    case DW_OP_plus_uconst:
      return combine(DW_OP_plus, pop(), operation.number);
    case DW_OP_stack_value:
      return pop();
    case DW_OP_deref:
      return context.memory.read<std::uint64_t>(pop().value_or(0));
    default:
      const Value right = pop();
      return combine(atom, pop(), right);
  }
}

}  // namespace

Value evaluate(const binary::Expression& expression, const ExpressionContext& context) {
  std::vector<std::uint64_t> operands;
  for (const Dwarf_Op& operation : expression) {
    const Value result = perform(operation, operands, context);
    if (!result) return std::nullopt;
    operands.push_back(*result);
  }
  return operands.empty() ? std::nullopt : Value(operands.back());
}

Value load(const binary::Expression& expression, const ExpressionContext& context) {
  const Value result = evaluate(expression, context);
  if (!result) return std::nullopt;
  const std::uint8_t last = expression.back().atom;
  if (last == DW_OP_stack_value || last == DW_OP_regx) return result;
  return context.memory.read<std::uint64_t>(*result);
}

}  // namespace gputrace::stacks
