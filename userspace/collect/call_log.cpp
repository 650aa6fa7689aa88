#include "collect/call_log.h"

#include <algorithm>

#include "base/units.h"
#include "model/codes.h"

namespace gputrace::collect {
namespace {

constexpr std::size_t kMostFailedCalls = 16;
constexpr std::size_t kMostReturnedCalls = 16;
constexpr std::size_t kMostTimelineCalls = 20'000;

template <typename Calls>
std::vector<PastCall> on_wall_clock(const Calls& calls) {
  const Nanos offset = monotonic_to_wall(0);
  std::vector<PastCall> converted(calls.begin(), calls.end());
  for (PastCall& call : converted) call.time_ns += offset;
  return converted;
}

}  // namespace

void CallLog::on_return(const CallEvent& event) {
  PastCall call{.function = std::string(event.symbol),
                .tid = event.tid,
                .time_ns = event.entered_ns,
                .duration_ns = *event.returned_ns - event.entered_ns};
  const Api api = event.symbol.starts_with("nccl") ? Api::nccl : Api::cuda;
  if (is_failure(api, event.result)) {
    call.error = result_name(api, event.result);
    const bool known = std::any_of(failed_.begin(), failed_.end(), [&](const PastCall& other) {
      return other.function == call.function && other.error == call.error;
    });
    if (!known && failed_.size() < kMostFailedCalls) failed_.push_back(call);
  }
  if (call.duration_ns >= stuck_after_) note_late_return(call);
  if (!keep_timeline_) return;
  timeline_.push_back(std::move(call));
  if (timeline_.size() > kMostTimelineCalls) {
    timeline_.pop_front();
    ++dropped_;
  }
}

void CallLog::note_late_return(PastCall call) {
  const auto same = std::find_if(returned_.begin(), returned_.end(), [&](const PastCall& other) {
    return other.tid == call.tid && other.time_ns == call.time_ns;
  });
  if (same != returned_.end()) {
    if (!call.duration_is_lower_bound) *same = std::move(call);
    return;
  }
  post(*notices_, {Notice::Kind::returned, pid_,
                   fmt::format("pid {}: {} returned after {}{}", pid_, call.function,
                               call.duration_is_lower_bound ? "at least " : "",
                               format_duration(call.duration_ns))});
  returned_.push_back(std::move(call));
  if (returned_.size() > kMostReturnedCalls) returned_.pop_front();
}

void CallLog::end(int tid, const OpenCall& open, Nanos time) {
  if (!open.call.stuck) return;
  note_late_return({open.call.function, tid, open.since, time - open.since, true});
}

void CallLog::on_sample(std::map<int, OpenCall> calls, Nanos time) {
  for (const auto& [tid, before] : open_) {
    const auto now = calls.find(tid);
    if (now == calls.end() || now->second.since > before.seen_at) end(tid, before, before.seen_at);
  }
  for (const auto& [tid, open] : calls) {
    const auto before = open_.find(tid);
    if (!open.call.stuck || (before != open_.end() && before->second.call.stuck)) continue;
    post(*notices_,
         {Notice::Kind::stuck, pid_,
          fmt::format("pid {}: thread {} has been stuck in {} for {}{}", pid_, tid,
                      open.call.function, open.call.age_is_lower_bound ? "at least " : "",
                      format_duration(open.seen_at - open.since))});
  }
  open_ = std::move(calls);
  sampled_at_ = time;
  oldest_unsampled_entry_.reset();
}

void CallLog::on_thread(const gt_thread_calls& thread, std::optional<std::string_view> polls) {
  if (polls) polls_[thread.tid] = *polls;
  if (const auto open = open_.find(thread.tid); open != open_.end()) {
    if (const auto time = open->second.ended(thread)) {
      end(thread.tid, open->second, *time);
      open_.erase(open);
    }
  }
  for (std::uint32_t down = 0; down < std::min<std::uint32_t>(thread.depth, GT_FRAMES); ++down) {
    const gt_frame& frame = thread.frames[(thread.top - down) % GT_FRAMES];
    const auto entered = static_cast<Nanos>(frame.entered_ns);
    // A frame that was old enough at the last sample has been judged, and may be a stale one.
    if (entered + stuck_after_ > sampled_at_) {
      oldest_unsampled_entry_ = std::min(oldest_unsampled_entry_.value_or(entered), entered);
    }
  }
}

std::optional<Nanos> CallLog::next_due() const {
  std::optional<Nanos> oldest = oldest_unsampled_entry_;
  for (const auto& [tid, open] : open_) {
    const bool proven = open.since < open.seen_at && open.since + stuck_after_ > sampled_at_;
    if (proven) oldest = std::min(oldest.value_or(open.since), open.since);
  }
  return oldest ? std::optional(*oldest + stuck_after_) : std::nullopt;
}

bool CallLog::any_needs_probe() const {
  return std::any_of(open_.begin(), open_.end(),
                     [](const auto& entry) { return entry.second.needs_probe; });
}

void CallLog::describe(Process& process, Nanos now, bool with_timeline) const {
  for (Thread& thread : process.threads) {
    if (const auto polls = polls_.find(thread.tid); polls != polls_.end()) {
      thread.polls = polls->second;
    }
    const auto found = open_.find(thread.tid);
    if (found == open_.end()) continue;
    const OpenCall& open = found->second;
    thread.call = open.call;
    // The probes would have shown the end of a call that they follow.
    const bool followed = open.id && open.since < open.seen_at;
    thread.call->age_ns = std::max<Nanos>((followed ? now : open.seen_at) - open.since, 0);
  }
  // A probe tells more of an error than memory does.
  std::erase_if(process.failed_calls, [&](const PastCall& read) {
    return std::ranges::count(failed_, read.error, &PastCall::error) > 0;
  });
  std::ranges::move(on_wall_clock(failed_), std::back_inserter(process.failed_calls));
  process.returned_calls = on_wall_clock(returned_);
  if (with_timeline) process.timeline = on_wall_clock(timeline_);
}

}  // namespace gputrace::collect
