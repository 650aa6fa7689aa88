#include "model/steps.h"

#include <fmt/format.h>

#include "base/text.h"

namespace gputrace {
namespace {

constexpr auto kShareOfPhase =
    std::to_array({&Split::blocked, &Split::data, &Split::gpu, &Split::peers, &Split::python,
                   &Split::native, &Split::blocked});

}  // namespace

double& Split::operator[](Phase phase) {
  return this->*kShareOfPhase.at(static_cast<std::size_t>(phase));
}

double Split::operator[](Phase phase) const {
  return this->*kShareOfPhase.at(static_cast<std::size_t>(phase));
}

std::string_view phase_verb(Phase phase) {
  constexpr auto kVerbs = std::to_array<std::string_view>(
      {"is spent", "waits for the loader", "waits for the GPU", "waits for peers", "runs Python",
       "runs native code", "sleeps or is blocked"});
  return kVerbs.at(static_cast<std::size_t>(phase));
}

std::string describe_where(const StepLine& line) {
  const auto& inner = line.inner_place;
  if (!inner || !inner->file) return describe(line.place);
  return fmt::format("{} (in it, mostly {})", describe(line.place),
                     file_and_line(base_name(*inner->file), inner->line));
}

std::string describe_main_line(const JobSteps& steps) {
  if (!steps.main_line) return {};
  const StepLine& line = *steps.main_line;
  constexpr double kNearlyAll = 0.85;
  const std::string part = steps.main_line_part < kNearlyAll
                               ? fmt::format("{:.0f}% of that ", steps.main_line_part * 100)
                               : "";
  return fmt::format("{:.0f}% of {} {}, {}{}.", line.share * 100,
                     steps.split_is_of_steps ? "each step" : "the time watched",
                     phase_verb(line.phase), part, describe_where(line));
}

}  // namespace gputrace
