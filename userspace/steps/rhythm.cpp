#include "steps/rhythm.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>
#include <unordered_map>

#include "steps/pattern.h"

namespace gputrace::steps {
namespace {

constexpr std::size_t kFewestSteps = 2;
// A burst of equal calls, such as the broadcasts with which DDP begins, is no rhythm.
constexpr Nanos kShortestRun = 100 * kMillisecond;
constexpr std::uint64_t kLargestScalar = 16;

struct Sequence {
  std::vector<Nanos> times;
  std::vector<std::uint32_t> symbols;
  std::vector<std::uint32_t> gaps;  // how many came before each
};

// Leaves out what does not belong to every step: calls that hardly recur, and the barriers and
// scalars of logging, where those are the lesser part.
Sequence sequence_of(const Beats& beats, std::uint32_t Beat::* symbol) {
  const auto is_scalar = [](const Beat& beat) {
    return beat.label && (beat.label->kind.operation == "barrier" ||
                          beat.label->kind.bytes.value_or(kLargestScalar + 1) <= kLargestScalar);
  };
  std::unordered_map<std::uint32_t, std::size_t> counts;
  for (const Beat& beat : beats) ++counts[beat.*symbol];
  const bool drops_scalars = 2 * std::ranges::count_if(beats, is_scalar) < std::ssize(beats);
  Sequence sequence;
  std::uint32_t gaps = 0;
  for (const Beat& beat : beats) {
    gaps += beat.after_gap ? 1 : 0;
    if (counts[beat.*symbol] <= kFewestSteps || (drops_scalars && is_scalar(beat))) continue;
    sequence.times.push_back(beat.time);
    sequence.symbols.push_back(beat.*symbol);
    sequence.gaps.push_back(gaps);
  }
  // Where shapes vary, what is left is whatever recurred by chance.
  return 2 * sequence.times.size() < beats.size() && !drops_scalars ? Sequence() : sequence;
}

// Some optimizers raise their count by more than one an update. That shows where a look that saw
// no change lies between two that did.
std::uint64_t rise_per_update(const Updates& updates) {
  std::map<std::uint64_t, std::size_t> seen;
  std::size_t isolated = 0;
  for (std::size_t i = 1; i < updates.size(); ++i) {
    if (updates[i].after == updates[i - 1].by) continue;
    ++seen[updates[i].count - updates[i - 1].count];
    ++isolated;
  }
  return 2 * isolated >= updates.size() && !seen.empty() ? seen.begin()->first : 1;
}

struct Range {
  double least = 0;
  double most = 0;

