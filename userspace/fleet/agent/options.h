#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "collect/options.h"
#include "fleet/http/server.h"

namespace gputrace::fleet {

struct AgentOptions {
  collect::Options collect{.pace = collect::Pace::agent, .budget = 0.001};
  ServerOptions server;
  std::string state_folder = "/var/lib/gputrace";
  std::uint64_t state_bytes = 256 << 20;
  std::optional<std::string> token_file;
  std::string hook;
};

}  // namespace gputrace::fleet
