#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>

#include "gputrace/launches.h"
#include "model/place.h"
#include "stacks/python/reader.h"

// The Python code behind a launch. The probes copy its frames as they are, and we name them later.
namespace gputrace::collect {

// Tells the probes where the Python frames of each thread are, by tid.
gt_python describe_for_probes(const stacks::python::Layout& layout,
                              const std::map<int, stacks::PythonThread>& python,
                              std::span<const Thread> threads, int pid);

struct LaunchOrigin {
  std::optional<Place> place;
  std::optional<std::string> triton_kernel;
};

// May block.
LaunchOrigin read_origin(const host::Memory& memory, const stacks::python::Layout& layout,
                         const gt_python_stack& stack);

}  // namespace gputrace::collect
