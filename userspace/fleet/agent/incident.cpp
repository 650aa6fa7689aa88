#include "fleet/agent/incident.h"

#include <algorithm>

#include "base/text.h"
#include "base/units.h"
#include "fleet/address.h"

namespace gputrace::fleet {
namespace {

constexpr std::size_t kStampLength = std::string_view("20260305T120001.250Z").size();
constexpr std::string_view kIncidentSuffix = ".json";

std::string stamp_of(Nanos wall) {
  std::string stamp = format_timestamp(wall);
  std::erase_if(stamp, [](char c) { return c == '-' || c == ':' || c == 'Z'; });
  return fmt::format("{}.{:03}Z", stamp, wall / kMillisecond % 1000);
}

// The job's owner chose its id. A long one keeps its end, where ids differ.
std::string job_in_name(std::string_view job) {
  constexpr std::size_t kLongest = 180;
  const std::string encoded = percent_encode(job.empty() ? "host" : job);
  return encoded.substr(encoded.size() - std::min(encoded.size(), kLongest));
}

}  // namespace

IncidentName IncidentName::of(const Incident& incident) {
  return {stamp_of(incident.opened_ns), incident.kind, job_in_name(incident.job)};
}

std::optional<IncidentName> IncidentName::parse(std::string_view file_name) {
  if (!file_name.ends_with(kIncidentSuffix) || file_name.find("Z-") != kStampLength - 1)
    return std::nullopt;
  std::string_view rest = file_name.substr(kStampLength + 1);
  rest.remove_suffix(kIncidentSuffix.size());
  const auto kind = enum_from_string<IncidentKind>(rest.substr(0, rest.find('-')));
  if (!kind || !contains(rest, "-")) return std::nullopt;
  return IncidentName{std::string(file_name.substr(0, kStampLength)), *kind,
                      std::string(rest.substr(rest.find('-') + 1))};
}

std::string IncidentName::file_name() const {
  return fmt::format("{}-{}-{}{}", stamp, to_string(kind), job, kIncidentSuffix);
}

}  // namespace gputrace::fleet
