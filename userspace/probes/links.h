#pragma once

#include <cstdint>
#include <vector>

#include "probes/call_program.h"
#include "probes/uprobes.h"

namespace gputrace::probes {

struct Site {
  std::uint64_t address = 0;  // in the file
  gt_cookie cookie{};
};

struct Tracee {
  int pid = 0;
  // A live thread. The kernel's pid filters stop matching once the task that they name has exited.
  int tid = 0;
};

// Whether one link can hold many probes of this process.
bool attaches_together(const CallProgram& program, const Tracee& tracee);

// Each close waits for a grace period of the kernel's, and one period can serve them all.
void close_together(std::vector<Link> links);

// Attaches all of `sites` or none. They stay until the links are destroyed.
Result<std::vector<Link>> attach_sites(CallProgram& program, const binary::ElfFile& file,
                                       const Tracee& tracee, const std::vector<Site>& sites);

}  // namespace gputrace::probes
