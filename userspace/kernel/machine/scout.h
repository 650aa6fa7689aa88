#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>

#include "base/clock.h"
#include "kernel/machine/pci_tree.h"

namespace gputrace::kernel {

// What the machine looked like at one time.
struct Inventory {
  PciTree tree;  // keeps the devices that have since gone, marked `missing`
  Hardware hardware;
  std::optional<std::string> driver_problem;
  bool complete = false;  // false: only the tree, without what devices and processes must answer
};

// What the traced job adds to the things that are always looked at.
struct Interest {
  std::set<std::string> gpus;  // addresses that NCCL calls GPUs, whatever their PCI class
  std::set<int> pids;          // whose /dev/shm counts; if there are none, ours and GPU users'
  bool operator==(const Interest&) const = default;
};

// Takes inventories on a thread of its own, which is left behind if it never comes back.
class Scout {
 public:
  explicit Scout(std::string root);

  // Begins a new inventory, as soon as the one under way is done.
  void request(Interest interest);
  // Waits at most `patience` for the last one requested, and gives the newest that there is.
  std::shared_ptr<const Inventory> latest(Nanos patience = 0) const;

 private:
  struct State;
  static void work(const std::shared_ptr<State>& state);
  std::shared_ptr<State> state_;
};

}  // namespace gputrace::kernel
