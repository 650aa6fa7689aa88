#pragma once

#include <map>
#include <optional>
#include <span>

#include "model/call_event.h"
#include "model/launch.h"
#include "probes/process_probes.h"
#include "stacks/python/reader.h"

namespace gputrace::collect {

// Up to when each stream's work is known to be over.
class FinishedWork {
 public:
  void on_call(const CallEvent& call);
  bool covers(std::uint64_t stream, Nanos launched) const;

  bool operator==(const FinishedWork&) const = default;

 private:
  std::map<std::uint64_t, Nanos> streams_;
  Nanos all_streams_ = 0;
};

// Tells the probes where the Python frames of each thread are, by tid.
gt_python describe_for_probes(const stacks::python::Layout& layout,
                              const std::map<int, stacks::PythonThread>& python,
                              std::span<const Thread> threads, int pid);

// Turns the probes' log of one process into names and lines. A reading may block.
class LaunchReader {
 public:
  struct Inputs {
    const target::AddressSpace& space;
    const probes::CallProgram& program;
    const probes::ProcessProbes& probes;
    const stacks::python::Layout* python;  // null without
    const FinishedWork& finished;
  };

  // Null while it has launched anything within `quiet`, or if we have seen it launch nothing.
  std::optional<Launches> read(const Inputs& inputs, Nanos quiet);

 private:
  struct Reading {
    std::uint64_t entries = 0;
    std::optional<Nanos> since;
    FinishedWork finished;
    Launches launches;
  };
  std::optional<Reading> last_;
};

}  // namespace gputrace::collect
