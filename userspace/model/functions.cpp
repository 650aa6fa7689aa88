#include "model/functions.h"

#include <fmt/format.h>

#include <unordered_map>

#include "arch/abi.h"
#include "model/codes.h"

namespace gputrace {
namespace {

using Kind = CallKind;

// No getters but those that name a kernel: PyTorch calls some thousands of times a step. No
// cuEventQuery either, which watchdogs poll. ncclBcast is left out because it calls ncclBroadcast.
constexpr auto kFunctions = std::to_array<Function>({
    {"cuCtxSynchronize", Kind::sync, ""},
    {"cuStreamSynchronize", Kind::sync, "s"},
    {"cuEventSynchronize", Kind::sync, "_"},

    {"cuMemcpy", Kind::copy, "__b"},
    {"cuMemcpyAsync", Kind::copy, "__bs"},
    {"cuMemcpyHtoD", Kind::copy, "__b"},
    {"cuMemcpyDtoH", Kind::copy, "__b"},
    {"cuMemcpyDtoD", Kind::copy, "__b"},
    {"cuMemcpyHtoDAsync", Kind::copy, "__bs"},
    {"cuMemcpyDtoHAsync", Kind::copy, "__bs"},
    {"cuMemcpyDtoDAsync", Kind::copy, "__bs"},
    {"cuMemcpy2D", Kind::copy, "_"},
    {"cuMemcpy2DUnaligned", Kind::copy, "_"},
    {"cuMemcpy2DAsync", Kind::copy, "_s"},
    {"cuMemcpy3D", Kind::copy, "_"},
    {"cuMemcpy3DAsync", Kind::copy, "_s"},
    {"cuMemcpyBatchAsync", Kind::copy, ""},
    {"cuMemsetD8", Kind::copy, "__b"},
    {"cuMemsetD8Async", Kind::copy, "__bs"},
    {"cuMemsetD32Async", Kind::copy, "___s"},
    {"cuMemcpyPeer", Kind::peer_copy, "____b"},
    {"cuMemcpyPeerAsync", Kind::peer_copy, "____bs"},

    {"cuMemAlloc", Kind::allocate, "_b"},
    {"cuMemAllocAsync", Kind::allocate, "_bs"},
    {"cuMemAllocFromPoolAsync", Kind::allocate, "_b_s"},
    {"cuMemAllocManaged", Kind::allocate, "_b_"},
    {"cuMemAllocHost", Kind::allocate, "_b"},
    {"cuMemHostAlloc", Kind::allocate, "_b_"},
    {"cuMemHostRegister", Kind::allocate, "_b_"},
    {"cuMemCreate", Kind::allocate, "_b__"},
    {"cuMemMap", Kind::allocate, "_b___"},
    {"cuMemFree", Kind::free, "_"},
    {"cuMemFreeAsync", Kind::free, "_s"},
    {"cuMemFreeHost", Kind::free, "_"},
    {"cuMemHostUnregister", Kind::free, "_"},
    {"cuMemRelease", Kind::free, "_"},
    {"cuMemUnmap", Kind::free, "_b"},

    {"cuModuleLoad", Kind::module, "__"},
    {"cuModuleLoadData", Kind::module, "__"},
    {"cuModuleLoadDataEx", Kind::module, "_____"},
    {"cuModuleLoadFatBinary", Kind::module, "__"},
    {"cuModuleUnload", Kind::module, "_"},
    {"cuLibraryLoadData", Kind::module, "________"},
    {"cuLibraryLoadFromFile", Kind::module, "________"},
    {"cuLibraryUnload", Kind::module, "_"},
    {"cuModuleGetFunction", Kind::module, "___"},
    {"cuLibraryGetKernel", Kind::module, "___"},

    {"cuLaunchKernel", Kind::launch, "________s"},
    {"cuLaunchKernelEx", Kind::launch, "____"},
    {"cuLaunchCooperativeKernel", Kind::launch, "________s"},
    {"cuGraphLaunch", Kind::graph_launch, "_s"},
    {"cuStreamBeginCapture", Kind::capture_begin, "s"},
    {"cuStreamBeginCaptureToGraph", Kind::capture_begin, "s"},
    {"cuStreamEndCapture", Kind::capture_end, "s_"},

    {"cuCtxEnablePeerAccess", Kind::peer_access, "__"},
    {"cuCtxDisablePeerAccess", Kind::peer_access, "_"},
    {"cuIpcOpenMemHandle", Kind::peer_access, ""},

    {"cuCtxDestroy", Kind::context, "_"},
    {"cuDevicePrimaryCtxRelease", Kind::context, "_"},
    {"cuDevicePrimaryCtxReset", Kind::context, "_"},

    {"ncclAllReduce", Kind::collective, "__ntocs"},
    {"ncclReduceScatter", Kind::collective, "__ntocs"},
    {"ncclBroadcast", Kind::collective, "__ntrcs"},
    {"ncclReduce", Kind::collective, "__ntorcs"},
    {"ncclAllGather", Kind::collective, "__ntcs"},
    {"ncclAlltoAll", Kind::collective, "__ntcs"},
    {"ncclGather", Kind::collective, "__ntrcs"},
    {"ncclScatter", Kind::collective, "__ntrcs"},
    {"ncclSend", Kind::send, "_ntpcs"},
    {"ncclRecv", Kind::receive, "_ntpcs"},
    {"ncclGroupStart", Kind::group_start, ""},
    {"ncclGroupEnd", Kind::group_end, ""},

    {"ncclCommInitRank", Kind::init, arch::kInitRankParameters},
    {"ncclCommInitRankConfig", Kind::init, arch::kInitRankParameters},
    {"ncclCommInitRankScalable", Kind::init, "CNR___"},
    {"ncclCommInitAll", Kind::init, "CN_"},
    {"ncclCommSplit", Kind::init, "c__C_"},
    {"ncclCommShrink", Kind::init, "c__C__"},
    {"ncclCommGrow", Kind::init, "cN_RC_"},
    {"ncclCommFinalize", Kind::teardown, "c"},
    {"ncclCommDestroy", Kind::teardown, "c"},
    {"ncclCommAbort", Kind::teardown, "c"},
    {"ncclCommRevoke", Kind::teardown, "c_"},

    {"ncclCommWindowRegister", Kind::other, "c_b__"},
    {"ncclCommWindowDeregister", Kind::other, "c_"},
    {"ncclDevCommCreate", Kind::other, "c__"},
    {"ncclDevCommDestroy", Kind::other, "c_"},
    {"ncclCommSuspend", Kind::other, "c_"},
    {"ncclCommResume", Kind::other, "c"},
});

std::string_view without_suffix(std::string_view text, std::string_view suffix) {
  return text.ends_with(suffix) ? text.substr(0, text.size() - suffix.size()) : text;
}

std::string_view without_variant(std::string_view symbol) {
  symbol = without_suffix(without_suffix(symbol, "_ptsz"), "_ptds");
  const std::size_t version = symbol.find_last_not_of("0123456789") + 1;
  const bool versioned = version < symbol.size() && symbol.substr(0, version).ends_with("_v");
  return versioned ? symbol.substr(0, version - 2) : symbol;
}

}  // namespace

std::string_view Function::operation() const {
  return name.substr(api() == Api::nccl ? 4 : 2);
}

std::span<const Function> traced_functions() {
  return kFunctions;
}

std::string_view exported_name(std::string_view symbol) {
  return symbol.starts_with("pnccl") ? symbol.substr(1) : symbol;
}

const Function* find_function(std::string_view symbol) {
  static const auto by_name = [] {
    std::unordered_map<std::string_view, const Function*> rows;
    for (const Function& function : kFunctions) rows[function.name] = &function;
    return rows;
  }();
  const std::string_view name = without_variant(exported_name(symbol));
  if (const auto row = by_name.find(name); row != by_name.end()) return row->second;
  // NCCL 2.32 gives each collective a twin with one more parameter at the end.
  const auto twin = by_name.find(without_suffix(name, "Config"));
  return twin != by_name.end() && twin->second->kind == Kind::collective ? twin->second : nullptr;
}

CallKind kind_of(std::string_view symbol) {
  const Function* function = find_function(symbol);
  return function != nullptr ? function->kind : Kind::other;
}

std::optional<std::uint64_t> raw_argument(const Function& function, const RawArguments& raw,
                                          char letter) {
  const std::size_t index = function.parameters.find(letter);
  if (index >= raw.size()) return std::nullopt;
  return raw[index];
}

std::string format_address(std::uint64_t address) {
  return fmt::format("{:#x}", address);
}

Arguments decode_arguments(const Function& function, const RawArguments& raw) {
  const auto word = [&](char letter) { return raw_argument(function, raw, letter); };
  const auto integer = [&](char letter) -> std::optional<int> {
    const auto value = word(letter);
    return value ? std::optional(static_cast<int>(*value)) : std::nullopt;
  };
  Arguments arguments{.bytes = word('b'),
                      .count = word('n'),
                      .root = integer('r'),
                      .peer = integer('p'),
                      .rank = integer('R'),
                      .size = integer('N')};
  if (const auto type = integer('t')) {
    arguments.datatype = datatype_name(*type);
    const auto width = datatype_size(*type);
    if (width && arguments.count) arguments.bytes = *arguments.count * *width;
  }
  if (const auto reduction = integer('o')) arguments.reduction = reduction_name(*reduction);
  if (const auto handle = word('c')) arguments.communicator = format_address(*handle);
  if (const auto handle = word('s')) arguments.stream = format_address(*handle);
  return arguments;
}

}  // namespace gputrace
