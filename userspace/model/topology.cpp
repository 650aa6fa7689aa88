#include "model/topology.h"

#include <fmt/format.h>

namespace gputrace {

const PciDevice* find_device(const Hardware& hardware, std::string_view pci) {
  for (const PciDevice& device : hardware.devices) {
    if (device.pci == pci) return &device;
  }
  return nullptr;
}

PciDevices devices_of_kind(const Hardware& hardware, std::string_view kind) {
  PciDevices found;
  for (const PciDevice& device : hardware.devices) {
    if (device.kind == kind) found.push_back(&device);
  }
  return found;
}

PciDevices bridges_above(const Hardware& hardware, const PciDevice& device) {
  constexpr std::size_t kDeepest = 16;  // a saved report may have a cycle
  PciDevices bridges;
  for (const PciDevice* at = &device; at->parent && bridges.size() < kDeepest;) {
    at = find_device(hardware, *at->parent);
    if (at == nullptr) break;
    bridges.push_back(at);
  }
  return bridges;
}

Route route_between(const Hardware& hardware, const PciDevice& from, const PciDevice& to) {
  Route route{.nvlink = from.nvlink == true && to.nvlink == true,
              .translated = from.iommu == "translated" || to.iommu == "translated",
              .bridges = bridges_above(hardware, from)};
  PciDevices down = bridges_above(hardware, to);
  while (!route.bridges.empty() && !down.empty() && route.bridges.back() == down.back()) {
    route.shares_switch = true;
    route.bridges.pop_back();
    down.pop_back();
  }
  route.bridges.insert(route.bridges.end(), down.rbegin(), down.rend());
  for (const PciDevice* bridge : route.bridges) {
    if (!bridge->acs_redirect) route.acs_unknown = true;
    if (bridge->acs_redirect == true) route.redirecting.push_back(bridge);
  }
  return route;
}

std::string short_name(const PciDevice& device) {
  if (device.kind == "gpu") {
    return device.gpu && device.gpu->index ? fmt::format("GPU {}", *device.gpu->index) : "GPU";
  }
  if (device.kind == "nic") return device.name ? "NIC " + *device.name : "NIC";
  if (device.kind == "nvswitch") return "NVSwitch";
  if (device.kind == "bridge") return device.parent ? "switch port" : "root port";
  return "device";
}

std::string full_name(const PciDevice& device) {
  const std::string name = short_name(device);
  const bool identifies = name.starts_with("GPU ") || name.starts_with("NIC ");
  return identifies ? fmt::format("{} ({})", name, device.pci)
                    : fmt::format("{} {}", name, device.pci);
}

}  // namespace gputrace
