#include "probes/call_stats.h"

#include <algorithm>

#include "model/codes.h"

namespace gputrace::probes {
namespace {

CallStats to_call_stats(const FunctionInfo& function, const Counters& counters) {
  const gt_stats& stats = counters.stats;
  CallStats calls{.function = function.symbol, .count = stats.returned, .entered = stats.entered};
  for (const auto& [code, count] : counters.errors) {
    calls.errors += count;
    calls.errors_by_name[result_name(function.api, code)] = count;
  }
  if (stats.entered > 0) calls.idle_ns = monotonic_now() - static_cast<Nanos>(stats.last_entry_ns);
  if (stats.returned == 0) return calls;
  if (function.row != nullptr &&
      function.row->parameters.find_first_of("bn") != std::string_view::npos) {
    calls.bytes = stats.bytes;
  }
  calls.total_ns = stats.total_ns;
  calls.max_ns = stats.max_ns;
  for (int index = 0; index < GT_BUCKETS; ++index) {
    if (stats.buckets[index] == 0) continue;
    calls.histogram.push_back(bucket_bounds(index));
    calls.histogram.back().count = stats.buckets[index];
  }
  return calls;
}

}  // namespace

Bucket bucket_bounds(int index) {
  const auto start = [](int at) -> Nanos {
    if (at == 0) return 0;
    return static_cast<Nanos>(8 + (at - 1) % 8) << (GT_LOWEST_OCTAVE - 3 + (at - 1) / 8);
  };
  return {start(index), start(index + 1)};
}

CallSummary summarise_calls(const CallProgram& program, const Gates& gates,
                            const ProcessCounters& counters) {
  CallSummary summary;
  std::map<std::string, CallStats> by_name;
  for (const auto& [id, counted] : counters) {
    const auto watched = gates.watched(id);
    if (!watched) continue;
    CallStats calls = to_call_stats(program.function(id), counted);
    calls.sampled = watched->share;
    calls.counted = watched->entry_share;
    if (program.function(id).row != nullptr && calls.idle_ns) {
      const Nanos now = monotonic_now();
      const Nanos idle = std::min(*calls.idle_ns, now - watched->entries_since.value_or(now));
      summary.idle_ns = std::min(summary.idle_ns.value_or(idle), idle);
    }
    summary.probe_time +=
        static_cast<Nanos>(counted.stats.entries_charged_ns + counted.stats.returns_charged_ns);
    accumulate(by_name.try_emplace(calls.function, CallStats{calls.function}).first->second, calls);
  }
  for (auto& [name, calls] : by_name) summary.calls.push_back(std::move(calls));
  return summary;
}

CallEvent to_call_event(const CallProgram& program, const gt_call_event& event, int pid) {
  const FunctionInfo& function = program.function(event.frame.function);
  CallEvent call{.pid = pid,
                 .tid = event.tid,
                 .symbol = function.symbol,
                 .function = function.row,
                 .entered_ns = static_cast<Nanos>(event.frame.entered_ns)};
  std::copy_n(event.frame.arguments, GT_ARGUMENTS, call.arguments.begin());
  if (event.kind == GT_EVENT_RETURN) {
    call.returned_ns = event.returned_ns;
    call.result = event.result;
    if (event.has_value != 0) call.created = event.value;
  } else if (event.has_value != 0) {
    call.launched_before = event.value;
  }
  return call;
}

}  // namespace gputrace::probes
