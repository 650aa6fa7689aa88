#pragma once

#include <optional>
#include <string>

#include "collect/process_table.h"
#include "model/document.h"

namespace gputrace::collect {

// The globs of --add that match no function of any watched process.
std::vector<std::string> unmatched_globs(const ProcessTable& table, std::vector<std::string> globs);

// Adds what could not be seen of the watched processes, and what was dropped. `probe_problem` is
// why probes are missing on the whole host, if they are.
void add_process_coverage(const ProcessTable& table,
                          const std::optional<std::string>& probe_problem, Snapshot& snapshot);

}  // namespace gputrace::collect
