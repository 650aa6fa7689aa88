#include "collect/kernel_names.h"

#include <algorithm>
#include <cstring>

#include "binary/kernel_symbols.h"
#include "model/place.h"
#include "stacks/frame_names.h"
#include "stacks/stack_copy.h"
#include "stacks/unwinder.h"
#include "target/paged_memory.h"

namespace gputrace::collect {
namespace {

// The runtime may be linked into any library, where only its entry points have telling names.
bool is_of_cuda(const NativeFrame& frame) {
  const std::string module = frame.module.value_or("");
  const std::string function = short_function(frame.function.value_or(""));
  return module.starts_with("libcuda.so") || module.starts_with("libcudart") ||
         function.starts_with("cudaLaunch") || function.starts_with("__cudaLaunch");
}

}  // namespace

std::optional<KernelNames::Caller> KernelNames::caller_of(const gt_kernel& kernel) const {
  if (kernel.first_ns == 0) return std::nullopt;
  const auto bytes = std::as_bytes(std::span(kernel.stack));
  const stacks::StackCopy copy(kernel.registers.sp, {bytes.begin(), bytes.end()}, nullptr);
  const stacks::RawStack stack =
      stacks::unwind(space_, copy, arch::to_registers(kernel.registers), {});
  std::set<std::uint64_t> addresses;
  for (const stacks::RawFrame& frame : stack.frames) addresses.insert(frame.address);
  const auto names = stacks::name_addresses(space_, addresses);
  const auto outermost = std::find_if(
      stack.frames.rbegin(), stack.frames.rend(),
      [&](const stacks::RawFrame& frame) { return is_of_cuda(names.at(frame.address)); });
  if (outermost == stack.frames.rend() || outermost == stack.frames.rbegin()) return std::nullopt;
  const std::uint64_t address = std::prev(outermost)->address;
  return Caller{names.at(address), address};
}

std::optional<std::string> KernelNames::name_of(std::uint64_t handle, const gt_kernel& kernel,
                                                const std::optional<Caller>& caller) {
  const std::string_view given(kernel.name, ::strnlen(kernel.name, sizeof(kernel.name)));
  if (!given.empty()) return binary::kernel_name(given);
  const host::Mapping* code = caller ? space_.mapping_at(caller->address) : nullptr;
  if (code == nullptr) return std::nullopt;
  if (auto name = binary::kernel_of_stub(caller->frame.function.value_or(""))) return name;
  if (!stubs_.contains(code)) stubs_[code] = read_stubs(*code);
  const auto stub = stubs_[code].find(handle);
  return stub != stubs_[code].end() ? binary::kernel_of_stub(stub->second) : std::nullopt;
}

KernelNames::Stubs KernelNames::read_stubs(const host::Mapping& code) const {
  constexpr std::size_t kMostBytes = 16 << 20;
  constexpr std::size_t kLongestSymbol = 4096;
  const auto module = space_.module(code);
  if (!module) return {};
  const target::PagedMemory memory(space_.memory(), space_.mappings(), kMostBytes);
  Stubs stubs;
  for (const binary::Symbol& symbol : binary::kernel_handles(*module->elf)) {
    if (const auto handle = memory.read<std::uint64_t>(module->bias + symbol.address); handle > 0U)
      stubs[*handle] = symbol.name.substr(0, kLongestSymbol);
  }
  module->elf->release_pages();
  return stubs;
}

}  // namespace gputrace::collect
