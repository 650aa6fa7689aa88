#include "report/digest/hosts.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "base/order.h"
#include "base/privilege.h"
#include "base/text.h"
#include "base/units.h"

namespace gputrace::report {
namespace {

// When the lack of a sense could change what a report says.
enum class Bears { always, on_any_trouble, on_open_cause };

struct Loss {
  std::string_view feature;
  Bears bears;
  std::string_view what;
};

// The other features only make gputrace faster, or repeat what one of these shows.
constexpr auto kLosses = std::to_array<Loss>({
    {"uprobes", Bears::always,
     "call latencies, arguments and errors, and past mismatches that PyTorch did not record"},
    {"iommu_latency", Bears::always, "the IOMMU's latencies"},
    {"cpu_samples", Bears::on_any_trouble, "the native stacks of threads that are running"},
    {"python_stacks", Bears::on_any_trouble, "Python's lines"},
    {"nccl_memory", Bears::on_any_trouble, "NCCL's counts of collectives"},
    {"pytorch_groups", Bears::on_any_trouble, "how far each rank has got in PyTorch's groups"},
    {"flight_recorder", Bears::on_any_trouble,
     "earlier collectives, and where ranks first diverged"},
    {"exits", Bears::on_open_cause, "how ranks ended"},
    {"crashes", Bears::on_open_cause, "the stacks of crashes"},
    {"rdma_ports", Bears::on_any_trouble, "the state of InfiniBand and RoCE ports"},
    {"rdma_queue_pairs", Bears::on_open_cause, "which RDMA connection has stopped"},
    {"kernel_log", Bears::on_open_cause, "faults of the GPU, PCIe and the IOMMU"},
});

Bears bearing_on(const Document& document) {
  const Finding* verdict = verdict_of(document);
  if (verdict == nullptr) return is_ok(document) ? Bears::always : Bears::on_any_trouble;
  using enum FindingKind;
  constexpr std::array kOpen{unexplained_stall, stuck_call, gpu_stalled,
                             transfer_stalled,  gpu_error,  rank_dead};
  return std::ranges::count(kOpen, verdict->kind) > 0 ? Bears::on_open_cause
                                                      : Bears::on_any_trouble;
}

bool is_for_root(const Coverage& coverage) {
  return !coverage.available && contains(coverage.reason.value_or(""), kNeedsRoot);
}

// A sentence for each reason.
std::vector<std::string> describe_lacks(const Document& document, bool whole) {
  struct Lack {
    std::set<std::string> what;
    std::vector<std::string> hosts;
  };
  const Bears bearing = bearing_on(document);
  std::map<std::string, Lack> by_reason;
  for (const Snapshot& host : document.hosts) {
    for (const Coverage& coverage : host.coverage) {
      const auto* loss = std::ranges::find(kLosses, coverage.feature, &Loss::feature);
      const bool bears = loss != kLosses.end() && loss->bears <= bearing;
      const bool is_told = whole || (bears && !is_for_root(coverage));
      if (coverage.available || !is_told) continue;
      Lack& lack = by_reason[coverage.reason.value_or("not available")];
      lack.what.emplace(whole ? coverage.feature : loss->what);
      if (lack.hosts.empty() || lack.hosts.back() != host.name) lack.hosts.push_back(host.name);
    }
  }
  std::vector<std::string> sentences;
  sentences.reserve(by_reason.size());
  for (const auto& [reason, lack] : by_reason) {
    const bool everywhere = lack.hosts.size() == document.hosts.size();
    sentences.push_back(fmt::format("{}{}: {}", fmt::join(lack.what, whole ? ", " : "; "),
                                    everywhere ? "" : " on " + name_some(lack.hosts), reason));
  }
  if (auto gain = describe_gain_of_root(document); gain && !whole)
    sentences.push_back(std::move(*gain));
  return sentences;
}

}  // namespace

std::optional<std::string> describe_gain_of_root(const Document& document) {
  constexpr auto kGains = std::to_array<std::pair<std::string_view, std::string_view>>({
      {"uprobes", "call latencies"},
      {"iommu_latency", "the IOMMU's latencies"},
      {"cpu_samples", "native stacks of spinning threads"},
      {"crashes", "crash stacks"},
      {"kernel_log", "the kernel log"},
      {"other_users", "other users' jobs"},
  });
  std::vector<std::string_view> gains;
  for (const auto& [feature, gain] : kGains) {
    const auto lacks_it = [name = feature](const Snapshot& host) {
      const auto coverage = std::ranges::find(host.coverage, name, &Coverage::feature);
      return coverage != host.coverage.end() && is_for_root(*coverage);
    };
    if (std::ranges::any_of(document.hosts, lacks_it)) gains.push_back(gain);
  }
  if (gains.empty()) return std::nullopt;
  return fmt::format("root on the host would add: {}", fmt::join(gains, ", "));
}

std::vector<HostEvent> events_of(const Document& document) {
  std::set<std::pair<std::string_view, std::string_view>> blamed;
  for (const Finding& finding : document.findings) {
    for (const Culprit& culprit : finding.culprits) {
      if (culprit.host && culprit.pci && finding.blames())
        blamed.emplace(*culprit.host, *culprit.pci);
    }
  }
  std::vector<HostEvent> events;
  for (const Snapshot& host : document.hosts) {
    for (const KernelEvent& event : host.kernel_events) {
      events.push_back({&host, &event, event.pci && blamed.contains({host.name, *event.pci})});
    }
  }
  order_by(events, [](const HostEvent& entry) {
    return std::tuple(!entry.at_issue, entry.event->severity != Severity::error,
                      minus(0, entry.event->time_ns.value_or(0)));
  });
  return events;
}

std::string describe_event(const KernelEvent& event) {
  std::string text(event.kind.name());
  if (event.code) text += " " + *event.code;
  if (event.pci) text += " on " + *event.pci;
  if (event.count > 1)
    text += (event.count_is_lower_bound ? ", at least " : ", ") + counted(event.count, "time");
  return text;
}

std::string describe_event_time(const HostEvent& event) {
  const auto time = event.event->time_ns;
  if (!time && event.event->stamp) return *event.event->stamp;
  if (!time) return event.event->line ? fmt::format("line {}", *event.event->line) : "undated";
  const bool recent = event.host->time_ns && minus(*event.host->time_ns, *time) < 12 * kHour;
  return recent ? format_time_of_day(*time) : format_timestamp(*time);
}

std::vector<std::string> describe_gaps(const Document& document,
                                       const std::vector<ProcessView>& processes, bool whole) {
  std::map<std::string, std::vector<std::string>> silent;
  std::map<std::string, std::uint64_t> lost;
  std::map<std::string, std::vector<ProcessView>> unreadable;
  for (const Snapshot& host : document.hosts) {
    if (host.unreachable) silent[*host.unreachable].push_back(host.name);
    for (const auto& [cause, count] : host.losses) lost[cause] += count;
  }
  for (const ProcessView& view : processes) {
    if (view.process->unreadable) unreadable[*view.process->unreadable].push_back(view);
  }
  std::vector<std::string> gaps;
  gaps.reserve(silent.size() + unreadable.size() + lost.size());
  for (const auto& [reason, hosts] : silent) {
    gaps.push_back(fmt::format("no answer from {}: {}", name_some(hosts), reason));
  }
  for (const auto& [reason, group] : unreadable) {
    gaps.push_back(fmt::format("could not read {}: {}", name_processes(group), reason));
  }
  for (const auto& [cause, count] : lost) {
    std::string what = cause;
    std::ranges::replace(what, '_', ' ');
    if (count > 0) gaps.push_back(fmt::format("lost: {} ({})", what, format_count(count)));
  }
  std::ranges::move(describe_lacks(document, whole), std::back_inserter(gaps));
  return gaps;
}

const Finding* verdict_of(const Document& document) {
  const auto found = std::ranges::find_if(document.findings, [](const Finding& finding) {
    return finding.severity == Severity::error ||
           (finding.severity == Severity::warning && role_of(finding.kind) != FindingRole::setting);
  });
  return found == document.findings.end() ? nullptr : &*found;
}

std::string describe_kind(const Finding& finding) {
  return fmt::format("{}, {}{}", finding.kind.name(), to_string(finding.confidence),
                     finding.job ? ", job " + *finding.job : "");
}

std::vector<std::string> describe_actions(const Document& document) {
  std::vector<std::string> lines;
  for (const JobStatus& job : document.jobs) {
    const Action& action = job.action;
    if (action.kind == ActionKind::none) continue;
    lines.push_back(
        fmt::format("{}{}{}{}: {}", document.jobs.size() > 1 ? "job " + job.id + ": " : "",
                    action.kind == ActionKind::fix_job ? "fix the job" : to_string(action.kind),
                    action.hosts.empty() ? "" : " ", name_some(action.hosts, 16), action.reason));
  }
  return lines;
}

std::string describe_reach(const Reach& reach, const Document& document) {
  const std::string job = document.reach.size() > 1 && reach.job ? "job " + *reach.job + ": " : "";
  return job + reach.summary + (reach.command ? "; for the rest:" : "");
}

bool is_ok(const Document& document) {
  return !document.jobs.empty() && std::ranges::all_of(document.jobs, [](const JobStatus& job) {
    return job.state == JobState::running || job.state == JobState::idle ||
           job.state == JobState::ended;
  });
}

std::string describe_calm(const Document& document) {
  if (document.jobs.empty()) return "No job was seen.";
  if (std::ranges::count(document.jobs, JobState::idle, &JobStatus::state) ==
      std::ssize(document.jobs)) {
    return "No call is stuck. The job is idle: it sleeps, or waits for input.";
  }
  if (is_ok(document)) return "No call is stuck, and no rank is holding up its peers.";
  const auto unknown = std::ranges::find(document.jobs, JobState::unknown, &JobStatus::state);
  if (unknown == document.jobs.end()) return "No finding explains the state of the job.";
  return fmt::format(
      "{} was not seen to advance{}. That is too little to call it stalled: watch it for longer.",
      document.jobs.size() > 1 ? "Job " + unknown->id : "The job",
      unknown->stalled_ns ? " for " + format_duration(*unknown->stalled_ns) : "");
}

}  // namespace gputrace::report
