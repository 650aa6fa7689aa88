#pragma once

#include <map>
#include <memory>
#include <vector>

#include "steps/optimizer.h"
#include "steps/recorder_tail.h"
#include "steps/stack_sampler.h"
#include "target/address_space.h"
#include "torch/library.h"

namespace gputrace::steps {

// What looks at a process have brought.
struct Haul {
  std::vector<Beat> recorded;
  std::vector<Sample> samples;
  std::vector<Update> updates;
  bool has_new_optimizer = false;  // earlier updates were another's
  Nanos no_optimizer_until = 0;    // by the wall clock; 0 if there is one
  int tid = 0;                     // that the samples are of
};

// Reads from one rank's memory what its steps are told by. Any call may block.
class Follower {
 public:
  // One that is `thrifty` searches less often, and does not read the callers of collectives.
  Follower(int pid, bool thrifty) : pid_(pid), thrifty_(thrifty) {}

  // Call before the first look, and when the process has loaded or unloaded a library.
  void on_libraries(std::shared_ptr<const target::AddressSpace> space);
  Haul look();

 private:
  void survey(Haul& haul);
  bool may_have_optimizer() const;
  void choose_thread(const host::Memory& memory, const stacks::PythonThread& thread);
  void count_updates(const host::Memory& memory, Haul& haul);

  int pid_;
  bool thrifty_;
  std::shared_ptr<const target::AddressSpace> space_;
  std::optional<stacks::PythonReader> python_;
  std::optional<torch::Globals> globals_;
  bool has_new_libraries_ = false;
  Nanos next_survey_ = 0;
  Nanos survey_period_ = 0;
  std::map<torch::Address, RecorderTail> recorders_;
  std::optional<StackSampler> sampler_;
  std::optional<UpdateCounter> counter_;
  std::optional<std::uint32_t> count_;
  Nanos counted_at_ = 0;
  Nanos sought_in_vain_at_ = 0;
};

}  // namespace gputrace::steps
