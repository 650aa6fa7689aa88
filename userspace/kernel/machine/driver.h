#pragma once

#include <map>
#include <optional>
#include <string>

#include "base/result.h"
#include "kernel/machine/pci_tree.h"

// What NVIDIA's driver says about its GPUs, without NVML.
namespace gputrace::kernel {

std::optional<std::string> read_driver_version(const std::string& root);

// The text of each GPU's `information` file, by address.
using GpuInformation = std::map<std::string, std::string>;

// Adds the files that `known` lacks. Reading one takes the driver's lock, so on this host a child
// process does it: if the driver hangs, that process stays behind and gputrace can still exit.
Result<> read_gpu_information(const std::string& root, GpuInformation& known);

// Sets each GPU's index, UUID, model and minor number, and whether it has NVLink.
void describe_gpus(const GpuInformation& information, PciTree& tree);

}  // namespace gputrace::kernel
