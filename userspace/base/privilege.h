#pragma once

#include <fmt/format.h>
#include <unistd.h>

#include <string>
#include <string_view>

namespace gputrace {

// Part of the reason for each feature that only a privilege is missing for. Reports gather
// those into one line.
inline constexpr std::string_view kNeedsRoot = "it needs root";

// Begins the reason why a process is unreadable, where `gputrace run` would have helped. Saved
// reports have these words, so they must not change.
inline constexpr std::string_view kNeedsAncestor =
    "Yama lets only an ancestor read a process's memory";

// A container's root has only some of the capabilities.
inline std::string needs_root(std::string_view capability) {
  if (::geteuid() != 0) return std::string(kNeedsRoot);
  return fmt::format("{} on the host, or {} in this container", kNeedsRoot, capability);
}

}  // namespace gputrace
