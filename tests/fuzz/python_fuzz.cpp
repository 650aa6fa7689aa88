// The first byte picks the version, and the rest is the process's memory.

#include "base/text.h"
#include "fuzz/fuzz.h"
#include "stacks/python/reader.h"

void gputrace::fuzz::run(std::string_view input) {
  if (input.empty()) return;
  const RepeatedMemory memory(input.substr(1));
  const int minor = 8 + static_cast<std::uint8_t>(input[0]) % 7;
  const auto layout = stacks::python::find_layout(minor, memory, RepeatedMemory::kPage);
  if (!layout) return;
  for (const auto& thread : stacks::PythonReader({}, *layout, RepeatedMemory::kPage).read(memory)) {
    require(thread.frames.size() <= stacks::PythonReader::kMostFrames, "stacks are bounded");
    for (const PythonFrame& frame : thread.frames) {
      require(frame.file == valid_utf8(frame.file), "names are UTF-8");
    }
  }
}
