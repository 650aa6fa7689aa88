#pragma once

#include <map>
#include <optional>
#include <string>

#include "gputrace/launches.h"
#include "model/thread.h"
#include "target/address_space.h"

namespace gputrace::collect {

// Tells what a handle stands for, from the job's own stack and symbols. It lasts for one reading of
// a process, and may block.
class KernelNames {
 public:
  // The function that called the driver or the runtime to launch a kernel.
  struct Caller {
    NativeFrame frame;
    std::uint64_t address = 0;
  };

  explicit KernelNames(const target::AddressSpace& space) : space_(space) {}

  std::optional<Caller> caller_of(const gt_kernel& kernel) const;
  std::optional<std::string> name_of(std::uint64_t handle, const gt_kernel& kernel,
                                     const std::optional<Caller>& caller);

 private:
  using Stubs = std::map<std::uint64_t, std::string>;  // the symbol that holds each handle
  Stubs read_stubs(const host::Mapping& code) const;

  const target::AddressSpace& space_;
  std::map<const host::Mapping*, Stubs> stubs_;
};

}  // namespace gputrace::collect
