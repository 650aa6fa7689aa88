#include "kernel/this_host.h"

#include "base/file.h"
#include "host/system.h"
#include "kernel/machine/scout.h"
#include "kernel/monitor.h"
#include "kernel/placement.h"

namespace gputrace::kernel {
namespace {

constexpr Nanos kLookPatience = 20 * kSecond;

}  // namespace

Snapshot look_at_host(bool try_hooks) {
  Snapshot snapshot{.name = host::host_name(), .kernel = host::kernel_release()};
  Monitor::start({.use_bpf = try_hooks, .patience = kLookPatience})->fill(snapshot);
  snapshot.time_ns = wall_now();
  if (!try_hooks) {
    std::erase_if(snapshot.coverage,
                  [](const Coverage& entry) { return entry.feature.starts_with("hook_"); });
  }
  return snapshot;
}

Result<Snapshot> look_at_saved_tree(const std::string& root) {
  if (const auto names = list_folder(root + "/sys"); !names) {
    return fail("{}; --root takes a folder that holds copies of a host's sys and proc",
                names.error().message);
  }
  Scout scout(root);
  scout.request({});
  const auto inventory = scout.latest(kLookPatience);
  Snapshot snapshot{.name = read_attribute(root + "/proc/sys/kernel/hostname").value_or(root),
                    .kernel = read_attribute(root + "/proc/sys/kernel/osrelease"),
                    .coverage = {{"kernel_log", false,
                                  "a saved tree has no kernel log; give that to `gputrace klog`"}},
                    .hardware = inventory->hardware};
  add_inventory_coverage(*inventory, snapshot.coverage);
  return snapshot;
}

}  // namespace gputrace::kernel
