#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "host/memory.h"
#include "stacks/python/line_table.h"

namespace gputrace::stacks::python {

// No field that we read lies further than this into a thread state, frame, code object or string.
inline constexpr std::size_t kLargestHeader = 320;

// Where one build of CPython keeps what we read: offsets in bytes, on x86-64.
struct Layout {
  using Offset = std::uint64_t;

  Offset runtime_interpreters = 0;
  Offset interpreter_next = 0;
  Offset interpreter_threads = 0;

  Offset thread_next = 8;
  Offset thread_pthread = 0;
  std::optional<Offset> thread_tid;
  Offset thread_frame = 0;
  std::optional<Offset> cframe_frame;  // where `thread_frame` leads to a _PyCFrame first

  Offset frame_previous = 0;
  Offset frame_code = 0;
  Offset frame_position = 0;
  std::optional<Offset> frame_owner;
  std::optional<Offset> frame_copy_index;  // free-threaded 3.14 runs a thread's own bytecode

  Offset code_file = 0;
  Offset code_name = 0;
  Offset code_first_line = 0;
  Offset code_lines = 0;
  std::optional<Offset> code_bytecode;  // if set, a position is a pointer into it; else an index
  std::optional<Offset> code_copies;
  LineFormat line_format = LineFormat::locations;
  int index_bytes = 1;  // of bytecode, for each step of such an index

  Offset object_type = 8;
  Offset type_name = 24;
  Offset bytes_size = 16;
  Offset bytes_data = 32;
  Offset string_length = 16;
  Offset string_state = 32;
  int string_kind_bit = 2;  // then come the bits `compact` and `ascii`
  Offset string_ascii_data = 48;
  Offset string_wide_data = 72;
};

// The layout of CPython 3.`minor`, whose _PyRuntime is at `runtime`. Null if it is not one we know.
std::optional<Layout> find_layout(int minor, const host::Memory& memory, std::uint64_t runtime);

}  // namespace gputrace::stacks::python
