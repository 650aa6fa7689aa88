#include "stacks/python/line_table.h"

#include <limits>

namespace gputrace::stacks::python {
namespace {

using Line = std::optional<std::int64_t>;

// Pairs of bytes: how far to the next line's first instruction, and how far to that line.
Line line_from_steps(std::string_view table, std::int64_t line, std::int64_t offset) {
  for (; table.size() >= 2; table.remove_prefix(2)) {
    offset -= static_cast<std::uint8_t>(table[0]);
    if (offset < 0) break;
    line += static_cast<std::int8_t>(table[1]);
  }
  return line;
}

// Pairs of bytes: the length of a range, and how far to its line.
Line line_from_ranges(std::string_view table, std::int64_t line, std::int64_t offset) {
  constexpr std::int8_t kNoLine = -128;
  for (; table.size() >= 2; table.remove_prefix(2)) {
    const auto step = static_cast<std::int8_t>(table[1]);
    if (step != kNoLine) line += step;
    offset -= static_cast<std::uint8_t>(table[0]);
    if (offset < 0) return step == kNoLine ? Line() : line;
  }
  return std::nullopt;
}

// Six bits a byte, least first; the lowest bit of the whole is the sign.
std::int64_t signed_varint(std::string_view bytes) {
  std::int64_t value = 0;
  for (std::size_t i = 0; i < bytes.size() && i < 6; ++i) {
    value |= static_cast<std::int64_t>(bytes[i] & 63) << (6 * i);
    if ((bytes[i] & 64) == 0) break;
  }
  return (value & 1) != 0 ? -(value >> 1) : value >> 1;
}

// Only the first byte of an entry has its top bit set. It holds the entry's form and its length in
// instructions.
Line line_from_locations(std::string_view table, std::int64_t line, std::int64_t offset) {
  enum Form { same_line = 10, no_columns = 13, long_form = 14, no_location = 15 };
  for (; !table.empty(); table.remove_prefix(1)) {
    const auto head = static_cast<std::uint8_t>(table[0]);
    if (head < 0x80) continue;
    const int form = head >> 3 & 15;
    if (form == no_columns || form == long_form) line += signed_varint(table.substr(1));
    if (form > same_line && form < no_columns) line += form - same_line;
    offset -= 2 * ((head & 7) + 1);
    if (offset < 0) return form == no_location ? Line() : line;
  }
  return std::nullopt;
}

}  // namespace

std::optional<int> find_line(LineFormat format, std::string_view table, int first_line,
                             std::int64_t offset) {
  Line line = first_line;  // of a frame that has not begun
  if (offset >= 0) {
    if (format == LineFormat::steps) line = line_from_steps(table, first_line, offset);
    if (format == LineFormat::ranges) line = line_from_ranges(table, first_line, offset);
    if (format == LineFormat::locations) line = line_from_locations(table, first_line, offset);
  }
  if (!line || *line < 0 || *line > std::numeric_limits<int>::max()) return std::nullopt;
  return static_cast<int>(*line);
}

}  // namespace gputrace::stacks::python
