#pragma once

#include <optional>
#include <vector>

#include "diagnose/hardware/exposure.h"
#include "model/topology.h"

// Checks of a host's settings. `gpus` are those to judge, and `tenants` the ranks on them, if any.
namespace gputrace::diagnose {

std::optional<Finding> check_peer_paths(const Snapshot& host, const PciDevices& gpus,
                                        const Tenants& tenants);
std::optional<Finding> check_nic_paths(const Snapshot& host, const PciDevices& gpus);
std::optional<Finding> check_links(const Snapshot& host, const PciDevices& gpus);
std::optional<Finding> check_error_counters(const Snapshot& host, const PciDevices& gpus);
std::optional<Finding> check_sharing(const Snapshot& host, const PciDevices& gpus);
std::optional<Finding> check_shared_memory(const Snapshot& host);

}  // namespace gputrace::diagnose
