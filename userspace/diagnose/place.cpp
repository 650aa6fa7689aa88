#include "diagnose/place.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/text.h"

namespace gputrace::diagnose {
namespace {

constexpr std::size_t kFramesShown = 6;

constexpr auto kSystemModules = std::to_array<std::string_view>(
    {"libc.", "libc-", "libpthread", "libstdc++", "libgcc", "libm.", "ld-", "[vdso]", "linux-vdso",
     "libcuda", "libnccl", "libgomp", "libtorch", "libc10", "libpython"});

bool is_installed(const PythonFrame& frame) {
  return contains(frame.file, "/site-packages/") || contains(frame.file, "/dist-packages/");
}

bool is_plumbing(const PythonFrame& frame) {
  if (frame.file.starts_with("<frozen") || contains(frame.file, "/torch/")) return true;
  return contains(frame.file, "/lib/python3") && !is_installed(frame);
}

// Where the whole program is an installed package, its innermost frame outside PyTorch will do.
const PythonFrame& users_frame(const PythonStack& stack) {
  auto found = std::ranges::find_if(stack, [](const PythonFrame& frame) {
    // multiprocessing starts a spawned child from "<string>".
    return !is_plumbing(frame) && !is_installed(frame) && frame.file != "<string>";
  });
  if (found == stack.end()) found = std::ranges::find_if_not(stack, is_plumbing);
  return found == stack.end() ? stack[0] : *found;
}

bool is_users(const NativeFrame& frame) {
  if (!frame.function || !frame.module || frame.function->starts_with("std::") ||
      frame.function->starts_with("void std::") || frame.function->starts_with("__gthread")) {
    return false;
  }
  return std::ranges::none_of(
      kSystemModules, [&](std::string_view name) { return frame.module->starts_with(name); });
}

std::string short_name(std::string_view function) {
  constexpr std::string_view kAnonymous = "(anonymous namespace)::";
  constexpr std::size_t kLongest = 80;
  std::string name(function);
  for (std::size_t at = 0; (at = name.find(kAnonymous, at)) != std::string::npos;) {
    name.erase(at, kAnonymous.size());
  }
  name.resize(std::min(name.size(), name.find('(', 1)));
  return name.size() > kLongest ? valid_utf8(name.substr(0, kLongest)) + "..." : name;
}

std::string file_and_line(const PythonFrame& frame) {
  const std::string_view file = base_name(frame.file);
  return frame.line ? fmt::format("{}:{}", file, *frame.line) : std::string(file);
}

std::string describe_frame(const NativeFrame& frame) {
  const std::string module = frame.module.value_or("unmapped memory");
  if (frame.function) return fmt::format("{} ({})", short_name(*frame.function), module);
  return frame.offset ? fmt::format("{:#x} ({})", *frame.offset, module) : module;
}

std::string describe_frame(const PythonFrame& frame) {
  return fmt::format("{} ({})", frame.function, file_and_line(frame));
}

template <typename Frame>
std::string innermost_frames(const Stack<Frame>& stack) {
  std::string text;
  for (std::size_t i = 0; i < stack.size(); ++i) {
    if (i == kFramesShown) return text + " < ...";
    text += (i == 0 ? "" : " < ") + describe_frame(stack[i]);
  }
  return text;
}

}  // namespace

std::string place_of(const Thread& thread) {
  if (!thread.python_stack.empty()) return " at " + file_and_line(users_frame(thread.python_stack));
  const auto frame = std::ranges::find_if(thread.native_stack, is_users);
  return frame == thread.native_stack.end() ? "" : " in " + short_name(*frame->function);
}

std::string place_of(const Rank& rank) {
  if (rank.thread == nullptr) return "";
  const Thread* main = main_thread(*rank.process);
  const bool borrows = rank.thread->python_stack.empty() && !main->python_stack.empty();
  return place_of(borrows ? *main : *rank.thread);
}

std::string describe_stack(const NativeStack& stack) {
  return innermost_frames(stack);
}

std::string describe_stack(const Thread& thread) {
  return thread.python_stack.empty() ? innermost_frames(thread.native_stack)
                                     : innermost_frames(thread.python_stack);
}

}  // namespace gputrace::diagnose
