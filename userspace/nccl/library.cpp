#include "nccl/library.h"

#include <fmt/format.h>

#include "nccl/layout.h"

namespace gputrace::nccl {
namespace {

Layout best_layout(const binary::ElfFile& elf, int version) {
  if (const Layout layout = layout_from_dwarf(elf); layout.rank && layout.size) return layout;
  const Layout decoded = layout_from_code(elf, version);
  const Layout known = layout_from_table(elf.build_id(), version, decoded).value_or(decoded);
  return layout_from_symbols(elf, version, known);
}

struct DerivedFacts : LibraryFacts {
  explicit DerivedFacts(const binary::ElfFile& elf) {
    const Build& build = elf.derived<Build>();
    if (build.version != 0) {
      version = fmt::format("{}.{}.{}", build.version / 10000, build.version / 100 % 100,
                            build.version % 100);
    }
    counter = build.counter;
    if (counter && build.layout.rank) return;
    layout_problem = fmt::format(
        "{} cannot be read from the memory of this build of NCCL ({}); start gputrace before the "
        "job, or use a build with debug information",
        build.layout.rank ? "counts of collectives" : "communicators",
        version.value_or("version unknown"));
  }
};

}  // namespace

Build::Build(const binary::ElfFile& elf)
    : version(version_from_code(elf)),
      layout(best_layout(elf, version)),
      counter(reliable_counter(layout, version)) {
  elf.for_each_symbol([&](const binary::Symbol& symbol) {
    if (symbol.name == "ncclCommCount" || symbol.name == "ncclGetVersion") code = symbol.address;
    if (symbol.name == "ncclComms") list = symbol.address;
    if (symbol.name == "nNcclComms") list_capacity = symbol.address;
    if (symbol.name == "_ZL20bootstrapNetInitDone") network_started = symbol.address;
    if (symbol.name == "ncclCudaLaunchBlocking") launch_blocking = symbol.address;
    if (symbol.name == "shmTransport") shared_memory_transport = {symbol.address, symbol.size};
  });
}

const LibraryFacts& library_facts(const binary::ElfFile& elf) {
  return elf.derived<DerivedFacts>();
}

}  // namespace gputrace::nccl
