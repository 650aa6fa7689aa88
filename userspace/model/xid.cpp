#include "model/xid.h"

#include <array>

#include "base/text.h"

namespace gputrace {
namespace {

using enum XidInfo::Origin;

constexpr std::string_view kRestartJob = "Restart the job.";
constexpr std::string_view kResetGpu =
    "Stop the GPU's work and reset it with `nvidia-smi --gpu-reset -i GPU`, or reboot.";
constexpr std::string_view kNoAction = "Nothing needs doing now.";
constexpr std::string_view kAskSupport = "send the output of `nvidia-bug-report.sh` to your vendor";
constexpr std::string_view kCheckSoftware = "check the application and its CUDA version";
constexpr std::string_view kSanitize =
    "run the job under `compute-sanitizer`, and suspect the hardware only if it follows one GPU";

constexpr auto kXids = std::to_array<XidInfo>({
    {8, 8, device, "the GPU stopped making progress", kRestartJob, kAskSupport},
    {13, 13, application, "a compute engine exception, usually a kernel going out of range",
     kRestartJob, kSanitize},
    {31, 31, application, "a GPU memory page fault, usually a bad pointer in a kernel", kRestartJob,
     kSanitize},
    {32, 32, device, "a corrupt command stream, which a poor PCIe link can cause", kRestartJob,
     "check the application, and the link's error counters in `gputrace doctor`"},
    {38, 38, harmless, "the driver's firmware watchdog fired", kNoAction, kAskSupport},
    {43, 43, follow_on, "a channel was stopped after a fault in the application",
     "The GPU needs nothing; look for the application's own error.", kAskSupport},
    {44, 44, device, "a fault during a context switch",
     "The GPU needs nothing; restart the job if it stopped.", kAskSupport},
    {45, 45, follow_on, "channels were torn down after another error or a kill",
     "Act on the error that came before it, if there is one.",
     "and no other error or kill explains it, restart Fabric Manager"},
    {48, 48, device, "an uncorrectable double-bit ECC error in GPU memory",
     "Drain the node and reset the GPU, above all if Xid 63 or 64 follows.",
     "run NVIDIA's field diagnostics"},
    {62, 62, device, "an internal microcontroller halted", kResetGpu, kAskSupport},
    {63, 63, harmless, "a memory row or page was marked for remapping",
     "Nothing needs doing now; the remapping applies at the GPU's next reset.", ""},
    {64, 64, device, "remapping a faulty memory row failed", kResetGpu, kAskSupport},
    {68, 68, device, "a video decoder exception", kRestartJob, kAskSupport},
    {69, 69, application, "an invalid command for the engine", kRestartJob, kCheckSoftware},
    {74, 74, device, "an NVLink error", kResetGpu,
     "check the link with `nvidia-smi nvlink -e`, and contact your vendor"},
    {79, 79, device, "the GPU has fallen off the bus and is unreachable over PCIe",
     "Drain the node and reboot it; a power cycle may be needed.",
     "check the GPU's power, cooling and seating, and contact your vendor"},
    {92, 92, harmless, "a high rate of corrected single-bit ECC errors", kNoAction, kAskSupport},
    {94, 94, device, "a contained ECC memory error, confined to one application",
     "Restart that application.", "reset the GPU when convenient"},
    {95, 95, device, "an uncontained ECC memory error, which affects all work on the GPU",
     kResetGpu, "act on the Xids that come with it"},
    {109, 109, device, "a context switch timed out", kResetGpu, kAskSupport},
    {119, 119, device, "the GPU's firmware (GSP) did not answer in time", kResetGpu,
     "power-cycle the node and try another driver version"},
    {120, 120, device, "the GPU's firmware (GSP) reported an error", kResetGpu,
     "try another driver version"},
    {140, 140, device, "an ECC memory error from which the driver could not recover", kResetGpu,
     kAskSupport},
    {144, 150, device, "an NVLink 5 error",
     "If the line says Fatal, reset the GPU; NVIDIA's Xid catalogue decodes the sub-code.",
     kAskSupport},
    {154, 154, follow_on, "the driver names the recovery that another error needs",
     "Do what the line says: reset the GPU, drain it or reboot the node.", ""},
});

}  // namespace

const XidInfo* find_xid(const std::optional<std::string>& code) {
  const auto number = parse_number<int>(code.value_or(""));
  if (!number) return nullptr;
  for (const XidInfo& info : kXids) {
    if (*number >= info.first && *number <= info.last) return &info;
  }
  return nullptr;
}

}  // namespace gputrace
