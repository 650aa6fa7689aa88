#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "collect/call_evidence.h"
#include "probes/process_probes.h"
#include "stacks/capture.h"

namespace gputrace::collect {

// A traced call that a stack showed.
struct OpenCall {
  Call call;  // without its age
  Nanos since = 0;
  Nanos seen_at = 0;
  std::size_t frame = 0;  // its place in the stack
  std::uint64_t entry_sp = 0;
  std::optional<probes::FunctionId> id;
  bool awaits_return = false;  // the kernel holds a frame for it, which its return removes
  // Two stacks were alike, and only reattaching its entry probe can tell whether it is stuck.
  bool needs_probe = false;

  // If the probes show it to have ended, the last moment at which it is known to have been open.
  std::optional<Nanos> ended(const gt_thread_calls& thread) const;
};

// Follows the calls of one process's threads from one capture of its stacks to the next.
class OpenCalls {
 public:
  struct Look {
    const target::AddressSpace& space;
    const std::vector<probes::TracedLibrary>& libraries;
    const stacks::Capture& capture;
    const stacks::Capture& previous;
    // Null without probes. The threads were read after the capture.
    const probes::ProcessProbes* probes;
    std::vector<gt_thread_calls> threads;
    std::optional<Nanos> last_progress;  // of its communicators
  };

  explicit OpenCalls(Nanos stuck_after) : stuck_after_(stuck_after) {}

  // By tid. May block.
  std::map<int, OpenCall> update(const Look& look);

 private:
  struct Followed {
    CallEvidence evidence;
    std::optional<Arguments> arguments;
    bool held_still = false;  // its stack passed a close watch
  };
  std::optional<OpenCall> follow(const Look& look, const stacks::CapturedThread& thread,
                                 std::map<int, Followed>& followed) const;
  void judge_without_proof(const Look& look, OpenCall& open, Followed& followed) const;

  Nanos stuck_after_;
  std::map<int, Followed> followed_;
};

}  // namespace gputrace::collect
