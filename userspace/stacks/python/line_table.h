#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace gputrace::stacks::python {

enum class LineFormat {
  steps,      // 3.8 and 3.9: co_lnotab
  ranges,     // 3.10
  locations,  // from 3.11
};

// The line of the instruction `offset` bytes into the code. Null for one that has no line.
std::optional<int> find_line(LineFormat format, std::string_view table, int first_line,
                             std::int64_t offset);

}  // namespace gputrace::stacks::python
