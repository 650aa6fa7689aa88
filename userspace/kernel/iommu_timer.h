#pragma once

#include <memory>
#include <set>
#include <span>
#include <vector>

#include "ebpf/libbpf.h"
#include "model/calls.h"

struct iommu_calls_bpf;

namespace gputrace::kernel {

// Times the kernel's IOMMU map and unmap calls in the threads of chosen processes.
class IommuTimer {
 public:
  static Result<std::unique_ptr<IommuTimer>> start();
  ~IommuTimer();
  IommuTimer(const IommuTimer&) = delete;
  IommuTimer& operator=(const IommuTimer&) = delete;

  void watch(std::span<const int> pids);
  std::vector<CallStats> read() const;

 private:
  IommuTimer() = default;

  iommu_calls_bpf* skeleton_ = nullptr;
  std::vector<ebpf::Link> links_;
  std::map<int, std::string> functions_;  // those that we could attach to, by number
  std::set<int> watched_;
};

}  // namespace gputrace::kernel
