#include "diagnose/reach.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <map>

#include "base/privilege.h"
#include "base/text.h"
#include "diagnose/remains/remains.h"
#include "diagnose/words.h"

namespace gputrace::diagnose {
namespace {

// The job's owner chose the name, and root will paste the command.
bool is_safe_in_shell(std::string_view word) {
  return !word.empty() && word[0] != '-' && std::ranges::all_of(word, [](unsigned char c) {
    return std::isalnum(c) != 0 || contains("._-:/", std::string(1, static_cast<char>(c)));
  });
}

Finding incomplete_view(std::string summary, std::vector<std::string> reasons, std::string advice) {
  Finding finding{.kind = FindingKind::incomplete_view,
                  .severity = Severity::warning,
                  .confidence = Confidence::certain,
                  .summary = std::move(summary),
                  .advice = {std::move(advice)}};
  append_some(finding.evidence, std::move(reasons));
  return finding;
}

}  // namespace

std::string command_for_all_hosts(const Job& job, std::string_view quote) {
  if (has_remains(job))
    return fmt::format("give {0}gputrace diagnose{0} their dumps and logs too", quote);
  const bool named = job.name && is_safe_in_shell(*job.name);
  return fmt::format(
      "on each host, {0}sudo gputrace snapshot{1} -o \"$(hostname).json\"{0}; then "
      "{0}gputrace diagnose *.json{0}",
      quote, named ? " --job " + *job.name : "");
}

Reach reach_of(const Job& job) {
  const auto seen = static_cast<int>(job.ranks.size());
  Reach reach{.job = job.id, .ranks_seen = seen, .ranks_total = job.size};
  if (has_remains(job)) {
    reach.ranks_seen -= static_cast<int>(ranks_that_left_nothing(job).size());
    reach.summary = describe_sources(job);
    return reach;
  }
  if (job.size) {
    reach.summary = fmt::format("saw {} of {} rank{}", seen, *job.size, *job.size == 1 ? "" : "s");
  } else {
    reach.summary = fmt::format("saw {} process{}", seen, seen == 1 ? "" : "es");
  }
  if (!job.saw_every_rank()) reach.command = command_for_all_hosts(job);
  return reach;
}

void add_incomplete_view(const std::vector<Snapshot>& hosts, std::vector<Finding>& findings) {
  std::vector<std::string> silent;
  std::vector<std::string> why_silent;
  std::vector<std::string> closed;
  std::map<std::string, std::vector<std::string>> closed_by_reason;
  for (const Snapshot& host : hosts) {
    if (host.unreachable) {
      silent.push_back(host.name);
      why_silent.push_back(fmt::format("{}: {}", host.name, *host.unreachable));
    }
    for (const Process& process : host.processes) {
      if (!process.unreadable || process.state == ProcessState::exited) continue;
      closed.push_back(fmt::format("pid {} on {}", process.pid, host.name));
      closed_by_reason[*process.unreadable].push_back(closed.back());
    }
  }
  if (!silent.empty()) {
    findings.push_back(incomplete_view(
        fmt::format("No report came from {}. The cause may be there.", listed(silent)),
        std::move(why_silent),
        "Check that the host is up, then run `sudo gputrace snapshot -o FILE` on it and add the "
        "file to `gputrace diagnose`."));
  }
  if (!closed.empty()) {
    std::vector<std::string> why_closed;
    why_closed.reserve(closed_by_reason.size());
    for (const auto& [reason, processes] : closed_by_reason)
      why_closed.push_back(fmt::format("{}: {}", listed(processes), reason));
    const bool by_yama = std::ranges::any_of(
        closed_by_reason, [](const auto& one) { return one.first.starts_with(kNeedsAncestor); });
    findings.push_back(incomplete_view(
        fmt::format("Could not look inside {}.", listed(closed)), std::move(why_closed),
        by_yama ? "For this hang, run `sudo gputrace snapshot`. Without root, start the job as "
                  "`gputrace run -- torchrun …`, which may read it and gives the verdict itself."
                : "Run as root on the host; `gputrace doctor` says what this kernel allows. A "
                  "process whose memory cannot be read in time is often blocked in a driver or a "
                  "file system."));
  }
}

}  // namespace gputrace::diagnose
