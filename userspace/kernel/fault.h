#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "model/hardware.h"

namespace gputrace::kernel {

// The facts of one fault, from the log or from a probe, before they are put into words.
struct FaultRecord {
  std::string_view kind;  // always a literal
  std::optional<std::string> pci;
  std::optional<std::string> code;
  std::string_view access;  // always a literal
  std::optional<std::uint64_t> address;
  std::optional<std::uint32_t> aer_status;
  std::optional<int> pid;
  std::optional<std::string> process_name;
  std::string detail;  // the free text at the end of the kernel's message
  bool from_vtd = false;

  std::string text;  // the whole of the kernel's first line
  std::uint64_t line = 0;
  std::string stamp;
  std::optional<Nanos> uptime;
  std::optional<Nanos> wall;
};

// Adds the summary and the severity.
KernelEvent to_event(const FaultRecord& fault);

}  // namespace gputrace::kernel
