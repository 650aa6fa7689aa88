#include "base/units.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <optional>
#include <utility>

namespace gputrace {
namespace {

// A non-negative decimal number, and the text after it.
std::optional<std::pair<double, std::string_view>> leading_decimal(std::string_view text) {
  double value = 0;
  const auto [end, error] =
      std::from_chars(text.data(), text.data() + text.size(), value, std::chars_format::fixed);
  if (error != std::errc() || !std::isfinite(value) || std::signbit(value)) return std::nullopt;
  return std::pair{value, text.substr(end - text.data())};
}

std::string three_digits(double value) {
  if (value >= 99.95) return fmt::format("{:.0f}", value);
  return fmt::format("{:.{}f}", value, value >= 9.995 ? 1 : 2);
}

std::tm utc_calendar(Nanos wall) {
  const std::time_t seconds = wall / kSecond;
  std::tm calendar{};
  gmtime_r(&seconds, &calendar);
  return calendar;
}

}  // namespace

Result<Nanos> parse_duration(std::string_view text) {
  constexpr std::array<std::pair<std::string_view, Nanos>, 6> kUnits{{{"", kSecond},
                                                                      {"ms", kMillisecond},
                                                                      {"s", kSecond},
                                                                      {"m", kMinute},
                                                                      {"h", kHour},
                                                                      {"d", 24 * kHour}}};
  constexpr double kLongest = 3650.0 * 24 * kHour;
  if (const auto number = leading_decimal(text)) {
    for (const auto& [suffix, unit] : kUnits) {
      if (number->second != suffix) continue;
      const double duration = number->first * static_cast<double>(unit);
      if (duration < 1) return fail("'{}' is no time at all; give one such as 10s", text);
      if (duration > kLongest) return fail("'{}' is over ten years; give a shorter time", text);
      return std::llround(duration);
    }
  }
  return fail("'{}' is not a duration; write it like 500ms, 10s, 2m or 1h", text);
}

Result<double> parse_budget(std::string_view text) {
  if (text == "off") return 0.0;
  const auto number = leading_decimal(text);
  if (!number || number->second != "%" || number->first <= 0 || number->first > 100) {
    return fail("'{}' is not a budget; write a percentage above 0, such as 1%, or 'off'", text);
  }
  return number->first / 100;
}

std::string format_duration(Nanos duration) {
  const auto in = [duration](Nanos unit) {
    return three_digits(static_cast<double>(duration) / static_cast<double>(unit));
  };
  if (duration < kMicrosecond) return fmt::format("{} ns", duration);
  if (duration < kMillisecond) return in(kMicrosecond) + " µs";
  if (duration < kSecond) return in(kMillisecond) + " ms";
  if (duration < kMinute) return in(kSecond) + " s";
  if (duration < kHour) {
    return fmt::format("{}m {:02}s", duration / kMinute, duration % kMinute / kSecond);
  }
  return fmt::format("{}h {:02}m", duration / kHour, duration % kHour / kMinute);
}

std::string format_bytes(std::uint64_t bytes) {
  constexpr std::array kNames{"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  auto value = static_cast<double>(bytes);
  std::size_t unit = 0;
  for (; value >= 1024; ++unit) value /= 1024;
  return fmt::format("{:.{}f} {}", value, value == std::floor(value) ? 0 : 1, kNames[unit]);
}

std::string format_count(std::uint64_t count) {
  std::string digits = std::to_string(count);
  for (std::size_t at = digits.size(); at > 3; at -= 3) digits.insert(at - 3, ",");
  return digits;
}

std::string format_time_of_day(Nanos wall) {
  const std::tm time = utc_calendar(wall);
  return fmt::format("{:02}:{:02}:{:02}.{} UTC", time.tm_hour, time.tm_min, time.tm_sec,
                     wall % kSecond / (100 * kMillisecond));
}

std::string format_timestamp(Nanos wall) {
  const std::tm time = utc_calendar(wall);
  return fmt::format("{}-{:02}-{:02}T{:02}:{:02}:{:02}Z", time.tm_year + 1900, time.tm_mon + 1,
                     time.tm_mday, time.tm_hour, time.tm_min, time.tm_sec);
}

std::string format_ranges(std::vector<int> numbers, std::size_t most) {
  std::sort(numbers.begin(), numbers.end());
  numbers.erase(std::unique(numbers.begin(), numbers.end()), numbers.end());
  std::string text;
  for (std::size_t first = 0, ranges = 0; first < numbers.size(); ++ranges) {
    if (ranges == most) return text + fmt::format(" and {} more", numbers.size() - first);
    std::size_t last = first;
    while (last + 1 < numbers.size() && numbers[last + 1] - 1 == numbers[last]) ++last;
    text += fmt::format("{}{}", first == 0 ? "" : ",", numbers[first]);
    if (last > first) text += fmt::format("-{}", numbers[last]);
    first = last + 1;
  }
  return text;
}

}  // namespace gputrace
