#include "stacks/python/layout.h"

#include <array>

namespace gputrace::stacks::python {
namespace {

constexpr Layout kPython38{
    .runtime_interpreters = 32,
    .interpreter_threads = 8,
    .thread_pthread = 176,
    .thread_frame = 24,
    .frame_previous = 24,
    .frame_code = 32,
    .frame_position = 104,
    .code_file = 104,
    .code_name = 112,
    .code_first_line = 40,
    .code_lines = 120,
    .line_format = LineFormat::steps,
};

constexpr Layout kPython310 = [] {
  Layout layout = kPython38;
  layout.frame_position = 96;
  layout.line_format = LineFormat::ranges;
  layout.index_bytes = 2;
  return layout;
}();

constexpr Layout kPython311{
    .runtime_interpreters = 40,
    .interpreter_threads = 16,
    .thread_pthread = 152,
    .thread_tid = 160,
    .thread_frame = 56,
    .cframe_frame = 8,
    .frame_previous = 48,
    .frame_code = 32,
    .frame_position = 56,
    .frame_owner = 69,
    .code_file = 112,
    .code_name = 120,
    .code_first_line = 72,
    .code_lines = 136,
    .code_bytecode = 184,
};

constexpr Layout kPython312{
    .runtime_interpreters = 40,
    .interpreter_threads = 72,
    .thread_pthread = 136,
    .thread_tid = 144,
    .thread_frame = 56,
    .cframe_frame = 0,
    .frame_previous = 8,
    .frame_code = 0,
    .frame_position = 56,
    .frame_owner = 70,
    .code_file = 112,
    .code_name = 120,
    .code_first_line = 68,
    .code_lines = 136,
    .code_bytecode = 192,
    .string_ascii_data = 40,
    .string_wide_data = 56,
};

// From 3.13 the runtime begins with _Py_DebugOffsets, a table of 64-bit words that gives the
// offsets of that very build. Each minor version arranges it anew: these are the words at which
// its groups begin.
struct DebugTable {
  std::size_t thread, frame, code, object, bytes;
};
constexpr DebugTable kTable313{.thread = 19, .frame = 28, .code = 34, .object = 44, .bytes = 64};
constexpr DebugTable kTable314{.thread = 22, .frame = 31, .code = 39, .object = 50, .bytes = 74};

std::optional<Layout> read_debug_table(int minor, const host::Memory& memory,
                                       std::uint64_t runtime) {
  constexpr std::uint64_t kCookie = 0x7970677562656478;  // "xdebugpy"
  const auto words = memory.read<std::array<std::uint64_t, 96>>(runtime);
  if (!words || (*words)[0] != kCookie) return std::nullopt;
  const auto& word = *words;
  const DebugTable& at = minor == 13 ? kTable313 : kTable314;
  const std::size_t string = at.bytes + 3;
  Layout layout{
      .runtime_interpreters = word[5],
      .interpreter_next = word[8],
      .interpreter_threads = word[9],
      .thread_next = word[at.thread + 2],
      .thread_pthread = word[at.thread + 5],
      .thread_tid = word[at.thread + 6],
      .thread_frame = word[at.thread + 4],
      .frame_previous = word[at.frame + 1],
      .frame_code = word[at.frame + 2],
      .frame_position = word[at.frame + 3],
      .frame_owner = word[at.frame + 5],
      .code_file = word[at.code + 1],
      .code_name = word[at.code + 2],
      .code_first_line = word[at.code + 5],
      .code_lines = word[at.code + 4],
      .code_bytecode = word[at.code + 9],
      .object_type = word[at.object + 1],
      .type_name = word[at.object + 3],
      .bytes_size = word[at.bytes + 1],
      .bytes_data = word[at.bytes + 2],
      .string_length = word[string + 2],
      .string_state = word[string + 1],
      .string_ascii_data = word[string + 3],
      .string_wide_data = word[string + 3] + 16,
  };
  const bool free_threaded = word[2] != 0;
  if (free_threaded && minor == 14) {
    layout.frame_copy_index = word[at.frame + 7];
    layout.code_copies = word[at.code + 10];
    layout.string_kind_bit = 8;
  }
  return layout;
}

}  // namespace

std::optional<Layout> find_layout(int minor, const host::Memory& memory, std::uint64_t runtime) {
  switch (minor) {
    case 8:
    case 9:
      return kPython38;
    case 10:
      return kPython310;
    case 11:
      return kPython311;
    case 12:
      return kPython312;
    case 13:
    case 14:
      return read_debug_table(minor, memory, runtime);
    default:
      return std::nullopt;
  }
}

}  // namespace gputrace::stacks::python
