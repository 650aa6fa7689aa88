#pragma once

#include <map>
#include <optional>

#include "model/call_event.h"
#include "model/launch.h"
#include "probes/process_probes.h"
#include "stacks/python/layout.h"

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
