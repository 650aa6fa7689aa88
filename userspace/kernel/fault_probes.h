#pragma once

#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "ebpf/libbpf.h"
#include "kernel/fault.h"
#include "model/document.h"

struct faults_bpf;

namespace gputrace::kernel {

// Hits of one hook for one device and code. `fault.wall` is the time of the first.
struct ProbeHits {
  FaultRecord fault;
  int hook = 0;
  std::uint64_t count = 0;
  Nanos last_wall = 0;
};

// The kernel probes that count faults. Each is optional.
class FaultProbes {
 public:
  explicit FaultProbes(bool use_bpf);
  ~FaultProbes();
  FaultProbes(const FaultProbes&) = delete;
  FaultProbes& operator=(const FaultProbes&) = delete;

  // Since the last call, oldest first.
  std::vector<ProbeHits> take_hits();

  const std::vector<Coverage>& coverage() const { return coverage_; }
  std::uint64_t dropped() const;

 private:
  using Key = std::tuple<std::uint32_t, std::uint32_t, std::string>;
  struct Seen {
    std::uint64_t count = 0;
    Nanos last = 0;
  };

  faults_bpf* skeleton_ = nullptr;
  std::vector<ebpf::Link> links_;
  std::vector<Coverage> coverage_;
  std::map<Key, Seen> seen_;
  std::uint64_t hits_seen_ = 0;
};

bool has_kprobes();

}  // namespace gputrace::kernel
