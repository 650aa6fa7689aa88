#include "kernel/gpus.h"

#include <algorithm>
#include <map>

#include "base/text.h"

namespace gputrace::kernel {

std::optional<int> gpu_minor(std::string_view path) {
  constexpr std::string_view kPrefix = "/dev/nvidia";
  if (!path.starts_with(kPrefix)) return std::nullopt;
  const auto minor = parse_number<std::uint8_t>(path.substr(kPrefix.size()));
  return minor ? std::optional<int>(*minor) : std::nullopt;
}

std::vector<Device> devices_of(const std::vector<host::Mapping>& mappings) {
  std::map<int, std::uint64_t> bytes_by_minor;
  for (const host::Mapping& mapping : mappings) {
    if (const auto minor = gpu_minor(mapping.path)) {
      bytes_by_minor[*minor] += mapping.end - mapping.start;
    }
  }
  // CUDA maps a few pages of every GPU that it can see, and megabytes of those with a context.
  constexpr std::uint64_t kContext = 1 << 20;
  const bool any_context = std::any_of(bytes_by_minor.begin(), bytes_by_minor.end(),
                                       [](const auto& gpu) { return gpu.second >= kContext; });
  std::vector<Device> devices;
  for (const auto& [minor, bytes] : bytes_by_minor) {
    if (!any_context || bytes >= kContext) devices.push_back({.gpu = Gpu{.index = minor}});
  }
  return devices;
}

}  // namespace gputrace::kernel
