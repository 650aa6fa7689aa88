#include "probes/links.h"

#include <future>
#include <set>

namespace gputrace::probes {

bool attaches_together(const CallProgram& program, const Tracee& tracee) {
  return program.multi_program() && tracee.tid == tracee.pid;
}

void close_together(std::vector<Link> links) {
  std::vector<std::future<void>> closing;
  for (std::size_t i = 1; i < links.size(); ++i) {
    closing.push_back(std::async([&link = links[i]] { link.detach(); }));
  }
  if (!links.empty()) links.front().detach();
}

Result<std::vector<Link>> attach_sites(CallProgram& program, const binary::ElfFile& file,
                                       const Tracee& tracee, const std::vector<Site>& sites) {
  std::vector<Link> links;
  for (const bool on_return : {false, true}) {
    std::vector<std::uint64_t> offsets;
    std::vector<std::uint64_t> cookies;
    std::set<std::uint64_t> shared_returns;
    for (const Site& site : sites) {
      if ((site.cookie.parts.trap == GT_TRAP_RETURN_PROBE) != on_return) continue;
      if (site.cookie.parts.is_return != 0 && !shared_returns.insert(site.address).second) continue;
      const auto offset = file.file_offset(site.address);
      if (!offset) return fail("no code at {:#x}", site.address);
      offsets.push_back(*offset);
      cookies.push_back(site.cookie.value);
    }
    if (offsets.empty()) continue;
    const UprobeTarget target{file.fd(), tracee.tid, on_return};
    if (attaches_together(program, tracee)) {
      auto link = attach_uprobe_multi(*program.multi_program(), target, offsets, cookies);
      if (!link) return propagate(link);
      links.push_back(std::move(*link));
      continue;
    }
    const auto perf_program = program.perf_program();
    if (!perf_program) return propagate(perf_program);
    for (std::size_t i = 0; i < offsets.size(); ++i) {
      auto link = attach_perf_uprobe(*perf_program, target, offsets[i], cookies[i]);
      if (!link) return propagate(link);
      links.push_back(std::move(*link));
    }
  }
  return links;
}

}  // namespace gputrace::probes
