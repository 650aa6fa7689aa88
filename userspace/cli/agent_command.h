#pragma once

#include "cli/command.h"
#include "fleet/agent/options.h"

namespace gputrace::cli {

ExitStatus run_agent(const fleet::AgentOptions& options);

}  // namespace gputrace::cli
