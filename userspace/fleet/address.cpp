#include "fleet/address.h"

#include <algorithm>

#include "base/text.h"

namespace gputrace::fleet {
namespace {

bool is_unreserved(unsigned char c) {
  return std::isalnum(c) != 0 || c == '-' || c == '.' || c == '_' || c == '~';
}

Result<Address> split_address(std::string_view text, std::uint16_t default_port) {
  std::string_view host = text;
  std::string_view rest;
  if (text.starts_with('[') && contains(text, "]")) {
    host = text.substr(1, text.find(']') - 1);
    rest = text.substr(host.size() + 2);
  } else if (std::count(text.begin(), text.end(), ':') == 1) {
    host = text.substr(0, text.find(':'));
    rest = text.substr(host.size());
  }
  std::optional<std::uint16_t> port = default_port;
  if (!rest.empty())
    port = rest[0] == ':' ? parse_number<std::uint16_t>(rest.substr(1)) : std::nullopt;
  const bool is_host = host.size() <= 253 && std::all_of(host.begin(), host.end(), [](char c) {
                         return is_unreserved(c) || c == ':' || c == '%';
                       });
  if (!port || !is_host || text.empty()) {
    return fail("'{:.100}' is not an address; write it like gpu01, gpu01:{} or [fd00::1]:{}", text,
                kAgentPort, kAgentPort);
  }
  return Address{std::string(host), *port};
}

}  // namespace

Result<Address> parse_address(std::string_view text, std::uint16_t default_port) {
  auto address = split_address(text, default_port);
  if (address && (address->host.empty() || address->port == 0)) {
    return fail("'{}' needs a host and a port from 1, like gpu01:{}", text, kAgentPort);
  }
  return address;
}

Result<Address> parse_listen_address(std::string_view text) {
  if (parse_number<unsigned>(text)) {
    return fail("'{0}' has no host; write 127.0.0.1:{0}, or 0.0.0.0:{0} for every interface", text);
  }
  auto address = split_address(text, kAgentPort);
  if (address && address->host.empty()) address->host = "0.0.0.0";
  return address;
}

bool is_url(std::string_view text) {
  return text.starts_with("http://") || text.starts_with("https://");
}

Result<Url> parse_url(std::string_view text, std::uint16_t default_port) {
  if (!is_url(text)) return fail("'{:.100}' is not a URL; begin it with http:// or https://", text);
  Url url{.tls = text.starts_with("https")};
  text.remove_prefix(text.find("//") + 2);
  const std::string_view authority = text.substr(0, text.find_first_of("/?#"));
  if (contains(authority, "@")) return fail("a URL may not hold a password; use a token file");
  if (default_port == 0) default_port = url.tls ? 443 : 80;
  auto address = parse_address(authority, default_port);
  if (!address) return propagate(address);
  url.address = std::move(*address);
  std::string_view path = text.substr(authority.size());
  while (path.ends_with('/')) path.remove_suffix(1);
  if (std::any_of(path.begin(), path.end(),
                  [](char c) { return c <= ' ' || c > '~' || c == '?' || c == '#'; })) {
    return fail("the URL of {} may have a path, but no query or spaces", url.address.host);
  }
  url.path = path;
  return url;
}

std::string format_endpoint(const Address& address) {
  return contains(address.host, ":") ? fmt::format("[{}]:{}", address.host, address.port)
                                     : fmt::format("{}:{}", address.host, address.port);
}

std::string percent_encode(std::string_view text) {
  std::string out;
  for (const unsigned char c : text) {
    out += is_unreserved(c) ? std::string(1, static_cast<char>(c)) : fmt::format("%{:02X}", c);
  }
  return out;
}

std::string query_value(std::string_view target, std::string_view key) {
  if (!contains(target, "?")) return {};
  for (const std::string_view pair : split(target.substr(target.find('?') + 1), '&')) {
    if (!pair.starts_with(key) || !pair.substr(key.size()).starts_with('=')) continue;
    std::string value;
    for (std::size_t at = key.size() + 1; at < pair.size(); ++at) {
      const bool escaped = pair[at] == '%' && at + 2 < pair.size();
      const auto byte = parse_number<unsigned char>(escaped ? pair.substr(at + 1, 2) : "", 16);
      value += byte ? static_cast<char>(*byte) : (pair[at] == '+' ? ' ' : pair[at]);
      if (byte) at += 2;
    }
    return value;
  }
  return {};
}

}  // namespace gputrace::fleet
