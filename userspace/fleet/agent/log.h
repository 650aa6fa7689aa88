#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "model/finding.h"

namespace gputrace::fleet {

using LogFields = std::vector<std::pair<std::string_view, std::string>>;

// key=value pairs on one line, quoted where needed, as logfmt has it.
std::string format_log_fields(const LogFields& fields);

// Writes one such line to standard error, beginning with time, level and event.
void log_event(Severity level, std::string_view event, const LogFields& fields);

}  // namespace gputrace::fleet
