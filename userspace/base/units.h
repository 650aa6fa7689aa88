#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/clock.h"
#include "base/result.h"

namespace gputrace {

// "500ms", "10s", "2m", "1h", "1d"; a bare number is seconds.
Result<Nanos> parse_duration(std::string_view text);

// "1%" gives 0.01. "off" gives 0, which means no limit.
Result<double> parse_budget(std::string_view text);

// "850 ns", "1.25 ms", "12.3 s", "4m 05s", "9h 12m".
std::string format_duration(Nanos duration);

// "512 B", "4 MiB", "1.5 GiB".
std::string format_bytes(std::uint64_t bytes);

// "278,000".
std::string format_count(std::uint64_t count);

// "12:00:01.2 UTC".
std::string format_time_of_day(Nanos wall);

// "2026-03-05T12:00:01Z".
std::string format_timestamp(Nanos wall);

// "0-1,3-7". Sorts, and drops repeats. Past `most` ranges it ends with the number left out.
std::string format_ranges(std::vector<int> numbers, std::size_t most = 12);

}  // namespace gputrace
