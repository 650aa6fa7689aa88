#include "target/pinned_segments.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "host/procfs.h"

namespace gputrace::target {
namespace {

constexpr std::uint64_t kSegmentGranularity = 2 << 20;

// The control device maps no GPU's memory or registers: each GPU has a device of its own for those.
bool is_segment(const host::Mapping& mapping) {
  return mapping.path == "/dev/nvidiactl" && mapping.shared && mapping.writable &&
         (mapping.start | mapping.end) % kSegmentGranularity == 0;
}

}  // namespace

std::size_t PinnedSegments::read_some(std::uint64_t address, std::span<std::byte> into) const {
  const auto mapping = std::ranges::upper_bound(mappings_, address, {}, &host::Mapping::end);
  if (mapping == mappings_.end() || !mapping->holds(address) || !is_segment(*mapping)) {
    return memory_.read_some(address, into);
  }
  if (!file_) file_ = UniqueFd(::open(host::proc_path(tid_, "mem").c_str(), O_RDONLY | O_CLOEXEC));
  const std::size_t size = std::min<std::uint64_t>(into.size(), mapping->end - address);
  return std::max<ssize_t>(::pread(file_.get(), into.data(), size, static_cast<off_t>(address)), 0);
}

}  // namespace gputrace::target
