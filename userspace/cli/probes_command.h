#pragma once

#include <string>
#include <vector>

#include "cli/command.h"

namespace gputrace::cli {

struct ProbesOptions {
  std::string library;
  std::vector<std::string> add_globs;
  std::vector<std::string> drop_globs;
};

// Prints a line for each function: its name, its entry site, and its return sites.
ExitStatus run_probes(const ProbesOptions& options);

}  // namespace gputrace::cli
