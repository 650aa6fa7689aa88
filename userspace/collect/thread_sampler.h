#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "collect/launch_reader.h"
#include "collect/open_calls.h"
#include "stacks/python/reader.h"
#include "stacks/waits/finder.h"

namespace gputrace::collect {

// Where every thread of a process is, and what it has been doing.
struct ThreadsSample {
  Nanos time = 0;
  std::vector<Thread> threads;  // by tid, without their calls
  std::map<int, OpenCall> calls;
  std::size_t left_out = 0;  // the least telling threads of a process that has very many
  std::optional<Nanos> recent_ns;
  std::optional<std::uint64_t> io_bytes;
  bool has_driver_threads = false;  // it made a CUDA context itself, and did not inherit one
  std::optional<Library> python;
  std::optional<std::string> python_problem;
  std::optional<std::string> sampling_problem;
  gt_python python_for_probes{};
  std::optional<Launches> launches;
};

// Samples one process again and again, and compares. A sample may block.
class ThreadSampler {
 public:
  struct Inputs {
    const target::AddressSpace& space;
    const std::vector<probes::TracedLibrary>& libraries;
    const probes::CallProgram* program;  // both null without probes
    const probes::ProcessProbes* probes;
    std::optional<Nanos> last_progress;
    const FinishedWork& finished;
  };

  ThreadSampler(int pid, std::shared_ptr<stacks::ThreadLister> lister, Nanos stuck_after);

  ThreadsSample sample(const Inputs& inputs);
  // Call when the process has loaded or unloaded a library.
  void forget_interpreter() { python_.reset(); }

 private:
  struct Activity {
    Nanos time = 0;
    std::optional<std::uint64_t> io_bytes;
    std::map<int, std::pair<Nanos, std::uint64_t>> cpu_and_sleeps;
  };
  struct Place {
    std::uint64_t hash = 0;
    Nanos since = 0;
  };

  std::map<int, stacks::PythonThread> read_python(const target::AddressSpace& space,
                                                  ThreadsSample& sample);
  void describe_threads(const target::AddressSpace& space,
                        const std::map<int, stacks::PythonThread>& python, ThreadsSample& sample);
  void measure_activity(ThreadsSample& sample);
  void compare_places(ThreadsSample& sample);

  int pid_;
  std::shared_ptr<stacks::ThreadLister> lister_;
  Nanos activity_period_;
  OpenCalls open_calls_;
  stacks::WaitFinder waits_;
  LaunchReader launches_;
  stacks::Capture capture_;
  std::optional<Result<std::optional<stacks::PythonReader>>> python_;
  std::optional<Activity> older_;
  std::optional<Activity> newer_;
  std::map<int, Place> places_;
};

}  // namespace gputrace::collect
