#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <optional>
#include <string_view>

// Each struct of the document lists its JSON keys once, in a static `fields(self, visit)` that
// calls `visit(key, member)`. The JSON writer and reader and the redactor all work from these
// lists. What is unknown is an empty optional, written as null.
//
// Each enum has an `enum_names(Enum)` beside it, in the order of its values. The first value is the
// one that an unknown name reads as.

#define GPUTRACE_FIELD(member) visit(#member, self.member)

namespace gputrace {

template <typename Enum>
constexpr std::string_view to_string(Enum value)
  requires requires { enum_names(value); }
{
  return enum_names(value).at(static_cast<std::size_t>(value));
}

template <typename Enum>
constexpr std::optional<Enum> enum_from_string(std::string_view name) {
  constexpr auto kNames = enum_names(Enum{});
  const auto found = std::find(kNames.begin(), kNames.end(), name);
  if (found == kNames.end()) return std::nullopt;
  return static_cast<Enum>(found - kNames.begin());
}

}  // namespace gputrace
