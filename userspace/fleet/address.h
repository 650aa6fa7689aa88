#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/result.h"

namespace gputrace::fleet {

inline constexpr std::uint16_t kAgentPort = 10464;

struct Address {
  std::string host;  // a name, or an IP address without brackets
  std::uint16_t port = 0;

  auto operator<=>(const Address&) const = default;
};

struct Url {
  bool tls = false;
  Address address;
  std::string path;  // with its query; empty for "/"

  auto operator<=>(const Url&) const = default;
};

// "gpu01", "gpu01:10464", "[fd00::1]:10464" or "fd00::1".
Result<Address> parse_address(std::string_view text, std::uint16_t default_port);

// As parse_address, but ":10464" means every interface, and port 0 any free one.
Result<Address> parse_listen_address(std::string_view text);

bool is_url(std::string_view text);

// Without a port in it, the URL has `default_port` or, if that is 0, its scheme's.
Result<Url> parse_url(std::string_view text, std::uint16_t default_port = 0);

std::string format_endpoint(const Address& address);

std::string percent_encode(std::string_view text);

// The decoded value of `key` in the query of a request's target. Empty if it is not there.
std::string query_value(std::string_view target, std::string_view key);

}  // namespace gputrace::fleet
