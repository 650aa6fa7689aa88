#include "fleet/agent/log.h"

#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "base/units.h"

namespace gputrace::fleet {

std::string format_log_fields(const LogFields& fields) {
  std::string line;
  for (const auto& [key, text] : fields) {
    const std::string value = printable(text);
    line += fmt::format("{}{}=", line.empty() ? "" : " ", key);
    if (!value.empty() && value.find_first_of(" \"=\\") == std::string::npos) {
      line += value;
      continue;
    }
    line += '"';
    for (const char c : value) {
      if (c == '"' || c == '\\') line += '\\';
      line += c;
    }
    line += '"';
  }
  return line;
}

void log_event(Severity level, std::string_view event, const LogFields& fields) {
  std::ignore = write_all(
      STDERR_FILENO, fmt::format("time={} level={} event={} {}\n", format_timestamp(wall_now()),
                                 to_string(level), event, format_log_fields(fields)));
}

}  // namespace gputrace::fleet
