#include "steps/watch.h"

#include <algorithm>
#include <limits>

#include "base/hash.h"
#include "steps/call_times.h"
#include "steps/profile.h"
#include "steps/sampling_thread.h"

namespace gputrace::steps {
namespace {

constexpr std::size_t kMostBeats = 4096;
constexpr std::size_t kMostUpdates = 1024;
constexpr std::size_t kUpdatesThatSettle = 4;
constexpr std::size_t kMostProbedLabels = 256;
constexpr std::size_t kMostVotes = 1024;
constexpr std::size_t kMostSteps = 2048;
// The reports of this many ranks are read together, so each must say less.
constexpr int kLargeJob = 1024;

template <typename T>
void keep_latest(std::deque<T>& items, T item, std::size_t most) {
  items.push_back(std::move(item));
  if (items.size() > most) items.pop_front();
}

void add_beat(Beats& beats, Beat beat) {
  // Two threads' calls come out of order by a little. By more, the clock was set.
  if (!beats.empty() && beat.time < beats.back().time - kSecond) beats.clear();
  if (!beats.empty()) beat.time = std::max(beat.time, beats.back().time);
  keep_latest(beats, std::move(beat), kMostBeats);
}

BeatLabel label_of(const CallEvent& call) {
  const Arguments arguments = decode_arguments(*call.function, call.arguments);
  return {{},
          arguments.communicator,
          "nccl",
          {std::string(call.function->operation()), arguments.bytes}};
}

void describe_rhythm(const Rhythm& rhythm, std::size_t most_recent, Steps& steps) {
  const std::vector<Step>& all = rhythm.steps;
  if (all.empty()) return;
  Nanos total = 0;
  for (const Step& step : all) total += step.length();
  steps = {.count = static_cast<std::uint32_t>(all.size()),
           .p50_ns = length_at(all, 0.5),
           .p99_ns = length_at(all, 0.99),
           .mean_ns = total / std::ssize(all),
           .source = rhythm.source,
           .by_optimizer = rhythm.by_optimizer};
  const auto recent = last_run(std::span(all).last(std::min(all.size(), most_recent)));
  steps.recent_time_ns = recent.front().from;
  for (const Step& step : recent) steps.recent_us.push_back(to_microseconds(step.length()));
}

}  // namespace

Watch::Watch(int pid, WatchOptions options)
    : pid_(pid), options_(options), tree_(options.always_on ? 1024 : 16384) {}
Watch::Watch(Watch&&) noexcept = default;
Watch& Watch::operator=(Watch&&) noexcept = default;
Watch::~Watch() = default;

void Watch::follow(const std::shared_ptr<const target::AddressSpace>& space) {
  was_followed_ = true;
  if (!thread_) {
    thread_ = std::make_unique<SamplingThread>(Follower(pid_, options_.always_on),
                                               options_.always_on ? 3 * kSecond : 10 * kMillisecond,
                                               space);
  } else if (space_.lock() != space) {
    thread_->on_libraries(space);
  }
  space_ = space;
  take_hauls();
}

void Watch::stop() {
  if (!thread_) return;
  take_hauls();
  thread_.reset();
  summary_due_ = 0;
}

void Watch::release(const Process& process) {
  Watch ended(pid_, options_);
  if (was_followed_) ended.summary_ = summarise(process);
  *this = std::move(ended);
}

void Watch::take_hauls() {
  for (Haul& haul : thread_->take()) {
    tid_ = haul.tid;
    for (Beat& beat : haul.recorded) add_beat(evidence_.recorded, std::move(beat));
    if (haul.has_new_optimizer) evidence_.updates.clear();
    evidence_.no_optimizer_until = haul.no_optimizer_until;
    if (!haul.updates.empty()) last_update_ = haul.updates.back().by - monotonic_to_wall(0);
    // The first ones may overturn what was taken for a step.
    if (!haul.updates.empty() && evidence_.updates.size() < kUpdatesThatSettle) summary_due_ = 0;
    for (const Update& update : haul.updates) keep_latest(evidence_.updates, update, kMostUpdates);
    for (Sample& sample : haul.samples) {
      tree_.add(*sample.stack);
      keep_latest(samples_, std::move(sample), options_.always_on ? 512 : 8192);
    }
  }
}

void Watch::on_call(const CallEvent& call, std::uint64_t epoch) {
  if (call.function == nullptr) return;
  const CallKind kind = call.function->kind;
  const bool is_transfer = kind == CallKind::send || kind == CallKind::receive;
  Beats* beats = kind == CallKind::sync                        ? &evidence_.syncs
                 : kind == CallKind::graph_launch              ? &evidence_.graph_launches
                 : kind == CallKind::collective || is_transfer ? &evidence_.probed
                                                               : nullptr;
  if (beats == nullptr) return;
  const Nanos offset = monotonic_to_wall(0);
  if (call.returned_ns) {
    if (kind == CallKind::sync)
      keep_latest(waits_, {call.entered_ns + offset, *call.returned_ns + offset, call.tid},
                  kMostBeats);
    return;
  }
  const auto argument = [&](char letter) {
    return raw_argument(*call.function, call.arguments, letter).value_or(0);
  };
  const std::uint64_t loose = mix(mix(mix(1, call.symbol), argument('c')), argument('p'));
  const std::uint64_t exact = kind == CallKind::graph_launch
                                  ? mix(loose, call.arguments[0])
                                  : mix(mix(loose, argument('n')), argument('t'));
  Beat beat{.time = call.entered_ns + offset,
            .exact = static_cast<std::uint32_t>(exact),
            .loose = static_cast<std::uint32_t>(loose),
            .after_gap = std::exchange(epochs_.try_emplace(call.symbol, epoch).first->second,
                                       epoch) != epoch};
  if (kind == CallKind::collective) {
    if (labels_.size() == kMostProbedLabels) labels_.clear();
    auto& label = labels_[beat.exact];
    if (!label) label = std::make_shared<const BeatLabel>(label_of(call));
    beat.label = label;
    if (call.launched_before && traits_of(operation_kind(label->kind.operation)).counted)
      beat.sequence = *call.launched_before + 1;
  }
  add_beat(*beats, std::move(beat));
}

void Watch::on_thread(const Thread& thread, const Call* call) {
  if (thread.tid != tid_ || thread.python_stack.empty()) return;
  std::uint64_t hash = 0;
  for (const PythonFrame& frame : thread.python_stack) hash = hash_frame(hash, frame);
  const CallKind kind = call != nullptr ? kind_of(call->function) : CallKind::other;
  const bool waits = kind == CallKind::sync || kind == CallKind::copy;
  if (gpu_votes_.contains(hash) || (waits && gpu_votes_.size() < kMostVotes))
    gpu_votes_[hash] += waits ? 1 : -1;
}

// A sync is reported when it returns, which is after the samples that fell within it.
void Watch::mark_syncs() const {
  auto wait = waits_.begin();
  for (Sample& sample : samples_) {
    while (wait != waits_.end() && wait->to < sample.time) ++wait;
    const auto votes = gpu_votes_.find(sample.stack->hash);
    sample.in_sync |= (votes != gpu_votes_.end() && votes->second > 0) ||
                      (wait != waits_.end() && wait->from <= sample.time &&
                       (wait->tid == tid_ || sample.stack->in_backward));
  }
}

Steps Watch::summarise(const Process& process) const {
  const bool is_brief = options_.always_on || process.world_size > kLargeJob;
  Rhythm rhythm = find_rhythm(evidence_);
  if (rhythm.steps.size() > kMostSteps)
    rhythm.steps.erase(rhythm.steps.begin(), rhythm.steps.end() - kMostSteps);
  Steps steps;
  describe_rhythm(rhythm, is_brief ? 256 : kMostSteps, steps);
  const bool by_recorder =
      !evidence_.recorded.empty() &&
      (evidence_.probed.empty() ||
       evidence_.probed.back().time < evidence_.recorded.back().time + kMinute);
  steps.collectives = call_times_of(by_recorder ? evidence_.recorded : evidence_.probed,
                                    is_brief ? 512 : kMostBeats);
  mark_syncs();
  const bool uses_gpu = !process.devices.empty() || !waits_.empty();
  if (StepProfile profile = profile_of(samples_, rhythm.steps, uses_gpu); profile.samples > 0) {
    tree_.describe(profile, options_.whole_stacks ? SIZE_MAX : (is_brief ? 48 : 256));
    steps.profile = std::move(profile);
  }
  return steps;
}

void Watch::describe(Process& process, bool fresh) const {
  if (const Nanos now = monotonic_now(); was_followed_ && (fresh || now >= summary_due_)) {
    summary_ = summarise(process);
    const bool is_dear = summary_->count > 0 && summary_->source != StepSource::optimizer;
    const Nanos period = options_.always_on ? (is_dear ? 20 : 4) * kSecond : kSecond;
    summary_due_ = thread_ ? now + period : std::numeric_limits<Nanos>::max();
  }
  process.steps = summary_;
}

}  // namespace gputrace::steps
