#pragma once

#include <cstdint>
#include <optional>

#include "binary/frame_table.h"
#include "stacks/unwinder.h"

// The DWARF expressions that occur in .eh_frame. None of them can branch, so all of them end.
namespace gputrace::stacks {

struct ExpressionContext {
  const Registers& registers;
  const host::Memory& memory;
  std::optional<std::uint64_t> frame_address;
};

std::optional<std::uint64_t> evaluate(const binary::Expression& expression,
                                      const ExpressionContext& context);

// The value that lies at the location which `expression` describes.
std::optional<std::uint64_t> load(const binary::Expression& expression,
                                  const ExpressionContext& context);

}  // namespace gputrace::stacks
