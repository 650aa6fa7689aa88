#pragma once

#include <vector>

#include "kernel/machine/scout.h"
#include "model/document.h"

// Joins processes and faults to the machine's devices.
namespace gputrace::kernel {

Interest interest_in(const std::vector<Process>& processes);

// Completes the `gpu` and `pci` of each device and communicator from whichever it has.
void place_processes(const PciTree& tree, std::vector<Process>& processes);

// Adds the PCI domain that VT-d leaves out, and the device whose memory a refused request was for.
void place_events(const PciTree& tree, std::vector<KernelEvent>& events);

// Says what the inventory lacks, if anything.
void add_inventory_coverage(const Inventory& inventory, std::vector<Coverage>& coverage);

}  // namespace gputrace::kernel
