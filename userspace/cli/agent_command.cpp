#include "cli/agent_command.h"

#include "fleet/agent/agent.h"

namespace gputrace::cli {

ExitStatus run_agent(const fleet::AgentOptions& options) {
  const auto agent = fleet::Agent::open(options);
  if (!agent) return give_up(ExitStatus::bad_input, agent.error());
  const auto ran = (*agent)->run();
  return ran ? ExitStatus::ok : give_up(ExitStatus::could_not_observe, ran.error());
}

}  // namespace gputrace::cli
