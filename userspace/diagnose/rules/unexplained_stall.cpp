#include <fmt/format.h>

#include <algorithm>

#include "diagnose/doing.h"
#include "diagnose/launches.h"
#include "diagnose/reach.h"
#include "diagnose/remains/remains.h"
#include "diagnose/rules/blame.h"
#include "diagnose/rules/known_hangs.h"
#include "diagnose/stall.h"

namespace gputrace::diagnose {
namespace {

// The one variable that would name the GPU next time.
void note_missing_starts(const Job& job, Finding& finding) {
  const auto group = std::ranges::find_if(job.groups, [](const Group& one) {
    if (!one.on_gpu() || one.members.front().progress.started) return false;
    const Communicator& communicator = *one.members.front().communicator;
    const bool shows_starts =
        communicator.gpu_work || (communicator.transfers && !communicator.transfers->empty());
    return one.numbered_by_pytorch || !(shows_starts || communicator.has_graphs);
  });
  if (group == job.groups.end()) return;
  const bool has_pytorch = std::ranges::any_of(job.groups, &Group::numbered_by_pytorch);
  finding.advice.push_back(fmt::format(
      "With {} notes when each GPU begins a collective, and gputrace can name one that has not.",
      has_pytorch ? "`TORCH_NCCL_ENABLE_TIMING=1`, PyTorch"
                  : "`NCCL_PROGRESS_COUNTERS=1`, NCCL 2.32 or later"));
}

void note_ranks(const Case& c, Finding& finding) {
  std::vector<std::string> lines;
  const Ranks elsewhere = ranks_where(c.job, [](const Rank& rank) { return !rank.waits(); });
  for (const auto& [doing, ranks] : group_by(elsewhere, [](const Rank& rank) {
         if (rank.state == RankState::exited) return describe_exit(*rank.process);
         return rank.state == RankState::leaving ? "in teardown" : describe_activity(rank);
       })) {
    lines.push_back(fmt::format("Not waiting: {} ({}). Nothing shows that {} more to launch.",
                                name_of(ranks), doing, agree(ranks, "it has", "they have")));
  }
  for (const Dependency& dependency : c.job.waits.all()) {
    if (dependency.basis != Basis::counters) continue;
    const std::string wait = dependency.laggards.front()->waits_on_cpu
                                 ? "other ranks"
                                 : fmt::format("GPU work that may include collective #{}",
                                               *dependency.operation.position - 1);
    lines.push_back(fmt::format("Behind, but not blamed: {}, in a wait for {}.",
                                name_of(dependency.laggards), wait));
  }
  const auto error_of = [](const Rank& rank) -> std::string {
    for (const Communicator* one : rank.communicators) {
      if (one->async_error) return *one->async_error;
    }
    return "";
  };
  const Ranks all = ranks_where(c.job, [](const Rank&) { return true; });
  for (const auto& [error, ranks] : group_by(all, error_of)) {
    if (!error.empty())
      lines.push_back(fmt::format("NCCL reports {} on {}.", error, name_of(ranks)));
  }
  append_some(finding.evidence, std::move(lines));
}

// Only what was compared on every rank.
void note_what_is_ruled_out(const Job& job, const Stall& stall, Finding& finding) {
  const auto all_ranks = [&](auto&& test) {
    return !job.groups.empty() && std::ranges::all_of(job.ranks, [&](const Rank& rank) {
      return std::ranges::any_of(rank.memberships, [&](const analysis::Membership& membership) {
        return test(job.member_of(membership));
      });
    });
  };
  const auto is_recorded = [&](const Member& member) {
    return member.process_group != nullptr && stall.position &&
           member.process_group->call_at(*stall.position) != nullptr;
  };
  const auto has_arguments = [&](const Member& member) {
    const auto& history = member.communicator->operations;
    return stall.position && std::ranges::count(history, stall.position, &Operation::position) > 0;
  };
  std::vector<std::string> causes;
  if (std::ranges::all_of(job.ranks,
                          [](const Rank& r) { return r.waits() || r.works() || r.on_host(); })) {
    causes.emplace_back("a crashed or stopped rank");
  }
  if (stall.all_called) {
    causes.emplace_back(stall.all_launched ? "a rank that never launched it"
                                           : "a rank that never called it");
  }
  if (stall.all_called && all_ranks([&](const Member& member) {
        return is_recorded(member) ||
               (stall.all_launched && !member.communicator->launched.empty());
      })) {
    causes.emplace_back("ranks that called different kinds of collective");
  }
  if (all_ranks(has_arguments))
    causes.emplace_back("different arguments in the operations that we saw");
  if (!causes.empty()) {
    finding.evidence.push_back(
        fmt::format("Ruled out{}: {}.", job.saw_every_rank() ? "" : " among the ranks that we saw",
                    fmt::join(causes, "; ")));
  }
  if (stall.all_called && !all_ranks(has_arguments) &&
      Operation{.operation = stall.operation}.is_rooted()) {
    finding.evidence.emplace_back(
        "Not ruled out: ranks that pass different roots (`src` or `dst`), which were not "
        "recorded.");
  }
  if (job.groups.empty()) {
    finding.evidence.emplace_back("No group or communicator could be matched across ranks.");
  } else if (!std::ranges::any_of(job.ranks, &Rank::waits_on_cpu) &&
             !all_ranks([](const Member& member) {
               return member.communicator->transfers && !member.communicator->transfers->empty();
             })) {
    finding.evidence.emplace_back(
        "Not ruled out: a kernel that never ends on one GPU, or a stopped transfer. NCCL keeps "
        "step counters in host memory for the network and shared memory, but not for NVLink or "
        "PCIe.");
  }
}

// NCCL's memory has neither times nor a count of sends and receives.
void note_missing_history(const Job& job, Finding& finding) {
  const auto has_history = [](const Rank& rank) {
    const auto is_timed = [](const Communicator* one) {
      return !one->operations.empty() && one->operations.back().time_ns;
    };
    return rank.pending != nullptr || std::ranges::any_of(rank.communicators, is_timed);
  };
  const auto waits_for_gpu = [](const Rank& rank) {
    return rank.state == RankState::waiting && !rank.waits_on_cpu && !rank.communicators.empty();
  };
  if (std::ranges::any_of(job.ranks, waits_for_gpu) &&
      std::ranges::none_of(job.ranks, has_history)) {
    finding.evidence.emplace_back(
        "Not ruled out: sends and receives that do not pair up, or launches in opposite orders. "
        "To see those takes PyTorch's recorder, or uprobes from before the hang.");
  }
}

std::string stall_summary(const Job& job, const Stall& stall, const Ranks& waiting) {
  const std::string who = name_of(waiting);
  const Rank& longest = **std::ranges::max_element(waiting, {}, &Rank::waited_ns);
  const std::string what =
      stall.operation + (stall.position ? fmt::format(" #{}", *stall.position) : "");
  std::string stalled =
      stall.all_called ? fmt::format("Every rank {}{} {}, and {} {} waited for {}.",
                                     job.saw_every_rank() ? "" : "that we saw ",
                                     stall.all_launched ? "launched" : "called", what, who,
                                     agree(waiting, "has", "have"), describe_wait(longest))
                       : fmt::format("{} {} waited in {} for {}.", capitalised(who),
                                     agree(waiting, "has", "have"), what, describe_wait(longest));
  if (job.saw_every_rank()) return stalled;
  return stalled + fmt::format(" We saw {} of {} ranks, and the cause may be among the others.",
                               job.ranks.size(), *job.size);
}

}  // namespace

Findings unexplained_stall(const Case& c) {
  if (!c.job.has_stuck_rank() || !c.job.waits.roots().empty()) return {};
  const Ranks waiting = ranks_where(c.job, [](const Rank& rank) { return rank.stuck; });
  const Stall stall = describe_stall(c.job, c.explained);
  Finding finding{.kind = FindingKind::unexplained_stall,
                  .severity = Severity::error,
                  .confidence = Confidence::likely,
                  .summary = stall_summary(c.job, stall, waiting),
                  .communicator = stall.communicator,
                  .group = stall.group,
                  .position = stall.position,
                  .waiting_ranks = numbers_of(waiting)};
  append_some(finding.evidence, where_they_wait(waiting));
  const bool names_kernel = tell_of_launches(
      c.job, ranks_where(c.job, [](const Rank& r) { return r.stuck && !r.waits_on_cpu; }), finding);
  if (!names_kernel && c.job.saw_every_rank()) finding.summary += " The evidence names nobody.";
  if (!c.job.saw_every_rank()) {
    finding.advice.push_back("Look at the other ranks: " + command_for_all_hosts(c.job, "`"));
  }
  if (c.job.ranks.size() > 1) {
    note_ranks(c, finding);
    note_what_is_ruled_out(c.job, stall, finding);
    note_missing_history(c.job, finding);
  }
  if (has_remains(c.job)) {
    finding.advice.emplace_back(
        "Give the dumps, the logs and the kernel logs of every host together. Next time, run `sudo "
        "gputrace snapshot` before the timeout, or keep `gputrace agent` running.");
  } else if (waiting[0]->state == RankState::joining && !waiting[0]->waits_on_cpu) {
    finding.advice.emplace_back(
        "Every rank has come, so check that they can reach each other: `NCCL_SOCKET_IFNAME` must "
        "not pick loopback or a container bridge, and `NCCL_DEBUG=INFO` shows what it picked.");
  } else if (waiting[0]->waits_on_cpu) {
    finding.advice.emplace_back(
        "Check that all ranks were started, can reach each other, and wait for the same thing.");
  } else {
    finding.advice.emplace_back(
        "Look for a kernel that never ends: `cuda-gdb -p PID` lists those that are running, and "
        "stops the process meanwhile. `sudo gputrace doctor` checks the host.");
  }
  if (stall.all_launched) note_missing_starts(c.job, finding);
  note_known_hangs(c.job, finding);
  return {finding};
}

}  // namespace gputrace::diagnose
