#pragma once

#include <map>
#include <memory>
#include <optional>

#include "model/call_event.h"
#include "model/process.h"
#include "steps/rhythm.h"
#include "steps/sample.h"
#include "steps/stack_tree.h"
#include "target/address_space.h"

namespace gputrace::steps {

class SamplingThread;

struct WatchOptions {
  bool always_on = false;     // a sample every few seconds, in place of a hundred a second
  bool whole_stacks = false;  // for a flame graph; otherwise only the frames that matter most
};

// The steps of one process. Use it from one thread; nothing here blocks.
class Watch {
 public:
  Watch(int pid, WatchOptions options);
  Watch(Watch&&) noexcept;
  Watch& operator=(Watch&&) noexcept;
  ~Watch();

  // Call often, for as long as the process is a rank. It begins the sampling.
  void follow(const std::shared_ptr<const target::AddressSpace>& space);
  // Ends it, and keeps what was seen.
  void stop();
  // The process has ended, and its last calls are in. Keeps only what `describe` gives.
  void release(const Process& process);

  // `epoch` changes whenever a call of that function may have been missed.
  void on_call(const CallEvent& call, std::uint64_t epoch);
  // Native stacks show waits for the GPU that no probe reports, as in a copy to pageable memory.
  void on_thread(const Thread& thread, const Call* call);

  // When its optimizer was last seen to have updated; 0 for never.
  Nanos last_update() const { return last_update_; }
  // Sets `steps`. Unless `fresh`, they may be some seconds old.
  void describe(Process& process, bool fresh) const;

 private:
  struct Wait {
    Nanos from = 0;
    Nanos to = 0;
    int tid = 0;
  };

  void take_hauls();
  void mark_syncs() const;
  Steps summarise(const Process& process) const;

  int pid_;
  WatchOptions options_;
  std::unique_ptr<SamplingThread> thread_;
  std::weak_ptr<const target::AddressSpace> space_;
  bool was_followed_ = false;
  int tid_ = 0;
  Nanos last_update_ = 0;
  Evidence evidence_;
  std::map<std::string_view, std::uint64_t> epochs_;  // by symbol
  std::map<std::uint32_t, std::shared_ptr<const BeatLabel>> labels_;
  std::deque<Wait> waits_;
  std::map<std::uint64_t, int> gpu_votes_;  // by the hash of a stack
  mutable std::deque<Sample> samples_;
  StackTree tree_;
  mutable std::optional<Steps> summary_;
  mutable Nanos summary_due_ = 0;
};

}  // namespace gputrace::steps
