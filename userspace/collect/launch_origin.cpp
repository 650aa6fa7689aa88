#include "collect/launch_origin.h"

#include <algorithm>

#include "stacks/python/values.h"

namespace gputrace::collect {
namespace {

// Triton's kernels, and those of torch.compile, are launched by `run` of an object that lasts.
std::optional<std::string> triton_name(stacks::python::Values& values, std::uint64_t receiver) {
  if (values.type_name(receiver).starts_with("StaticallyLaunched"))
    return values.string(values.attribute(receiver, "name"));
  if (!values.derives_from(receiver, "JITFunction")) return std::nullopt;
  return values.string(values.attribute(receiver, "__name__"));
}

}  // namespace

gt_python describe_for_probes(const stacks::python::Layout& layout,
                              const std::map<int, stacks::PythonThread>& python,
                              std::span<const Thread> threads, int pid) {
  const auto last = std::max({layout.frame_previous, layout.frame_code, layout.frame_position,
                              layout.frame_owner.value_or(0)});
  if (last + 8 >= GT_PYTHON_FRAME_BYTES) return {};
  gt_python described{
      .indirection = layout.cframe_frame ? static_cast<int>(*layout.cframe_frame) : -1,
      .locals = static_cast<std::uint32_t>(layout.frame_locals),
      .frame_bytes = static_cast<std::uint8_t>(last / 8 * 8 + 8),
      .previous = static_cast<std::uint8_t>(layout.frame_previous),
      .code = static_cast<std::uint8_t>(layout.frame_code),
      .position = static_cast<std::uint8_t>(layout.frame_position),
      .owner = static_cast<std::uint8_t>(layout.frame_owner.value_or(0))};
  std::size_t count = 0;
  for (const Thread& thread : threads) {
    // Autograd's threads work for the main thread, which is in backward() meanwhile.
    const auto own = python.find(thread.name.starts_with("pt_autograd") ? pid : thread.tid);
    if (own == python.end() || count == GT_PYTHON_THREADS) continue;
    described.threads[count++] = {thread.tid, own->second.state + layout.thread_frame};
  }
  return described;
}

LaunchOrigin read_origin(const host::Memory& memory, const stacks::python::Layout& layout,
                         const gt_python_stack& stack) {
  using stacks::python::kReferenceTag;
  const stacks::python::MeteredMemory metered(memory, std::size_t{16} << 20);
  stacks::python::Values values(metered, layout);
  LaunchOrigin origin;
  std::vector<PythonFrame> frames;
  for (std::size_t i = 0; i < std::min<std::size_t>(stack.depth, GT_PYTHON_FRAMES); ++i) {
    const auto [code, position] = stack.frames[i];
    if (code == 0) continue;
    auto frame = values.codes().describe(
        {.code = code & ~kReferenceTag,
         .position = layout.code_bytecode ? position : position & UINT32_MAX});
    // Code that has been freed ends the stack, so that its caller is not taken for it.
    if (!frame) break;
    if (i < GT_PYTHON_RECEIVERS && frame->function == "run" && !origin.triton_kernel)
      origin.triton_kernel = triton_name(values, stack.receivers[i] & ~kReferenceTag);
    frames.push_back(std::move(*frame));
  }
  origin.place = place_in(PythonStack(std::move(frames)));
  return origin;
}

}  // namespace gputrace::collect
