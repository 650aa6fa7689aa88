#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "host/mappings.h"
#include "model/process.h"

namespace gputrace::kernel {

// The N of /dev/nvidiaN.
std::optional<int> gpu_minor(std::string_view path);

// The GPUs whose /dev/nvidiaN a process maps. Never blocks. Each has N for its index and no
// address, until Monitor::fill completes it.
std::vector<Device> devices_of(const std::vector<host::Mapping>& mappings);

}  // namespace gputrace::kernel
