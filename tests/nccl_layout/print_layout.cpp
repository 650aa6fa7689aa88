// Prints, as JSON, what each source of layouts says of one NCCL library.

#include <fmt/format.h>
#include <sys/resource.h>

#include "base/clock.h"
#include "nccl/known_builds.h"
#include "nccl/layout.h"
#include "nccl/library.h"

namespace {

using namespace gputrace;
using namespace gputrace::nccl;

std::string to_json(const Layout& layout) {
  std::vector<std::string> members;
  for (const auto& [pointer, paths] : member_names()) {
    if (const StructMember member = layout.*pointer) {
      members.push_back(fmt::format(R"("{}": [{}, {}, {}])", paths.substr(0, paths.find('|')),
                                    member.offset, member.size, member.elements));
    }
  }
  return fmt::format("{{{}}}", fmt::join(members, ", "));
}

long peak_kib() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss;
}

std::string table_row(const binary::ElfFile& elf, int version, const Layout& layout) {
  std::vector<std::uint32_t> offsets;
  offsets.reserve(kColumns.size());
  for (const Column& column : kColumns) offsets.push_back((layout.*column.member).offset);
  return fmt::format(R"({{{}, \"{}\", {}, {{{}}}}},)", version, elf.build_id().substr(0, 16),
                     layout.peer.size, fmt::join(offsets, ", "));
}

}  // namespace

int main(int argc, char** argv) {
  const auto opened = argc == 2 ? binary::ElfFile::open(argv[1]) : fail("give one library's path");
  if (!opened) {
    fmt::print(stderr, "nccl_layout: {}\n", opened.error().message);
    return 2;
  }
  const binary::ElfFile& elf = **opened;
  const long before = peak_kib();
  const Nanos began = read_clock(CLOCK_PROCESS_CPUTIME_ID);
  const LibraryFacts& facts = library_facts(elf);
  const Nanos cost = read_clock(CLOCK_PROCESS_CPUTIME_ID) - began;
  const long growth = peak_kib() - before;

  const Build& build = elf.derived<Build>();
  const Layout dwarf = layout_from_dwarf(elf);
  const Layout code = layout_from_code(elf, build.version);
  const auto table = layout_from_table("", build.version, code);
  fmt::print(R"({{"version": "{}", "counter": {}, "listed": {}, "cpu_ms": {}, "peak_kib": {}, )"
             R"("row": "{}", "used": {}, "dwarf": {}, "code": {}, "symbols": {}, "table": {}}})"
             "\n",
             facts.version.value_or(""), facts.counter.has_value(), build.list != 0,
             cost / kMillisecond, growth, table_row(elf, build.version, dwarf),
             to_json(build.layout), to_json(dwarf), to_json(code),
             to_json(layout_from_symbols(elf, build.version, code)),
             to_json(table.value_or(Layout())));
}
