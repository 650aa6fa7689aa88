#include <fmt/format.h>

#include <algorithm>

#include "base/units.h"
#include "diagnose/rules/blame.h"
#include "model/codes.h"

namespace gputrace::diagnose {
namespace {

constexpr std::string_view kUnhandled = "ncclUnhandledCudaError";

bool made_by(const Rank& rank, const PastCall& call) {
  return !rank.shares_process || rank.thread_is_guess || call.tid == 0 ||
         rank.thread->tid == call.tid;
}

const PastCall* first_failure(const Rank& rank, auto&& matches) {
  const PastCall* first = nullptr;
  for (const PastCall& call : rank.process->failed_calls) {
    if (!matches(call.error) || !made_by(rank, call)) continue;
    if (first == nullptr || call.time_ns < first->time_ns) first = &call;
  }
  return first;
}

const PastCall* sticky_failure(const Rank& rank) {
  return first_failure(rank,
                       [](const auto& error) { return stays_with_context(error.value_or("")); });
}

bool nccl_reports_cuda_error(const Rank& rank) {
  return first_failure(rank, [](const auto& error) { return error == kUnhandled; }) != nullptr ||
         std::ranges::any_of(rank.communicators, [](const Communicator* one) {
           return one->async_error == kUnhandled;
         });
}

std::string on_gpu(const Culprit& culprit) {
  return culprit.gpu && culprit.gpu->index ? fmt::format(" on GPU {}", *culprit.gpu->index) : "";
}

void explain_sticky(const Rank& rank, const PastCall& failure, Finding& finding) {
  finding.confidence = Confidence::certain;
  const bool is_probed = failure.tid != 0;
  if (is_probed) finding.culprits[0].tid = failure.tid;
  finding.summary += fmt::format(" hit {}{}{}.", *failure.error, on_gpu(finding.culprits[0]),
                                 is_probed ? ", first returned by " + failure.function : "");
  if (!is_probed || nccl_reports_cuda_error(rank)) {
    finding.summary += " That is what NCCL reports as \"unhandled cuda error\".";
  }
  finding.evidence.push_back(
      fmt::format("{}. The error comes from {}, and every later call on that GPU's context "
                  "repeats it.",
                  is_probed ? fmt::format("{} failed in thread {} at {}", failure.function,
                                          failure.tid, format_time_of_day(failure.time_ns))
                            : "NCCL's last warning names it",
                  is_kernel_bug(*failure.error) ? "an earlier kernel" : "outside the program"));
  if (is_kernel_bug(*failure.error)) {
    finding.advice.emplace_back(
        "Find the kernel: run this rank's input under `compute-sanitizer`. An index out of range "
        "is the usual cause. If it is always the same GPU, whatever the input, suspect the GPU.");
  }
  if (failure.error == "CUDA_ERROR_MPS_CLIENT_TERMINATED") {
    finding.advice.emplace_back(
        "The MPS server ended this client: its log says why. Restart the job.");
  }
  finding.advice.push_back(
      fmt::format("Run `sudo gputrace klog` on {} for the driver's Xid.", rank.host->name));
}

}  // namespace

Findings gpu_error(const Case& c) {
  Ranks hit = ranks_where(c.job, [](const Rank& rank) { return sticky_failure(rank) != nullptr; });
  const bool sticky = !hit.empty();
  if (!sticky) hit = ranks_where(c.job, nccl_reports_cuda_error);
  if (hit.empty()) return {};
  const Rank& first = *hit.front();
  Finding finding = blame(c, FindingKind::gpu_error, hit);
  finding.summary = capitalised(name_in_full(hit));
  const bool has_no_thread = sticky && sticky_failure(first)->tid == 0;
  if (first.shares_process && (first.thread_is_guess || has_no_thread) && hit.size() > 1) {
    finding.culprits = {{.host = first.host->name, .pid = first.process->pid}};
    finding.summary = fmt::format("Process {} ({})", first.process->pid, first.host->name);
  }
  if (sticky) {
    explain_sticky(first, *sticky_failure(first), finding);
  } else {
    finding.confidence = Confidence::likely;
    finding.summary +=
        fmt::format(" got \"unhandled cuda error\" from NCCL{}.", on_gpu(finding.culprits[0]));
    const PastCall* cause = first_failure(
        first, [](const auto& error) { return error && error->starts_with("CUDA_ERROR"); });
    finding.evidence.push_back(
        cause != nullptr
            ? fmt::format("The first driver call seen to fail there was {}, with {}.",
                          cause->function, *cause->error)
            : "We did not see the driver call that failed: it came before we attached, or between "
              "samples.");
    finding.advice.emplace_back(
        "Run again with `NCCL_DEBUG=WARN`, or under `sudo gputrace --budget off`, to see the CUDA "
        "error behind it.");
  }
  if (c.job.has_stuck_rank()) finding.summary += who_waits(c, hit);
  return {finding};
}

}  // namespace gputrace::diagnose
