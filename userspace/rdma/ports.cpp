#include "rdma/ports.h"

#include <arpa/inet.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>

#include "base/file.h"
#include "base/text.h"
#include "rdma/netlink.h"

namespace gputrace::rdma {
namespace {

struct CounterFile {
  std::string_view path;
  RdmaTrouble kind;
};

// Each file in `counters` is a management packet to the firmware, so only these few are read.
// On a live host, netlink gives all of `hw_counters` at once. The names are from
// drivers/infiniband of Linux 6.12: core/sysfs.c, hw/mlx5/counters.c and sw/rxe/rxe_hw_counters.c.
constexpr auto kCounterFiles = std::to_array<CounterFile>({
    {"counters/link_downed", RdmaTrouble::link_down},
    {"counters/symbol_error", RdmaTrouble::corruption},
    {"counters/port_rcv_errors", RdmaTrouble::corruption},
    {"counters/port_xmit_discards", RdmaTrouble::loss},
    // mlx5
    {"hw_counters/local_ack_timeout_err", RdmaTrouble::timeout},
    {"hw_counters/req_transport_retries_exceeded", RdmaTrouble::gave_up},
    {"hw_counters/packet_seq_err", RdmaTrouble::loss},
    {"hw_counters/out_of_sequence", RdmaTrouble::loss},
    {"hw_counters/rnr_nak_retry_err", RdmaTrouble::not_ready},
    {"hw_counters/out_of_buffer", RdmaTrouble::not_ready},
    // Soft-RoCE
    {"hw_counters/link_downed", RdmaTrouble::link_down},
    {"hw_counters/completer_retry_err", RdmaTrouble::timeout},
    {"hw_counters/retry_exceeded_err", RdmaTrouble::gave_up},
    {"hw_counters/rcvd_seq_err", RdmaTrouble::loss},
    {"hw_counters/out_of_seq_request", RdmaTrouble::loss},
    {"hw_counters/rcvd_rnr_err", RdmaTrouble::not_ready},
    {"hw_counters/send_rnr_err", RdmaTrouble::not_ready},
});

std::string devices_folder(const std::string& root) {
  return root + "/sys/class/infiniband";
}

std::optional<std::string> text_of(const std::string& path) {
  const std::string text(trim(read_file(path, 128).value_or("")));
  return text.empty() ? std::nullopt : std::optional(valid_utf8(text));
}

// "4: ACTIVE" gives "ACTIVE".
std::optional<std::string> label_of(const std::string& path) {
  const auto text = text_of(path);
  if (!text || !contains(*text, ": ")) return std::nullopt;
  return text->substr(text->find(": ") + 2);
}

PortState state_named(const std::optional<std::string>& name) {
  if (name == "ACTIVE" || name == "ACTIVE_DEFER") return PortState::active;
  if (name == "INIT" || name == "ARMED") return PortState::initializing;
  return name == "DOWN" ? PortState::down : PortState::unknown;
}

// "400 Gb/sec (4X NDR)". A port that is down gives a made-up rate.
void read_rate(const std::string& folder, RdmaPort& port) {
  port.rate_gbps.reset();
  port.lanes.reset();
  const auto text = port.state == PortState::down ? std::nullopt : text_of(folder + "/rate");
  const std::size_t open = text ? text->find(" Gb/sec (") : std::string::npos;
  if (open == std::string::npos) return;
  const double rate = std::strtod(text->c_str(), nullptr);
  if (rate > 0 && rate < 1e6) port.rate_gbps = rate;
  const std::string_view width = std::string_view(*text).substr(text->find('(') + 1);
  port.lanes = parse_number<int>(width.substr(0, width.find('X')));
}

// RoCE has a GID for each IP address, after the link-local ones.
void read_address(const std::string& folder, RdmaPort& port) {
  constexpr int kMostGids = 8;
  for (int index = 0; index < kMostGids; ++index) {
    const std::string gid = text_of(fmt::format("{}/gids/{}", folder, index)).value_or("");
    in6_addr address{};
    if (::inet_pton(AF_INET6, gid.c_str(), &address) != 1) continue;
    const bool is_ip = IN6_IS_ADDR_V4MAPPED(&address);
    // An unused entry holds at most the subnet's prefix, which every host shares.
    const bool is_unused = address.s6_addr32[2] == 0 && address.s6_addr32[3] == 0;
    if (is_unused || (index > 0 && !is_ip)) continue;
    std::array<char, INET6_ADDRSTRLEN> text{};
    port.address = ::inet_ntop(is_ip ? AF_INET : AF_INET6, &address.s6_addr[is_ip ? 12 : 0],
                               text.data(), text.size());
    port.interface = text_of(fmt::format("{}/gid_attrs/ndevs/{}", folder, index));
    if (is_ip) return;
  }
}

void describe_link(const std::string& folder, RdmaPort& port) {
  port.model = text_of(folder + "/../../hca_type");
  port.link_layer = text_of(folder + "/link_layer");
  port.physical_state = label_of(folder + "/phys_state");
  read_rate(folder, port);
  read_address(folder, port);
}

// Returns whether the link has gone down since they were last read.
bool read_counters(const std::string& folder, bool is_live, Nanos now, RdmaPort& port) {
  const auto driver = is_live
                          ? read_driver_counters(port.device, port.port).value_or(DriverCounters())
                          : DriverCounters();
  const auto value_of = [&](std::string_view path) -> std::optional<std::uint64_t> {
    if (!is_live || !path.starts_with("hw_"))
      return parse_number<std::uint64_t>(text_of(fmt::format("{}/{}", folder, path)).value_or(""));
    const auto found = driver.find(base_name(path));
    return found == driver.end() ? std::nullopt : std::optional(found->second);
  };
  bool went_down = false;
  for (const auto& [path, kind] : kCounterFiles) {
    const auto value = value_of(path);
    if (!value) continue;
    const auto counter = std::ranges::find(port.counters, base_name(path), &RdmaCounter::name);
    if (counter == port.counters.end()) {
      port.counters.push_back({std::string(base_name(path)), kind, *value});
      continue;
    }
    // One that fell was reset, as a subnet manager does.
    if (*value > counter->value) {
      counter->growth += *value - counter->value;
      counter->grew_time_ns = now;
      went_down |= kind == RdmaTrouble::link_down;
    }
    counter->value = *value;
  }
  return went_down;
}

}  // namespace

std::vector<RdmaPort> list_ports(const std::string& root) {
  std::vector<RdmaPort> ports;
  std::vector<RdmaPort> virtual_functions;
  const std::vector<std::string> none;
  for (const std::string& device : list_folder(devices_folder(root)).value_or(none)) {
    const std::string folder = devices_folder(root) + "/" + device;
    std::error_code ignored;
    const std::string parent = std::filesystem::canonical(folder + "/device", ignored).filename();
    const auto pci = std::ranges::count(parent, ':') == 2 ? std::optional(parent) : std::nullopt;
    auto& into = read_link(folder + "/device/physfn") ? virtual_functions : ports;
    for (const std::string& name : list_folder(folder + "/ports").value_or(none)) {
      if (const auto number = parse_number<int>(name)) into.push_back({device, *number, pci});
    }
  }
  std::ranges::move(virtual_functions, std::back_inserter(ports));
  return ports;
}

void read_port(const std::string& root, RdmaPort& port) {
  const std::string folder =
      fmt::format("{}/{}/ports/{}", devices_folder(root), port.device, port.port);
  const PortState before = port.state;
  port.state = state_named(label_of(folder + "/state"));
  const Nanos now = wall_now();
  const bool flapped =
      read_counters(folder, root.empty(), now, port) && before == PortState::active;
  if (flapped || (before == PortState::active && port.is_down())) port.down_time_ns = now;
  if (port.time_ns && port.state == before && !flapped) {
    port.state_ns += std::max<Nanos>(now - *port.time_ns, 0);
  } else {
    port.state_ns = 0;
    describe_link(folder, port);
  }
  port.time_ns = now;
}

}  // namespace gputrace::rdma