  double middle() const { return (least + most) / 2; }
};

// Over the longest run without a gap that has two updates in it.
std::optional<Range> beats_per_update(const Sequence& sequence, const Updates& updates) {
  const auto beats_until = [&](Nanos time) {
    return std::ranges::upper_bound(sequence.times, time) - sequence.times.begin();
  };
  const auto run_at = [&](Nanos time) {
    return sequence.gaps[std::max<std::ptrdiff_t>(beats_until(time), 1) - 1];
  };
  const Update* first = nullptr;
  std::optional<std::pair<Update, Update>> best;
  for (const Update& update : updates) {
    if (update.after < sequence.times.front()) continue;
    const bool may_be_in_gap = beats_until(update.by) < std::ssize(sequence.times) &&
                               sequence.gaps[beats_until(update.by)] != run_at(update.after);
    if (may_be_in_gap || update.after > sequence.times.back()) continue;
    if (first == nullptr || run_at(first->after) != run_at(update.by)) first = &update;
    if (update.count - first->count > (best ? best->second.count - best->first.count : 0))
      best = {*first, update};
  }
  if (!best) return std::nullopt;
  const auto& [from, to] = *best;
  const double count =
      static_cast<double>(to.count - from.count) / static_cast<double>(rise_per_update(updates));
  return Range{static_cast<double>(beats_until(to.after) - beats_until(from.by)) / count,
               static_cast<double>(beats_until(to.by) - beats_until(from.after)) / count};
}

std::vector<Step> steps_between(const Sequence& sequence, const std::vector<std::size_t>& marks,
                                std::size_t turns) {
  std::vector<Step> steps;
  for (std::size_t to = marks.size(); to > turns;) {
    const std::size_t first = marks[to - 1 - turns];
    const std::size_t last = marks[to - 1];
    const bool whole = sequence.gaps[first] == sequence.gaps[last];
    if (whole) steps.push_back({sequence.times[first], sequence.times[last]});
    to -= whole ? turns : 1;
  }
  std::ranges::reverse(steps);
  return steps;
}

Nanos time_of(std::span<const Step> run) {
  return run.back().to - run.front().from;
}

// Calls that come at random, as a server's do, repeat too. Steps have a usual length.
bool has_usual_length(const std::vector<Step>& steps) {
  constexpr double kUsualShare = 0.42;
  std::vector<Nanos> lengths;
  lengths.reserve(steps.size());
  for (const Step& step : steps) lengths.push_back(step.length());
  std::ranges::sort(lengths);
  const auto needed =
      std::max<std::size_t>(2, std::ceil(kUsualShare * static_cast<double>(lengths.size())));
  for (std::size_t i = 0; i + needed <= lengths.size(); ++i) {
    if (lengths[i + needed - 1] <= lengths[i] + lengths[i] / 2) return true;
  }
  return false;
}

// Nothing tells one sync from another that is made in the same way, but the time between them may.
std::size_t turns_by_timing(const std::vector<Step>& turns) {
  constexpr std::size_t kMostTurns = 4;
  const auto mismatches = [&](std::size_t apart) {
    std::size_t count = 0;
    for (std::size_t i = apart; i < turns.size(); ++i) {
      const auto [less, more] = std::minmax({turns[i].length(), turns[i - apart].length()});
      count += more > less + less / 2 + kMillisecond ? 1 : 0;
    }
    return count;
  };
  const std::size_t adjacent = mismatches(1);
  for (std::size_t apart = 2; apart <= kMostTurns && 4 * apart <= turns.size(); ++apart) {
    if (5 * adjacent >= 2 * turns.size() && 4 * mismatches(apart) < adjacent) return apart;
  }
  return 1;
}

// How many of the last marks are of a step that has not ended, so that a step ends where the job
// would say that it does, and not among its batches. An update is known only to lie between two
// looks, with perhaps several marks between them, so the latest ones vote.
std::size_t marks_ahead(const Sequence& sequence, const std::vector<std::size_t>& marks,
                        std::size_t turns, const Updates& updates) {
  constexpr std::size_t kVoters = 16;
  const auto marks_after = [&](Nanos time) -> std::size_t {
    return marks.end() - std::ranges::upper_bound(marks, time, {}, [&](std::size_t mark) {
             return sequence.times[mark];
           });
  };
  std::vector<std::size_t> votes(turns);
  for (const Update& update : updates | std::views::reverse | std::views::take(kVoters)) {
    const std::size_t fewest = marks_after(update.by);
    const std::size_t most = std::min(marks_after(update.after), fewest + turns - 1);
    for (std::size_t ahead = fewest; ahead <= most; ++ahead) ++votes[ahead % turns];
  }
  return std::ranges::max_element(votes) - votes.begin();
}

Rhythm rhythm_in(const Sequence& sequence, StepSource source, const Updates& updates) {
  if (sequence.times.size() <= kFewestSteps) return {};
  const std::optional<Range> per_update = beats_per_update(sequence, updates);
  const std::size_t longest =
      per_update ? static_cast<std::size_t>(per_update->most * 1.25) : sequence.times.size();
  Pattern pattern = find_pattern(sequence.symbols, sequence.times, longest);
  if (pattern.marks.empty()) return {};
  Rhythm rhythm{source, false, steps_between(sequence, pattern.marks, 1)};
  const auto period = static_cast<double>(pattern.period);
  if (per_update && per_update->most - per_update->least <= period) {
    const double turns = std::max(1.0, std::round(per_update->middle() / period));
    if (turns * period < per_update->least * 0.8 || turns * period > per_update->most * 1.25)
      return {};
    if (turns >= static_cast<double>(pattern.marks.size())) return {};
    pattern.marks.resize(pattern.marks.size() -
                         marks_ahead(sequence, pattern.marks, std::lround(turns), updates));
    rhythm = {source, true, steps_between(sequence, pattern.marks, std::lround(turns))};
  } else if (source == StepSource::syncs) {
    rhythm.steps = steps_between(sequence, pattern.marks, turns_by_timing(rhythm.steps));
  }
  const std::vector<Step>& steps = rhythm.steps;
  if (steps.size() < kFewestSteps || time_of(steps) < kShortestRun) return {};
  return rhythm.by_optimizer || has_usual_length(steps) ? rhythm : Rhythm();
}

// Each end is known only to lie between two looks. Where several updates do, they share the time.
Rhythm rhythm_of_updates(const Updates& updates) {
  constexpr Nanos kMostKept = 4096;
  Rhythm rhythm{StepSource::optimizer, true};
  const std::uint64_t rise = rise_per_update(updates);
  std::optional<Nanos> from;
  for (std::size_t i = 0; i < updates.size(); ++i) {
    const Update& update = updates[i];
    const auto count = static_cast<Nanos>(
        std::max<std::uint64_t>(i > 0 ? (update.count - updates[i - 1].count) / rise : 1, 1));
    const Nanos to = update.by - (update.by - update.after) / (2 * count);
    // The first may be the last of many, and then its time is not known as well as the others'.
    if (from && (i > 1 || count == 1)) {
      const auto before = [&](Nanos steps) { return to - (to - *from) * steps / count; };
      for (Nanos n = std::min(count, kMostKept); n > 0; --n)
        rhythm.steps.push_back({before(n), before(n - 1)});
    }
    from = to;
    if (std::ssize(rhythm.steps) > 2 * kMostKept)
      rhythm.steps.erase(rhythm.steps.begin(), rhythm.steps.end() - kMostKept);
  }
  return rhythm.steps.size() >= kFewestSteps ? rhythm : Rhythm();
}

// A pattern that the optimizer has not vouched for must at least agree with it. And the few steps
// of a window, which the probes slow down, are worth less than its count of them all.
void check_against(const Rhythm& updates, std::vector<Rhythm>& found) {
  const Nanos usual = length_at(updates.steps, 0.5);
  const Nanos long_run = std::min(kSecond, time_of(last_run(updates.steps)) / 2);
  std::erase_if(found, [&](const Rhythm& other) {
    if (other.source != StepSource::collectives && time_of(last_run(other.steps)) < long_run)
      return true;
    return !other.by_optimizer && std::abs(length_at(other.steps, 0.5) - usual) > usual / 3;
  });
  for (Rhythm& other : found) other.by_optimizer = true;
}

}  // namespace

Nanos length_at(const std::vector<Step>& steps, double share) {
  std::vector<Nanos> lengths;
  lengths.reserve(steps.size());
  for (const Step& step : steps) lengths.push_back(step.length());
  const double position = share * static_cast<double>(lengths.size() - 1);
  const auto above = lengths.begin() + std::lround(std::ceil(position));
  std::nth_element(lengths.begin(), above, lengths.end());
  if (above == lengths.begin()) return *above;
  const auto gap = static_cast<double>(*above - *std::max_element(lengths.begin(), above));
  return *above - std::llround(gap * (std::ceil(position) - position));
}

std::span<const Step> last_run(std::span<const Step> steps) {
  std::size_t first = steps.size() - 1;
  while (first > 0 && steps[first - 1].to == steps[first].from) --first;
  return steps.subspan(first);
}

Rhythm find_rhythm(const Evidence& evidence) {
  std::vector<Rhythm> found;
  for (const auto& [beats, source] : {std::pair(&evidence.recorded, StepSource::collectives),
                                      {&evidence.probed, StepSource::collectives},
                                      {&evidence.graph_launches, StepSource::graph_launches},
                                      {&evidence.syncs, StepSource::syncs}}) {
    for (const auto symbol : {&Beat::exact, &Beat::loose}) {
      Rhythm rhythm = rhythm_in(sequence_of(*beats, symbol), source, evidence.updates);
      if (rhythm.steps.empty()) continue;
      found.push_back(std::move(rhythm));
      break;
    }
  }
  if (Rhythm updates = rhythm_of_updates(evidence.updates); !updates.steps.empty()) {
    check_against(updates, found);
    found.push_back(std::move(updates));
  }
  // Training may sync many times in a step, or once in many. So syncs alone do not tell its step.
  std::erase_if(found, [&](const Rhythm& rhythm) {
    return rhythm.source == StepSource::syncs && !rhythm.by_optimizer &&
           evidence.no_optimizer_until < rhythm.steps.front().from;
  });
  // A source that fell silent while another went on, as the recorder does once a graph replays.
  Nanos latest = 0;
  for (const Rhythm& rhythm : found) latest = std::max(latest, rhythm.steps.back().to);
  for (Rhythm& rhythm : found) {
    if (latest - rhythm.steps.back().to <= kSecond + 3 * length_at(rhythm.steps, 0.9))
      return std::move(rhythm);
  }
  return {};
}

}  // namespace gputrace::steps
