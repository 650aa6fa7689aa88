#include "report/digest/processes.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <map>
#include <set>
#include <tuple>

#include "base/order.h"
#include "base/units.h"

namespace gputrace::report {
namespace {

Standing standing_of(const RankStatus& rank, const JobStatus& job) {
  if (rank.culprit) return Standing::culprit;
  switch (rank.state) {
    case RankState::unknown:
      return Standing::unreadable;
    case RankState::exited:
      return Standing::exited;
    case RankState::stopped:
      return Standing::stopped;
    case RankState::idle:
      return Standing::idle;
    case RankState::waiting:
    case RankState::joining:
    case RankState::leaving:
      return job.stalled_ns ? Standing::waiting : Standing::running;
    case RankState::blocked:
      return job.stalled_ns ? Standing::blocked : Standing::running;
    default:
      return Standing::running;
  }
}

// Of a worker or a launcher.
Standing standing_of(const Process& process) {
  if (process.state == ProcessState::exited) return Standing::exited;
  if (process.state == ProcessState::unknown || process.unreadable) return Standing::unreadable;
  return process.state == ProcessState::running ? Standing::running : Standing::stopped;
}

void place_in_jobs(const Document& document, std::map<const Process*, ProcessView*>& views) {
  for (const JobStatus& job : document.jobs) {
    for (const RankStatus& rank : job.ranks) {
      const Process* process = process_of(document, rank);
      if (process == nullptr) continue;
      ProcessView& view = *views.at(process);
      for (const std::uint32_t index : rank.worker_indexes) {
        if (const Process* worker = item_at(view.host->processes, index))
          views.at(worker)->job = &job;
      }
      const Standing standing = standing_of(rank, job);
      if (view.rank != nullptr && view.standing <= standing) continue;
      view = {view.host, process, standing, &job, &rank, find_thread(*process, rank.tid)};
    }
  }
}

// The findings also name workers, and processes that a device's fault hit.
std::map<std::pair<std::string_view, int>, const Culprit*> blamed_processes(
    const Document& document) {
  std::map<std::pair<std::string_view, int>, const Culprit*> blamed;
  for (const Finding& finding : document.findings) {
    for (const Culprit& culprit : finding.culprits) {
      if (finding.blames() && culprit.host && culprit.pid) {
        blamed.try_emplace({*culprit.host, *culprit.pid}, &culprit);
      }
    }
  }
  return blamed;
}

std::optional<int> rank_served(const ProcessView& worker) {
  for (const Process& process : worker.host->processes) {
    if (process.pid == worker.process->parent_pid) return process.rank;
  }
  return std::nullopt;
}

}  // namespace

const Process* process_of(const Document& document, const RankStatus& rank) {
  const Snapshot* host = item_at(document.hosts, rank.host_index);
  return host != nullptr ? item_at(host->processes, rank.process_index) : nullptr;
}

std::optional<Place> ProcessView::place() const {
  if (rank != nullptr) return rank->place;
  return thread != nullptr ? place_in(*thread) : std::nullopt;
}

std::vector<ProcessView> processes_of(const Document& document) {
  std::vector<ProcessView> processes;
  for (const Snapshot& host : document.hosts) {
    for (const Process& process : host.processes) {
      processes.push_back(
          {&host, &process, standing_of(process), nullptr, nullptr, main_thread(process)});
    }
  }
  std::map<const Process*, ProcessView*> views;
  for (ProcessView& view : processes) views[view.process] = &view;
  place_in_jobs(document, views);
  const auto blamed = blamed_processes(document);
  for (ProcessView& view : processes) {
    const auto found = blamed.find({view.host->name, view.process->pid});
    if (found == blamed.end()) continue;
    // Containers can share a host's name and a pid.
    const auto& rank = found->second->rank;
    if (rank && view.process->rank && rank != view.process->rank) continue;
    view.standing = Standing::culprit;
    if (const Thread* thread = find_thread(*view.process, found->second->tid)) view.thread = thread;
  }
  order_by(processes, [](const ProcessView& view) {
    return std::tuple(view.job == nullptr, view.job, Role(view.process->role), view.process->rank);
  });
  return processes;
}

std::string short_name(const Process& process) {
  return process.rank ? fmt::format("rank {}", *process.rank) : fmt::format("pid {}", process.pid);
}

std::string name_ranks(const std::vector<int>& ranks) {
  const bool one = std::ranges::adjacent_find(ranks, std::not_equal_to<>()) == ranks.end();
  return fmt::format("{} {}", one ? "rank" : "ranks", format_ranges(ranks, 8));
}

std::string name_processes(const std::vector<ProcessView>& processes) {
  std::vector<int> ranks;
  std::vector<int> pids;
  std::vector<int> served;
  std::set<const Process*> seen;
  for (const ProcessView& view : processes) {
    const Process& process = *view.process;
    if (!seen.insert(&process).second) continue;
    if (const auto rank = process.role == Role::worker ? rank_served(view) : std::nullopt) {
      served.push_back(*rank);
    } else if (process.rank) {
      ranks.push_back(*process.rank);
    } else {
      pids.push_back(process.pid);
    }
  }
  std::vector<std::string> parts;
  if (!ranks.empty()) parts.push_back(name_ranks(ranks));
  if (!served.empty()) {
    parts.push_back(fmt::format("{} of {}",
                                served.size() == 1 ? "a worker" : counted(served.size(), "worker"),
                                name_ranks(served)));
  }
  if (seen.size() == 1) {
    const ProcessView& only = processes.front();
    if (only.process->pid == 0) return parts.empty() ? "a process" : parts.front();
    return fmt::format("{} ({}, pid {})", parts.empty() ? only.process->name : parts.front(),
                       only.host->name, only.process->pid);
  }
  if (!pids.empty()) {
    parts.push_back(fmt::format("pid{} {}", pids.size() > 1 ? "s" : "", format_ranges(pids, 8)));
  }
  return fmt::to_string(fmt::join(parts, " and "));
}

std::string name_culprit(const Culprit& culprit) {
  std::vector<std::string> parts;
  if (culprit.rank) parts.push_back(fmt::format("rank {}", *culprit.rank));
  if (culprit.host) parts.push_back(*culprit.host);
  if (culprit.pid) parts.push_back(fmt::format("pid {}", *culprit.pid));
  if (culprit.tid && culprit.tid != culprit.pid) {
    parts.push_back(fmt::format("thread {}", *culprit.tid));
  }
  if (culprit.gpu && culprit.gpu->index)
    parts.push_back(fmt::format("GPU {}", *culprit.gpu->index));
  if (culprit.pci) parts.push_back(*culprit.pci);
  if (culprit.rdma_device && culprit.rdma_port)
    parts.push_back(fmt::format("{} port {}", *culprit.rdma_device, *culprit.rdma_port));
  return fmt::to_string(fmt::join(parts, ", "));
}

std::string name_some(const std::vector<std::string>& names, std::size_t most) {
  if (names.size() <= most) return fmt::to_string(fmt::join(names, ", "));
  return fmt::format("{} and {} more", fmt::join(names.begin(), names.begin() + most, ", "),
                     format_count(names.size() - most));
}

std::string counted(std::uint64_t count, std::string_view noun) {
  const std::string_view ending = noun.ends_with('s') || noun.ends_with("sh") ? "es" : "s";
  return fmt::format("{} {}{}", format_count(count), noun, count == 1 ? "" : ending);
}

std::string describe_scope(const Document& document) {
  std::uint64_t ranks = 0;
  std::vector<std::string> hosts;
  std::optional<Nanos> watched;
  std::optional<Nanos> until;
  for (const Snapshot& host : document.hosts) {
    if (host.unreachable) continue;
    if (hosts.empty() || hosts.back() != host.name) hosts.push_back(host.name);
    ranks += std::ranges::count(host.processes, Role::rank, &Process::role);
    watched = std::max(watched, host.observed_ns);
    until = std::max(until, host.time_ns);
  }
  std::string text = fmt::format("{} on {}", counted(ranks, "process"),
                                 hosts.size() == 1 ? hosts.front() : counted(hosts.size(), "host"));
  if (watched) text += ", watched for " + format_duration(*watched);
  if (until) text += (watched ? " until " : " at ") + format_timestamp(*until);
  return text;
}

Nanos minus(Nanos a, Nanos b) {
  Nanos difference = 0;
  if (!__builtin_sub_overflow(a, b, &difference)) return difference;
  return b < 0 ? std::numeric_limits<Nanos>::max() : std::numeric_limits<Nanos>::min();
}

}  // namespace gputrace::report
