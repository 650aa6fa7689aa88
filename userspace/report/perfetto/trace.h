#pragma once

#include <cstddef>
#include <string>

#include "model/document.h"

namespace gputrace::report {

// What is past these is left out, and the trace says how much. Culprits always come first.
struct TraceLimits {
  std::size_t processes = 1024;
  std::size_t slices = 200'000;  // of calls that returned; each process keeps its latest
  std::size_t kernel_events = 2000;
};

// The document in the JSON trace event format, which Perfetto and chrome://tracing open.
std::string to_perfetto(const Document& document, const TraceLimits& limits = {});

}  // namespace gputrace::report
