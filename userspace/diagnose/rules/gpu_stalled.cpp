#include <fmt/format.h>

#include <algorithm>

#include "analysis/gpu_work.h"
#include "analysis/transfers.h"
#include "diagnose/launches.h"
#include "diagnose/rules/blame.h"

namespace gputrace::diagnose {
namespace {

bool has_pytorchs_start(const Member& member) {
  return member.progress.started && member.progress.sources.started != Source::nccl;
}

// A GPU that runs another communicator's collective, or waits in one, has a reason not to start.
bool held_by_another(const Case& c, const Rank& rank, const Member& member) {
  const bool has_others = std::ranges::count_if(rank.memberships, [&](const auto& one) {
                            return c.job.group_of(one).on_gpu();
                          }) > 1;
  if (has_others && (!c.job.saw_every_rank() || c.job.waits.depends(rank))) return true;
  const auto is_open = [&](const ProcessGroup& other) {
    const auto runs = [](const PendingCall& call) { return call.started != false; };
    return &other != member.process_group && other.backend == "nccl" &&
           std::ranges::any_of(other.pending, runs);
  };
  if (has_pytorchs_start(member) && std::ranges::any_of(rank.process->process_groups, is_open))
    return true;
  return std::ranges::any_of(rank.communicators, [&](const Communicator* other) {
    return other != member.communicator && analysis::gpu_has_started(*other) == true;
  });
}

// The members of a group by whether their GPU has begun its oldest open collective.
struct Starts {
  GroupCall operation;
  std::vector<std::pair<const Member*, bool>> members;
  std::string_view source;
};

Starts starts_by_proxy(const Job& job, const Group& group) {
  const auto open = stalled_collective(job, group);
  if (!open) return {};
  Starts starts{open->operation, {}, "NCCL's proxy"};
  for (const Member* member : open->members) {
    const auto has_started = analysis::gpu_has_started(*member->communicator);
    if (has_started) starts.members.emplace_back(member, *has_started);
  }
  return starts;
}

// Within a host, a GPU that waits in another group's operation need leave no sign of it.
Starts starts_by_kernels(const Job& job, const Group& group) {
  Starts starts{{}, {}, "NCCL's count of the GPUs' work"};
  for (const Member& member : group.members) {
    const Rank& rank = job.ranks[member.rank];
    const auto is_out = [&](const analysis::Membership& one) {
      return !job.group_of(one).on_gpu() || analysis::is_out_of_group(rank, job.member_of(one));
    };
    if (!member.gpu_started) continue;
    if (!*member.gpu_started) {
      if (!std::ranges::all_of(rank.memberships, is_out)) continue;
      const auto& started = member.progress.started;
      if (started) starts.operation = called_at(group, *started + 1);
    }
    starts.members.emplace_back(&member, *member.gpu_started);
  }
  if (!starts.operation.position) starts.operation.operation = "an operation";
  return starts;
}

// PyTorch notes a start only where it records an event ahead of each collective.
Starts starts_by_pytorch(const Job& job, const Group& group) {
  const std::uint64_t oldest = group.most_finished.value_or(0) + 1;
  if (!group.numbered_by_pytorch || !group.on_gpu() || group.least_called < oldest) return {};
  Starts starts{called_at(group, oldest), {}, "PyTorch's record"};
  for (const Member& member : group.members) {
    const Rank& rank = job.ranks[member.rank];
    const Progress& progress = member.progress;
    const bool in_nccl = rank.call != nullptr && rank.call->function.starts_with("nccl");
    if (!has_pytorchs_start(member) || in_nccl || !rank.stuck ||
        progress.finished.value_or(0) + 1 < oldest)
      continue;
    starts.members.emplace_back(&member, progress.started >= oldest);
  }
  return starts;
}

std::optional<Finding> gpu_stalled_in(const Case& c, const Group& group, const Starts& starts) {
  Ranks idle;
  Ranks started;
  for (const auto& [member, has_started] : starts.members) {
    const Rank& rank = c.job.ranks[member->rank];
    if (has_started) started.push_back(&rank);
    if (!has_started && !held_by_another(c, rank, *member)) idle.push_back(&rank);
  }
  if (idle.empty() || started.empty()) return std::nullopt;
  std::ranges::sort(idle);
  const Ranks waiting = waiting_besides(c.job, idle);
  Finding finding{.kind = FindingKind::gpu_stalled,
                  .severity = Severity::error,
                  .confidence = Confidence::likely,
                  .culprits = culprits_of(idle),
                  .waiting_ranks = numbers_of(waiting)};
  locate(finding, &group, starts.operation.position);
  finding.summary =
      fmt::format("{} launched {}, but {} never started it: earlier work there has not finished.",
                  capitalised(name_in_full(idle)), describe(starts.operation),
                  agree(idle, "its GPU", "their GPUs"));
  if (!waiting.empty()) {
    finding.summary += fmt::format(" {} {} for {}.", capitalised(name_of(waiting)),
                                   agree(waiting, "waits", "wait"), agree(idle, "it", "them"));
  }
  finding.evidence.push_back(
      fmt::format("{} on {} shows the collective begun by the GPU of {}, and not by that of {}.",
                  starts.source, name_of(group), name_of(started), name_of(idle)));
  tell_of_launches(c.job, idle, finding);
  if (idle[0]->process->remains) {
    finding.advice.emplace_back(
        "Look at the kernels that this rank launched before the collective.");
    return finding;
  }
  finding.advice.push_back(fmt::format(
      "Look at the kernels that this rank launched before the collective, for one that is very "
      "long or never ends. `cuda-gdb -p {}` on {} names it, and stops the process meanwhile.",
      idle[0]->process->pid, idle[0]->host->name));
  return finding;
}

}  // namespace

Findings gpu_stalled(const Case& c) {
  if (!c.job.has_stuck_rank()) return {};
  for (const Group& group : c.job.groups) {
    for (const auto source : {starts_by_proxy, starts_by_pytorch, starts_by_kernels}) {
      if (auto finding = gpu_stalled_in(c, group, source(c.job, group))) return {*finding};
    }
  }
  return {};
}

}  // namespace gputrace::diagnose
