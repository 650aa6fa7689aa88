#include "kernel/log/wrapper.h"

#include <algorithm>
#include <array>
#include <ctime>

#include "base/text.h"

namespace gputrace::kernel {
namespace {

constexpr auto kNowhere = std::string_view::npos;

bool is_digit(char c) {
  return c >= '0' && c <= '9';
}

bool take(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

void skip_blanks(std::string_view& text) {
  while (!text.empty() && (text.front() == ' ' || text.front() == '\t')) text.remove_prefix(1);
}

std::string_view take_word(std::string_view& text) {
  const std::string_view word = text.substr(0, text.find(' '));
  text.remove_prefix(word.size());
  skip_blanks(text);
  return word;
}

std::optional<std::int64_t> take_digits(std::string_view& text, std::size_t most) {
  std::int64_t value = 0;
  std::size_t length = 0;
  for (; length < text.size() && is_digit(text[length]); ++length) {
    if (length == most) return std::nullopt;
    value = value * 10 + (text[length] - '0');
  }
  if (length == 0) return std::nullopt;
  text.remove_prefix(length);
  return value;
}

Nanos take_fraction(std::string_view& text) {
  if (!take(text, ".") && !take(text, ",")) return 0;
  Nanos value = 0;
  for (Nanos unit = kSecond / 10; !text.empty() && is_digit(text.front()); unit /= 10) {
    value += unit * (text.front() - '0');
    text.remove_prefix(1);
  }
  return value;
}

// "51.691440". The limit keeps nanoseconds, and differences of them, within 64 bits.
std::optional<Nanos> take_seconds(std::string_view& text) {
  std::string_view rest = text;
  const auto seconds = take_digits(rest, 10);
  if (!seconds || *seconds > 4'000'000'000 || !rest.starts_with('.')) return std::nullopt;
  const Nanos value = *seconds * kSecond + take_fraction(rest);
  text = rest;
  return value;
}

// "09:13", "09:13:20" or "09:13:20.123456".
std::optional<Nanos> take_time_of_day(std::string_view& text) {
  std::string_view rest = text;
  const auto hours = take_digits(rest, 2);
  const auto minutes = hours && take(rest, ":") ? take_digits(rest, 2) : std::nullopt;
  if (!minutes) return std::nullopt;
  Nanos value = *hours * kHour + *minutes * kMinute;
  if (take(rest, ":")) value += take_digits(rest, 2).value_or(0) * kSecond;
  value += take_fraction(rest);
  text = rest;
  return value;
}

// Words in any language, the day of the month, and a time: "Wed Mar  5 09:13:20", "Mar15 09:13".
std::optional<Nanos> take_date(std::string_view& text) {
  const std::size_t colon = text.substr(0, 40).find(':');
  if (colon == kNowhere || colon < 5 || text[colon - 3] != ' ') return std::nullopt;
  std::string_view rest = text.substr(colon - 2);
  const auto time = take_time_of_day(rest);
  if (!time) return std::nullopt;
  const std::string_view words = text.substr(0, colon - 3);
  const std::size_t last = words.find_last_of("0123456789");
  if (last == kNowhere) return std::nullopt;
  const int tens = last > 0 && is_digit(words[last - 1]) ? words[last - 1] - '0' : 0;
  text = rest;
  return (tens * 10 + words[last] - '0') * 24 * kHour + *time;
}

std::optional<Nanos> take_zone(std::string_view& text) {
  if (take(text, "Z") || take(text, " UTC")) return 0;
  const int sign = take(text, "+") ? 1 : take(text, "-") ? -1 : 0;
  const auto digits = sign != 0 ? take_digits(text, 4) : std::nullopt;
  if (!digits) return std::nullopt;
  const std::int64_t zone =
      take(text, ":") ? *digits * 100 + take_digits(text, 2).value_or(0) : *digits;
  return sign * (zone / 100 * kHour + zone % 100 * kMinute);
}

// "2025-03-05T09:13:20.691440+01:00".
bool take_iso_date(std::string_view& text, LogRecord& record) {
  std::string_view rest = text;
  const auto year = take_digits(rest, 4);
  const auto month = year && take(rest, "-") ? take_digits(rest, 2) : std::nullopt;
  const auto day = month && take(rest, "-") ? take_digits(rest, 2) : std::nullopt;
  const auto time =
      day && (take(rest, "T") || take(rest, " ")) ? take_time_of_day(rest) : std::nullopt;
  if (!time || *year < 1970 || *year > 2100) return false;
  std::tm date{.tm_mday = static_cast<int>(*day),
               .tm_mon = static_cast<int>(*month - 1),
               .tm_year = static_cast<int>(*year - 1900)};
  record.clock = ::timegm(&date) * kSecond + *time;
  if (const auto zone = take_zone(rest)) record.wall = *record.clock - *zone;
  record.stamp = text.substr(0, text.size() - rest.size());
  text = rest;
  return true;
}

// "PRI,SEQ,USEC,FLAGS;"
bool take_kmsg_header(std::string_view& text, LogRecord& record) {
  std::string_view rest = text;
  const auto priority = take_digits(rest, 4);
  const auto sequence = priority && take(rest, ",") ? take_digits(rest, 18) : std::nullopt;
  const std::string_view stamp = rest;
  const auto micros = sequence && take(rest, ",") ? take_digits(rest, 15) : std::nullopt;
  const std::size_t end = rest.substr(0, 64).find(';');
  if (!micros || end == kNowhere) return false;
  record.from_user = *priority >= 8;
  record.sequence = *sequence;
  record.uptime = *micros * kMicrosecond;
  record.stamp = stamp.substr(1, stamp.size() - rest.size() - 1);
  text = rest.substr(end + 1);
  return true;
}

// "<3>"
bool take_priority(std::string_view& text, LogRecord& record) {
  std::string_view rest = text;
  const auto priority = take(rest, "<") ? take_digits(rest, 4) : std::nullopt;
  if (!priority || !take(rest, ">")) return false;
  record.from_user = *priority >= 8;
  text = rest;
  return true;
}

// "kern  :err   : "
bool take_facility(std::string_view& text, LogRecord& record) {
  constexpr auto kLevels = std::to_array<std::string_view>(
      {"emerg", "alert", "crit", "err", "warn", "notice", "info", "debug"});
  const std::size_t first = text.substr(0, 10).find(':');
  const std::size_t second = first == kNowhere ? kNowhere : text.substr(0, 18).find(':', first + 1);
  if (second == kNowhere) return false;
  const std::string_view level = trim(text.substr(first + 1, second - first - 1));
  if (std::find(kLevels.begin(), kLevels.end(), level) == kLevels.end()) return false;
  record.from_user = trim(text.substr(0, first)) != "kern";
  text.remove_prefix(second + 1);
  return true;
}

// An uptime, a distance, a date or a caller in square brackets.
bool take_bracket(std::string_view& text, LogRecord& record) {
  const std::size_t end = text.starts_with('[') ? text.substr(0, 64).find(']') : kNowhere;
  if (end == kNowhere) return false;
  std::string_view inside = text.substr(1, end - 1);
  skip_blanks(inside);
  const std::string_view stamp = trim(inside.substr(0, inside.find('<')));
  if (const auto uptime = take_seconds(inside)) {
    record.uptime = uptime;
  } else if (take(inside, "+") || take(inside, "<")) {
    skip_blanks(inside);
    record.delta = take_seconds(inside);
    if (!record.delta) return false;
  } else if (const auto clock = take_date(inside)) {
    record.clock = clock;
  } else {
    const bool caller = (take(inside, "T") || take(inside, "C")) && take_digits(inside, 9);
    // In "[T12][34]: segfault" it is a thread's name.
    if (!caller || !inside.empty() || text.substr(end + 1).starts_with('[')) return false;
    text.remove_prefix(end + 1);
    return true;
  }
  if (record.stamp.empty()) record.stamp = stamp;
  text.remove_prefix(end + 1);
  return true;
}

// "HOST kernel: ", where the host may be missing, or followed by a facility or a time zone.
bool take_kernel_tag(std::string_view& text) {
  if (text.starts_with('[')) return false;
  std::string_view rest = text;
  for (int words = 0; words < 3; ++words) {
    const std::string_view word = take_word(rest);
    if (word == "kernel:" || word == "kernel[0]:" || word == "vmunix:") {
      text = rest;
      return true;
    }
    if (word.ends_with(':')) break;
  }
  return false;
}

// A date that syslog or the journal wrote, and the writer's name after it.
bool take_syslog_header(std::string_view& text, LogRecord& record) {
  if (text.starts_with('[')) return false;
  const std::string_view start = text;
  bool tagged = true;
  if (take_iso_date(text, record)) {
    tagged = !contains(record.stamp, ",");  // dmesg --time-format iso writes a comma
  } else if (const auto clock = take_date(text)) {
    record.clock = clock;
    record.stamp = start.substr(0, start.size() - text.size());
  } else if (const auto seconds = take_seconds(text); seconds > 1'000'000'000 * kSecond) {
    record.clock = record.wall = seconds;
    record.stamp = start.substr(0, start.size() - text.size());
  } else {
    text = start;
    return false;
  }
  skip_blanks(text);
  if (tagged && !take_kernel_tag(text) && !text.starts_with('[')) record.from_user = true;
  return true;
}

bool take_prefixes(std::string_view& text, LogRecord& record) {
  if (take_kmsg_header(text, record)) return true;
  bool found = take_priority(text, record) || take_facility(text, record);
  skip_blanks(text);
  found = take_syslog_header(text, record) || take_kernel_tag(text) || found;
  for (int brackets = 0; brackets < 3 && take_bracket(text, record); ++brackets) {
    found = true;
    skip_blanks(text);
    take_kernel_tag(text);  // journalctl -o short-monotonic
  }
  return found;
}

// What grep, pdsh and the like put in front: "kern.log:12:", "node-3: ".
bool take_labelled_prefixes(std::string_view& text, LogRecord& record) {
  std::string_view rest = text;
  for (int labels = 0; labels < 3; ++labels) {
    const std::size_t end = rest.substr(0, 128).find_first_of(": [");
    if (end == kNowhere || rest[end] != ':') return false;
    rest.remove_prefix(end + 1);
    skip_blanks(rest);
    std::string_view message = rest;
    LogRecord candidate;
    if (take_prefixes(message, candidate)) {
      record = candidate;
      text = message;
      return true;
    }
  }
  return false;
}

void skip_quoting(std::string_view& text) {
  do {
    text.remove_prefix(std::min(text.find_first_not_of(" \t>|`\""), text.size()));
  } while (take(text, "&gt;") || take(text, "- ") || take(text, "* ") || take(text, "# "));
}

// The length of the colour code at the start of `text`, or 0.
std::size_t colour_code_length(std::string_view text) {
  std::string_view rest = text;
  if (take(rest, "\x1b(B")) return 3;
  if (!take(rest, "\x1b[") && !take(rest, "^[[") && !take(rest, "#033[")) return 0;
  const std::size_t end = rest.find_first_not_of("0123456789;:?");
  return end == kNowhere ? text.size() : text.size() - rest.size() + end + 1;
}

bool may_need_cleaning(char c) {
  return c == '\x1b' || c == '^' || c == '#' || c == '\\' || c == '\0' || c == '\xc2' ||
         c == '\xef' || c == '\xe2';
}

}  // namespace

std::string_view clean_line(std::string_view line, std::string& buffer) {
  if (std::none_of(line.begin(), line.end(), [](char c) { return may_need_cleaning(c); })) {
    return line;
  }
  buffer.clear();
  while (!line.empty()) {
    if (const std::size_t length = colour_code_length(line); length > 0) {
      line.remove_prefix(length);
    } else if (take(line, "\\x0a") || take(line, "\\x09") || take(line, "#012") ||
               take(line, "#011") || take(line, "\u00a0") || take(line, "\u202f")) {
      buffer += ' ';
    } else if (!take(line, "\ufeff") && !take(line, "\u200b")) {
      if (line.front() != '\0') buffer += line.front();
      line.remove_prefix(1);
    }
  }
  return buffer;
}

LogRecord unwrap(std::string_view line) {
  LogRecord record;
  skip_quoting(line);
  record.wrapped = take_prefixes(line, record) || take_labelled_prefixes(line, record);
  skip_blanks(line);
  record.text = line;
  return record;
}

LogRecord unwrap_kernel_record(std::string_view record) {
  LogRecord result;
  result.wrapped = take_kmsg_header(record, result) ||
                   (take_priority(record, result) && take_bracket(record, result));
  result.text = record.substr(0, record.find('\n'));
  return result;
}

}  // namespace gputrace::kernel
