#include "report/digest/members.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <map>
#include <set>
#include <tuple>

#include "base/units.h"
#include "report/digest/order.h"

namespace gputrace::report {
namespace {

// Whom the findings name, for look-up by process.
struct Mentions {
  std::map<std::pair<std::string_view, int>, const Culprit*> blamed;
  std::map<std::optional<std::string>, std::set<int>> waiting;  // by job

  explicit Mentions(const Document& document) {
    for (const Finding& finding : document.findings) {
      if (!finding.waiting_ranks.empty()) {
        waiting[finding.job].insert(finding.waiting_ranks.begin(), finding.waiting_ranks.end());
      }
      if (!blames(finding)) continue;
      for (const Culprit& culprit : finding.culprits) {
        if (culprit.host && culprit.pid)
          blamed.try_emplace({*culprit.host, *culprit.pid}, &culprit);
      }
    }
  }

  bool waits(const Process& process) const {
    const auto ranks = waiting.find(process.job);
    return process.rank && ranks != waiting.end() && ranks->second.contains(*process.rank);
  }
};

Standing standing_of(const Process& process, const Mentions& mentions) {
  if (process.state == ProcessState::exited) return Standing::exited;
  if (process.state != ProcessState::running) return Standing::stopped;
  const Thread* caller = calling_thread(process);
  if ((caller != nullptr && caller->call->stuck) || mentions.waits(process)) {
    return Standing::waiting;
  }
  return process.unreadable ? Standing::unreadable : Standing::running;
}

std::optional<int> rank_served(const Member& worker) {
  for (const Process& process : worker.host->processes) {
    if (process.pid == worker.process->parent_pid) return process.rank;
  }
  return std::nullopt;
}

}  // namespace

bool blames(const Finding& finding) {
  if (finding.kind == "stuck_call" || finding.kind == "incomplete_view") return false;
  return finding.severity == Severity::error || finding.kind == "rank_slow" ||
         finding.kind == "straggler";
}

std::vector<Member> members_of(const Document& document) {
  const Mentions mentions(document);
  std::vector<Member> members;
  for (const Snapshot& host : document.hosts) {
    for (const Process& process : host.processes) {
      const auto blame = mentions.blamed.find({host.name, process.pid});
      members.push_back(blame != mentions.blamed.end()
                            ? Member{&host, &process, Standing::culprit, blame->second}
                            : Member{&host, &process, standing_of(process, mentions)});
    }
  }
  order_by(members, [](const Member& member) {
    return std::tuple(std::optional<std::string_view>(member.process->job), member.process->role,
                      member.process->rank);
  });
  return members;
}

const Thread* calling_thread(const Process& process) {
  const Thread* oldest = nullptr;
  for (const Thread& thread : process.threads) {
    if (!thread.call) continue;
    if (oldest == nullptr || std::tie(thread.call->stuck, thread.call->age_ns) >
                                 std::tie(oldest->call->stuck, oldest->call->age_ns)) {
      oldest = &thread;
    }
  }
  return oldest;
}

const Thread* main_thread(const Process& process) {
  const auto found = std::ranges::find(process.threads, process.pid, &Thread::tid);
  if (found != process.threads.end()) return &*found;
  return process.threads.empty() ? nullptr : &process.threads.front();
}

std::string short_name(const Process& process) {
  return process.rank ? fmt::format("rank {}", *process.rank) : fmt::format("pid {}", process.pid);
}

std::string name_ranks(const std::vector<int>& ranks) {
  const bool one = std::ranges::adjacent_find(ranks, std::not_equal_to<>()) == ranks.end();
  return fmt::format("{} {}", one ? "rank" : "ranks", format_ranges(ranks, 8));
}

std::string name_members(const std::vector<Member>& members) {
  std::vector<int> ranks;
  std::vector<int> pids;
  std::vector<int> served;
  std::set<const Process*> seen;
  for (const Member& member : members) {
    const Process& process = *member.process;
    if (!seen.insert(&process).second) continue;
    if (const auto rank = process.role == Role::worker ? rank_served(member) : std::nullopt) {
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
    const auto& [host, process, standing, blame] = members.front();
    return fmt::format("{} ({}, pid {})", parts.empty() ? process->name : parts.front(), host->name,
                       process->pid);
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
  std::uint64_t processes = 0;
  std::vector<std::string> hosts;
  std::optional<Nanos> watched;
  std::optional<Nanos> until;
  for (const Snapshot& host : document.hosts) {
    if (host.unreachable) continue;
    hosts.push_back(host.name);
    processes += std::ranges::count(host.processes, Role::rank, &Process::role);
    watched = std::max(watched, host.observed_ns);
    until = std::max(until, host.time_ns);
  }
  std::string text = fmt::format("{} on {}", counted(processes, "GPU process"),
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
