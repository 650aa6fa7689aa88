#pragma once

#include "cli/command.h"

namespace gputrace::cli {

// Watches until Ctrl-C, the duration or the job's end, and then reports.
ExitStatus run_trace(const TraceOptions& options);

}  // namespace gputrace::cli
