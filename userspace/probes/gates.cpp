#include "probes/gates.h"

#include <atomic>

namespace gputrace::probes {
namespace {

std::uint8_t argument_index(const Function* row, char letter) {
  const std::size_t index = row != nullptr ? row->parameters.find(letter) : std::string_view::npos;
  return index < GT_ARGUMENTS ? index : GT_NO_ARGUMENT;
}

bool shapes_history(const FunctionInfo& function) {
  if (function.row == nullptr) return false;
  return function.api == Api::nccl || function.row->kind == CallKind::capture_begin ||
         function.row->kind == CallKind::capture_end;
}

std::uint8_t reporting_flags(CallKind kind) {
  switch (kind) {
    case CallKind::init:
    case CallKind::teardown:
    case CallKind::group_end:
    case CallKind::sync:
      return GT_REPORT_ENTRY | GT_REPORT_RETURN;
    case CallKind::collective:
    case CallKind::send:
    case CallKind::receive:
    case CallKind::group_start:
    case CallKind::graph_launch:
    case CallKind::capture_begin:
    case CallKind::capture_end:
      return GT_REPORT_ENTRY;
    default:
      return 0;
  }
}

bool is_launch(const gt_gate& gate) {
  return gate.work != GT_NO_WORK && gate.work != GT_LOOKUP;
}

}  // namespace

gt_work work_of(const Function* row) {
  if (row == nullptr) return GT_NO_WORK;
  if (row->name == "cuModuleGetFunction" || row->name == "cuLibraryGetKernel") return GT_LOOKUP;
  if (row->name == "cuLaunchKernelEx") return GT_CONFIGURED_KERNEL;
  if (row->kind == CallKind::launch) return GT_KERNEL;
  return row->kind == CallKind::graph_launch ? GT_GRAPH : GT_NO_WORK;
}

void Gates::declare(FunctionId id, const PlannedFunction& function, Api api, int copy,
                    bool report_first_entry) {
  const Function* row = function.row;
  // Only events need them at once. Those of a stuck call are still on its stack when we look.
  const bool uses_stack =
      (reporting_flags(function.kind()) & GT_REPORT_ENTRY) != 0 &&
      row->parameters.find_first_not_of('_', GT_REGISTER_ARGUMENTS) < GT_ARGUMENTS;
  const std::uint8_t datatype = argument_index(row, 't');
  const std::lock_guard lock(mutex_);
  gate(id) = {
      .flags = static_cast<std::uint8_t>(
          reporting_flags(function.kind()) | (uses_stack ? GT_STACK_ARGUMENTS : 0) |
          (program_.options().report_every_return ? GT_REPORT_RETURN : 0) |
          (function.sites.tail_calls ? GT_TAIL_CALLS : 0) |
          (report_first_entry ? GT_REPORT_FIRST_ENTRY : 0) | (api == Api::nccl ? GT_IS_NCCL : 0)),
      .size_argument = argument_index(row, datatype == GT_NO_ARGUMENT ? 'b' : 'n'),
      .datatype_argument = datatype,
      .communicator_argument = argument_index(row, 'c'),
      .output_argument = argument_index(row, 'C'),
      .copy = static_cast<std::uint8_t>(copy),
      .work = static_cast<std::uint8_t>(work_of(row))};
  if (records_.emplace(id, Record()).second && shapes_history(program_.function(id))) {
    ++history_gates_closed_;
  }
}

void Gates::open(FunctionId id, ProbeKind part, std::uint16_t link) {
  const std::lock_guard lock(mutex_);
  Record& record = records_.at(id);
  if (part == ProbeKind::exit) {
    std::atomic_ref(gate(id).flags) |= GT_RETURNS;
  } else {
    if (!record.entries_since) std::atomic_ref(gate(id).epoch) = program_.new_epoch();
    std::atomic_ref(gate(id).link) = link;
  }
  const Nanos now = monotonic_now();
  if (part == ProbeKind::entry && !record.entries_since) {
    record.entries_since = now;
    record.first_opened = record.first_opened.value_or(now);
    if (shapes_history(program_.function(id))) {
      --history_gates_closed_;
      last_gap_ = now;
    }
  }
  note_change(id, now);
}

void Gates::close(FunctionId id, ProbeKind part) {
  const std::lock_guard lock(mutex_);
  Record& record = records_.at(id);
  if (part == ProbeKind::exit) {
    std::atomic_ref(gate(id).flags) &= static_cast<std::uint8_t>(~GT_RETURNS);
  } else if (record.entries_since) {
    std::atomic_ref(gate(id).link) = 0;
    std::atomic_ref(gate(id).epoch) = program_.new_epoch();
    record.entries_before += monotonic_now() - *std::exchange(record.entries_since, std::nullopt);
    if (shapes_history(program_.function(id))) ++history_gates_closed_;
  }
  note_change(id, monotonic_now());
}

void Gates::note_change(FunctionId id, Nanos now) {
  Record& record = records_.at(id);
  if (record.entries_since && (gate(id).flags & GT_RETURNS) != 0) {
    record.timed_since = record.timed_since.value_or(now);
  } else if (record.timed_since) {
    record.timed_before += now - *std::exchange(record.timed_since, std::nullopt);
  }
}

std::optional<ProbeCoverage> Gates::watched(FunctionId id) const {
  const std::lock_guard lock(mutex_);
  const auto found = records_.find(id);
  if (found == records_.end() || !found->second.first_opened) return std::nullopt;
  const Record& record = found->second;
  const Nanos now = monotonic_now();
  const auto share = [&](Nanos before, std::optional<Nanos> since) {
    return static_cast<double>(before + now - since.value_or(now)) /
           static_cast<double>(std::max<Nanos>(now - *record.first_opened, 1));
  };
  return ProbeCoverage{.epoch = gate(id).epoch,
                       .entries_since = record.entries_since,
                       .share = share(record.timed_before, record.timed_since),
                       .entry_share = share(record.entries_before, record.entries_since)};
}

std::optional<Nanos> Gates::launches_seen_since() const {
  if (misses_launches_) return std::nullopt;
  const std::lock_guard lock(mutex_);
  std::optional<Nanos> since;
  for (const auto& [id, record] : records_) {
    if (!is_launch(gate(id))) continue;
    if (!record.entries_since) return std::nullopt;
    since = std::max(since, record.entries_since);
  }
  return since;
}

Nanos Gates::last_gap() const {
  const std::lock_guard lock(mutex_);
  return history_gates_closed_ > 0 ? monotonic_now() : last_gap_;
}

}  // namespace gputrace::probes
