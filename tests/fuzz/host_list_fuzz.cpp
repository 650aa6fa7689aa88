// What names agents: a host list, an address, a URL, and Prometheus's answer.

#include "fleet/address.h"
#include "fleet/host_list.h"
#include "fleet/prometheus.h"
#include "fuzz/fuzz.h"

void gputrace::fuzz::run(std::string_view input) {
  const auto hosts = fleet::expand_host_list(input);
  require(!hosts || hosts->size() <= fleet::kMostHosts, "a host list is bounded");
  if (const auto address = fleet::parse_address(input, fleet::kAgentPort)) {
    require(fleet::parse_address(fleet::format_endpoint(*address), 1) == *address,
            "an address reads back as it is written");
  }
  if (const auto url = fleet::parse_url(input)) {
    require(url->path.find_first_of("\r\n ") == std::string::npos, "a path cannot add a header");
  }
  fleet::parse_listen_address(input);
  fleet::query_value(input, "job");
  fleet::parse_agents(input);
}
