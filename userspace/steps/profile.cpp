#include "steps/profile.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/order.h"
#include "base/share.h"

namespace gputrace::steps {
namespace {

constexpr std::size_t kLinesOfAPhase = 3;
constexpr double kSmallestLine = 0.005;

struct Tally {
  const SampledStack* stack = nullptr;
  double time = 0;
  double time_in_steps = 0;
  double time_in_slow_steps = 0;
  std::map<std::pair<std::string_view, int>, std::pair<double, const Place*>> inner;
};

using LineKey = std::tuple<Phase, int, std::string_view>;

std::pair<std::string_view, int> file_and_number(const Place& place) {
  return {place.file ? std::string_view(*place.file) : "", place.line.value_or(0)};
}

StepLine line_of(Phase phase, const Tally& tally, double share) {
  StepLine line{phase, rounded_share(share), tally.stack->place};
  double longest = tally.time / 4;
  for (const auto& [key, inner] : tally.inner) {
    if (inner.first > longest)
      std::tie(longest, line.inner_place) = std::pair(inner.first, *inner.second);
  }
  return line;
}

struct Totals {
  std::map<LineKey, Tally> lines;
  std::uint32_t samples = 0;
  double time = 0;
  double cpu_wait = 0;
  double cpu_wait_in_steps = 0;
  double cpu_wait_in_slow_steps = 0;
};

// Compares the slow steps with as many usual ones.
std::optional<SlowSteps> slow_steps_of(const Totals& totals, std::size_t slow, std::size_t all) {
  if (slow == 0 || slow == all) return std::nullopt;
  const double ratio = static_cast<double>(slow) / static_cast<double>(all - slow);
  const auto extra = [&](double whole, double in_slow) {
    return in_slow - (whole - in_slow) * ratio;
  };
  double extra_time = 0;
  const std::pair<const LineKey, Tally>* top = nullptr;
  double top_extra = 0;
  for (const auto& entry : totals.lines) {
    const double own = extra(entry.second.time_in_steps, entry.second.time_in_slow_steps);
    extra_time += own;
    if (std::get<Phase>(entry.first) != Phase::peers && own > top_extra)
      std::tie(top, top_extra) = std::pair(&entry, own);
  }
  if (extra_time <= 0) return std::nullopt;
  SlowSteps found{
      static_cast<std::uint32_t>(slow),
      rounded_share(extra(totals.cpu_wait_in_steps, totals.cpu_wait_in_slow_steps) / extra_time)};
  if (top != nullptr)
    found.line = line_of(std::get<Phase>(top->first), top->second, top_extra / extra_time);
  return found;
}

std::vector<StepLine> top_lines(const Totals& totals) {
  std::vector<StepLine> all;
  for (const auto& [key, tally] : totals.lines) {
    if (tally.time >= kSmallestLine * totals.time)
      all.push_back(line_of(std::get<Phase>(key), tally, tally.time / totals.time));
  }
  order_by(all, [](const StepLine& line) { return -line.share; });
  std::map<Phase, std::size_t> shown;
  std::erase_if(all, [&](const StepLine& line) { return ++shown[line.phase] > kLinesOfAPhase; });
  return all;
}

// None unless there are enough samples from the first of them to the last.
std::vector<Step> covered_steps(const std::deque<Sample>& samples, const std::vector<Step>& steps) {
  std::vector<Step> covered;
  std::ranges::copy_if(steps, std::back_inserter(covered), [&](const Step& step) {
    return step.from >= samples.front().time && step.to <= samples.back().time;
  });
  if (covered.size() < 2) return {};
  const auto among = std::ranges::count_if(samples, [&](const Sample& sample) {
    return sample.time >= covered.front().from && sample.time < covered.back().to;
  });
  return among >= StepProfile::kFewestSamples ? covered : std::vector<Step>();
}

}  // namespace

StepProfile profile_of(const std::deque<Sample>& samples, const std::vector<Step>& steps,
                       bool uses_gpu) {
  if (samples.size() < 2) return {};
  const std::vector<Step> covered = covered_steps(samples, steps);
  const Nanos usual = covered.empty() ? 0 : length_at(steps, 0.5);
  const auto is_slow = [usual](const Step& step) {
    return step.length() > usual + std::max(20 * kMillisecond, usual / 10);
  };
  // A sample stands for the time since the one before, since we too may be kept waiting.
  const Nanos most = 4 * (samples.back().time - samples.front().time) / std::ssize(samples);
  Totals totals;
  auto step = covered.begin();
  for (std::size_t i = 1; i < samples.size(); ++i) {
    const Sample& sample = samples[i];
    while (step != covered.end() && step->to <= sample.time) ++step;
    // The job stepped on in the gaps too, where only the probes were away.
    if (!covered.empty() && (step == covered.end() || sample.time < covered.front().from)) continue;
    const Nanos since = std::max<Nanos>(sample.time - samples[i - 1].time, 1);
    const auto time = static_cast<double>(std::clamp<Nanos>(most, 1, since));
    const double cpu_wait =
        static_cast<double>(sample.cpu_wait) * time / static_cast<double>(since);
    const SampledStack& stack = *sample.stack;
    const auto [file, number] = file_and_number(stack.place);
    Tally& tally = totals.lines[{phase_of(sample, uses_gpu), number, file}];
    tally.stack = &stack;
    tally.time += time;
    if (stack.inner_place) {
      auto& inner = tally.inner[file_and_number(*stack.inner_place)];
      inner = {inner.first + time, &*stack.inner_place};
    }
    ++totals.samples;
    totals.time += time;
    totals.cpu_wait += cpu_wait;
    if (covered.empty() || sample.time < step->from) continue;
    tally.time_in_steps += time;
    totals.cpu_wait_in_steps += cpu_wait;
    if (!is_slow(*step)) continue;
    tally.time_in_slow_steps += time;
    totals.cpu_wait_in_slow_steps += cpu_wait;
  }
  if (totals.samples == 0) return {};
  StepProfile profile{
      .samples = totals.samples,
      .steps = static_cast<std::uint32_t>(covered.size()),
      .cpu_wait = rounded_share(totals.cpu_wait / totals.time),
      .lines = top_lines(totals),
      .slow_steps = slow_steps_of(totals, std::ranges::count_if(covered, is_slow), covered.size())};
  for (const auto& [key, tally] : totals.lines)
    profile.split[std::get<Phase>(key)] += tally.time / totals.time;
  for (const Phase phase : kPhases) profile.split[phase] = rounded_share(profile.split[phase]);
  return profile;
}

}  // namespace gputrace::steps
