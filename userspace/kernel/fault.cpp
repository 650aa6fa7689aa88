#include "kernel/fault.h"

#include <fmt/format.h>

#include <array>
#include <utility>

#include "base/text.h"
#include "model/xid.h"

namespace gputrace::kernel {
namespace {

struct Verdict {
  Severity severity;
  std::string summary;
};

// The kernel's names for these bits have changed over the years; their numbers have not.
using AerBit = std::pair<int, std::string_view>;
constexpr auto kCorrectedBits = std::to_array<AerBit>({{0, "receiver error"},
                                                       {6, "bad TLP"},
                                                       {7, "bad DLLP"},
                                                       {8, "replay rollover"},
                                                       {12, "replay timeout"},
                                                       {13, "advisory non-fatal"},
                                                       {14, "internal error"},
                                                       {15, "header log overflow"}});
constexpr auto kUncorrectedBits = std::to_array<AerBit>({{4, "data link protocol error"},
                                                         {5, "surprise link down"},
                                                         {12, "poisoned TLP"},
                                                         {13, "flow control error"},
                                                         {14, "completion timeout"},
                                                         {15, "completer abort"},
                                                         {16, "unexpected completion"},
                                                         {17, "receiver overflow"},
                                                         {18, "malformed TLP"},
                                                         {19, "ECRC error"},
                                                         {20, "unsupported request"},
                                                         {21, "ACS violation"},
                                                         {22, "internal error"}});

std::string in_brackets(std::string_view detail) {
  return detail.empty() ? "" : fmt::format(" ({})", detail);
}

template <typename Bits>
std::string name_bits(std::uint32_t status, const Bits& bits) {
  std::string names;
  for (const auto& [bit, name] : bits) {
    if ((status >> bit & 1) != 0) names += fmt::format("{}{}", names.empty() ? "" : ", ", name);
  }
  return in_brackets(names);
}

Verdict judge_aer(const FaultRecord& fault) {
  const std::uint32_t status = fault.aer_status.value_or(0);
  if (fault.code == "corrected") {
    return {Severity::info, "a corrected PCIe error" + name_bits(status, kCorrectedBits)};
  }
  const std::string_view what = fault.code == "dpc"        ? "the port cut off its link (DPC)"
                                : fault.code == "fatal"    ? "a fatal PCIe error"
                                : fault.code == "nonfatal" ? "an uncorrected PCIe error"
                                                           : "a PCIe error";
  return {fault.code ? Severity::error : Severity::warning,
          std::string(what) + name_bits(status, kUncorrectedBits)};
}

Verdict judge_iommu(const FaultRecord& fault) {
  const std::string what = fault.access.empty()          ? "a request"
                           : fault.access == "interrupt" ? "an interrupt"
                                                         : fmt::format("a {}", fault.access);
  const std::string where = fault.address ? fmt::format(" at {:#x}", *fault.address) : "";
  return {Severity::error,
          fmt::format("the IOMMU refused {}{}{}", what, where, in_brackets(fault.detail))};
}

bool says_not_fatal(std::string_view detail) {
  return contains(detail, "Non-fatal") || contains(detail, "Nonfatal") ||
         detail.starts_with("Correctable");
}

Verdict judge_xid(const FaultRecord& fault) {
  if (!fault.code) return {Severity::warning, "an Xid whose number is cut off"};
  const XidInfo* info = find_xid(fault.code);
  if (info == nullptr) {
    return {Severity::warning, fmt::format("Xid {}: a GPU error that is not in gputrace's table{}",
                                           *fault.code, in_brackets(fault.detail))};
  }
  using enum XidInfo::Origin;
  const Severity severity = info->origin == harmless ? Severity::info
                            : info->origin == follow_on || says_not_fatal(fault.detail)
                                ? Severity::warning
                                : Severity::error;
  const std::string detail = fault.code == "154" ? in_brackets(fault.detail) : "";
  return {severity, fmt::format("Xid {}: {}{}", *fault.code, info->meaning, detail)};
}

Verdict judge_sxid(const FaultRecord& fault) {
  const bool fatal = fault.detail.starts_with("Fatal");
  return {fatal ? Severity::error : Severity::warning,
          fmt::format("SXid {}: an NVSwitch error{}", fault.code.value_or("?"),
                      in_brackets(fault.detail))};
}

std::string name_task(const FaultRecord& fault, std::string_view noun) {
  return fmt::format("{} {}{}", noun, fault.pid ? std::to_string(*fault.pid) : "?",
                     in_brackets(fault.process_name.value_or("")));
}

Verdict judge(const FaultRecord& fault) {
  const std::string_view kind = fault.kind;
  const std::string detail = in_brackets(fault.detail);
  if (kind == "iommu_fault") return judge_iommu(fault);
  if (kind == "pcie_aer") return judge_aer(fault);
  if (kind == "xid") return judge_xid(fault);
  if (kind == "sxid") return judge_sxid(fault);
  if (kind == "link_down") {
    if (fault.code == "net") return {Severity::warning, "the network link went down"};
    return {Severity::error, "the PCIe link went down"};
  }
  if (kind == "device_removed") {
    return {Severity::error,
            fault.code == "slot" ? "the card left its slot" : "the device left the PCI bus"};
  }
  if (kind == "oom_kill") {
    return {Severity::error, "the OOM killer killed " + name_task(fault, "process") + detail};
  }
  if (kind == "segfault") {
    return {Severity::error, fmt::format("{} crashed{}", name_task(fault, "thread"), detail)};
  }
  if (kind == "hung_task") {
    return {Severity::warning, name_task(fault, "thread") + " is blocked in the kernel" + detail};
  }
  if (kind == "nic_error") {
    return {fault.code == "health" ? Severity::error : Severity::warning,
            "the network adapter reported a problem" + detail};
  }
  if (kind == "host_memory") {
    if (fault.code == "corrected") return {Severity::info, "a corrected error in host memory"};
    return {Severity::error, "an uncorrected error in host memory"};
  }
  return {Severity::info, "the kernel left reports of faults out of its log" + detail};
}

}  // namespace

KernelEvent to_event(const FaultRecord& fault) {
  Verdict verdict = judge(fault);
  KernelEvent event{.kind = std::string(fault.kind),
                    .pci = fault.pci,
                    .code = fault.code,
                    .severity = verdict.severity,
                    .time_ns = fault.wall,
                    .summary = std::move(verdict.summary),
                    .pid = fault.pid,
                    .process_name = fault.process_name};
  if (!fault.text.empty()) event.text = fault.text;
  if (!fault.access.empty()) event.access = fault.access;
  if (fault.address) event.address = fmt::format("{:#x}", *fault.address);
  return event;
}

}  // namespace gputrace::kernel
