#include "steps/sample.h"

#include <algorithm>

#include "base/hash.h"
#include "base/text.h"

namespace gputrace::steps {
namespace {

constexpr auto kLoaderFiles = std::to_array<std::string_view>(
    {"/torch/utils/data/", "/torchdata/", "-packages/datasets/", "/webdataset/", "/nvidia/dali/",
     "/tensorflow/python/data/", "-packages/grain/", "/ray/data/", "/accelerate/data_loader.py"});
// Of loaders that people write themselves.
constexpr auto kLoaderFunctions = std::to_array<std::string_view>(
    {"get_batch", "next_batch", "load_batch", "fetch_batch", "read_batch", "load_data", "loader",
     "data_loader", "dataloader", "batches"});

bool is_loader(const PythonFrame& frame) {
  if (std::ranges::any_of(kLoaderFiles, [&](auto file) { return contains(frame.file, file); }))
    return true;
  return !path_in_library(frame.file) &&
         (frame.function == "__next__" || std::ranges::count(kLoaderFunctions, frame.function) > 0);
}

// A function with a loader's name may be one that runs the whole loop.
bool is_training(const PythonFrame& frame) {
  return contains(frame.file, "/torch/optim/") || contains(frame.file, "/torch/autograd/") ||
         contains(frame.file, "/torch/nn/parallel/");
}

// `_value` is where an array becomes a number or a NumPy array.
constexpr auto kJaxWaits = std::to_array<std::string_view>(
    {"block_until_ready", "try_to_block", "_value", "effects_barrier"});

bool waits_for_gpu(const PythonFrame& frame) {
  return (frame.function == "synchronize" && contains(frame.file, "/torch/")) ||
         (contains(frame.file, "/jax/") && std::ranges::count(kJaxWaits, frame.function) > 0);
}

bool is_collective(const PythonFrame& frame) {
  return frame.file.ends_with("/torch/distributed/distributed_c10d.py") ||
         frame.file.ends_with("/torch/distributed/_functional_collectives.py") ||
         frame.file.ends_with("/multihost_utils.py");
}

}  // namespace

std::uint64_t hash_frame(std::uint64_t hash, const PythonFrame& frame) {
  return mix(mix(mix(hash, frame.function), frame.file), frame.line.value_or(0));
}

SampledStack make_stack(std::vector<std::shared_ptr<const PythonFrame>> frames) {
  SampledStack stack{.frames = std::move(frames)};
  std::vector<PythonFrame> all;
  all.reserve(stack.frames.size());
  for (const auto& frame : stack.frames) {
    all.push_back(*frame);
    stack.hash = hash_frame(stack.hash, *frame);
  }
  stack.in_collective = std::ranges::any_of(all, is_collective);
  stack.in_backward = all.front().file.ends_with("/torch/autograd/graph.py") ||
                      all.front().file.ends_with("/torch/autograd/__init__.py");
  if (waits_for_gpu(all.front())) stack.phase = Phase::gpu;
  const auto loader = std::find_if(all.rbegin(), all.rend(), is_loader);
  const std::vector<PythonFrame> inside(all.begin(), loader.base());
  if (loader != all.rend() && loader != all.rbegin() && std::ranges::none_of(inside, is_training)) {
    stack.phase = Phase::data;
    stack.inner_place = place_in(PythonStack(inside));
    if (path_in_library(stack.inner_place->file.value_or(""))) stack.inner_place.reset();
    all.erase(all.begin(), loader.base());
  }
  stack.place = place_in(PythonStack(std::move(all))).value_or(Place());
  if (stack.phase == Phase::data) stack.place.library_function.reset();
  return stack;
}

Phase phase_of(const Sample& sample, bool uses_gpu) {
  const SampledStack& stack = *sample.stack;
  if (stack.phase == Phase::gpu && !uses_gpu) return Phase::native;  // on JAX's own threads
  if (stack.phase != Phase::unknown) return stack.phase;
  if (sample.in_sync) return Phase::gpu;
  if (!sample.asleep) return sample.in_native_call ? Phase::native : Phase::python;
  if (stack.in_collective || sample.has_open_collective) return Phase::peers;
  // With a GPU, autograd works on a thread of its own while this one sleeps.
  return stack.in_backward && uses_gpu ? Phase::native : Phase::blocked;
}

}  // namespace gputrace::steps
