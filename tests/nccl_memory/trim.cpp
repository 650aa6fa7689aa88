// Prints a recording with only the pages that gputrace reads, and with its library's layout.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "recording.h"

namespace {

using namespace gputrace;
using namespace gputrace::nccl;

void print_build(const Build& build) {
  fmt::print("version {}\ntransport {:x} {:x}\n", build.version,
             build.shared_memory_transport.start, build.shared_memory_transport.size);
  for (const auto& [pointer, paths] : member_names()) {
    if (const StructMember member = build.layout.*pointer) {
      fmt::print("member {} {} {} {}\n", paths.substr(0, paths.find('|')), member.offset,
                 member.size, member.elements);
    }
  }
}

void print_what_was_read(const RecordedMemory& memory) {
  constexpr std::size_t kLine = 512;
  // A copy, since reading adds to them.
  const std::vector ranges(memory.ranges_read().begin(), memory.ranges_read().end());
  for (const auto& [address, size] : ranges) {
    fmt::print("zeros {:x} {:x}\n", address, size);
    for (std::size_t at = 0; at < size; at += kLine) {
      std::vector<std::uint8_t> line(std::min(size - at, kLine));
      memory.read_some(address + at, std::as_writable_bytes(std::span(line)));
      while (!line.empty() && line.back() == 0) line.pop_back();
      if (!line.empty()) fmt::print("bytes {:x} {:02x}\n", address + at, fmt::join(line, ""));
    }
  }
}

}  // namespace

int main(int argc, char** argv) {
  const auto library = argc == 3 ? binary::ElfFile::open(argv[1]) : fail("give LIBNCCL RECORDING");
  const auto recording = library ? Recording::open(argv[2]) : propagate(library);
  if (!recording) {
    fmt::print(stderr, "nccl_trim: {}\n", recording.error().message);
    return 2;
  }
  const Build& build = (*library)->derived<Build>();
  print_build(build);
  for (const RecordedRank& rank : recording->ranks) {
    if (!rank.read(build)) {
      fmt::print(stderr, "nccl_trim: no communicator fits; is this the library that ran?\n");
      return 1;
    }
    fmt::print("{}", rank.description);
    print_what_was_read(rank.memory);
  }
}
