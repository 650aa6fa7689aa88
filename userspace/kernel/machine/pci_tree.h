#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "model/hardware.h"

// `root` is the folder that holds sys and proc: empty for this host.
namespace gputrace::kernel {

// The trimmed text of a small file.
std::optional<std::string> read_attribute(const std::string& path);

struct PciNode {
  PciDevice device;
  std::string folder;
  std::vector<std::pair<std::uint64_t, std::uint64_t>> bars;  // first and last address
  std::set<std::string> buses;                                // "0000:41": directly below a bridge
  std::optional<int> minor;                                   // of a GPU's /dev/nvidiaN
};

// Every PCI device but virtual functions, by address.
using PciTree = std::map<std::string, PciNode>;

// Reads only what the kernel keeps in memory, so a dead device cannot delay it.
PciTree read_pci_tree(const std::string& root);

// Adds the link, ACS and the error counters. These come from the device itself.
void read_registers(PciNode& node);

// The GPUs, NVSwitches and NICs with the bridges above them; nothing where there is no GPU.
std::set<std::string> relevant_devices(const PciTree& tree);

std::optional<std::string> owner_of_address(const PciTree& tree, std::uint64_t address);

}  // namespace gputrace::kernel
