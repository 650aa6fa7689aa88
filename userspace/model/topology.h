#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "model/hardware.h"

// Questions about the PCI tree. The pointers point into the Hardware.
namespace gputrace {

using PciDevices = std::vector<const PciDevice*>;

const PciDevice* find_device(const Hardware& hardware, std::string_view pci);
PciDevices devices_of_kind(const Hardware& hardware, std::string_view kind);

// The nearest first, the root port last.
PciDevices bridges_above(const Hardware& hardware, const PciDevice& device);

// How a peer-to-peer transfer would travel between two devices.
struct Route {
  bool nvlink = false;         // it does not use PCIe at all
  bool shares_switch = false;  // it can turn round below the root complex
  bool translated = false;     // the IOMMU translates the requests of either end
  bool acs_unknown = false;
  PciDevices bridges;
  PciDevices redirecting;  // those of `bridges` on which ACS sends it to the root complex
};

Route route_between(const Hardware& hardware, const PciDevice& from, const PciDevice& to);

// "GPU 0", "NIC mlx5_0", "bridge"; and with the address, "GPU 0 (0000:41:00.0)".
std::string short_name(const PciDevice& device);
std::string full_name(const PciDevice& device);

}  // namespace gputrace
