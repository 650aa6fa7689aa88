#pragma once

#include <fmt/format.h>

#include <cerrno>
#include <string>
#include <system_error>
#include <tl/expected.hpp>
#include <utility>

namespace gputrace {

struct Error {
  // One line for the user: the cause and, where there is one, the next step.
  std::string message;
  // The errno behind it, or 0.
  int code = 0;
};

template <typename T = void>
using Result = tl::expected<T, Error>;

using Failure = tl::unexpected<Error>;

template <typename... Args>
Failure fail(fmt::format_string<Args...> format, Args&&... args) {
  return Failure(Error{fmt::format(format, std::forward<Args>(args)...)});
}

// Appends the description of `code`, an errno, to the message.
template <typename... Args>
Failure fail_errno(int code, fmt::format_string<Args...> format, Args&&... args) {
  return Failure(Error{fmt::format("{}: {}", fmt::format(format, std::forward<Args>(args)...),
                                   std::generic_category().message(code)),
                       code});
}

// Passes on the error of a failed result of any type.
template <typename T>
Failure propagate(const Result<T>& result) {
  return Failure(result.error());
}

}  // namespace gputrace
