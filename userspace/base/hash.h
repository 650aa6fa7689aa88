#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

namespace gputrace {

// Folds a value into a running hash. For telling states apart, not for secrets.
constexpr std::uint64_t mix(std::uint64_t hash, std::uint64_t value) {
  hash = (hash ^ value) * 0x9e3779b97f4a7c15ULL + 1;
  return hash ^ hash >> 32;
}

inline std::uint64_t mix(std::uint64_t hash, std::string_view text) {
  return mix(hash, std::hash<std::string_view>()(text));
}

}  // namespace gputrace
