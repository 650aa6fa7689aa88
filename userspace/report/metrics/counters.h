#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <tuple>

#include "model/document.h"
#include "report/metrics/exposition.h"

namespace gputrace::report {

// A host's totals since the agent began. A snapshot counts only for the processes and events that
// it still holds, so these add up what each has gained since the snapshot before, and never fall.
class HostCounters {
 public:
  static constexpr std::size_t kMostSeries = 256;  // of a family; the rest count under "other"

  void add(const Snapshot& host);
  void count_loss(const std::string& cause, std::uint64_t count = 1);
  void write(Exposition& out) const;

 private:
  // Bounds at 2^10, 2^12, ... 2^36 ns, where the model's buckets also end; then the rest.
  static constexpr std::size_t kLatencyBounds = 14;

  struct CallTotals {
    std::array<std::uint64_t, kLatencyBounds + 1> buckets{};
    std::uint64_t total_ns = 0;
    std::uint64_t entered = 0;
  };
  struct FaultTotals {
    std::uint64_t count = 0;
    std::optional<Nanos> last_error_ns;
  };
  using Pair = std::pair<std::string, std::string>;
  using CallKey = std::tuple<int, std::optional<Nanos>, std::string>;  // pid, start, function
  using FaultKey = std::tuple<Pair, std::optional<std::string>, std::optional<Nanos>>;
  struct CallReading {
    CallTotals totals;
    std::map<std::string, std::uint64_t> errors;
  };

  void add_call(const CallStats& call, CallReading& last);
  void add_faults(const Snapshot& host);
  void write_calls(Exposition& out) const;

  std::map<std::string, CallTotals> calls_;
  std::map<Pair, std::uint64_t> errors_;  // by function and error
  std::map<Pair, FaultTotals> faults_;    // by kind and device
  std::map<std::string, std::uint64_t> losses_;

  std::map<CallKey, CallReading> last_calls_;
  std::map<FaultKey, std::uint64_t> last_faults_;
  std::map<std::string, std::uint64_t> last_losses_;
};

}  // namespace gputrace::report
