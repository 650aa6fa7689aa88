#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "model/thread.h"

namespace gputrace {

enum class Api { cuda, nccl };

enum class CallKind {
  // The CUDA driver
  sync,
  copy,       // synchronous, or asynchronous but able to block; memsets too
  peer_copy,  // between two GPUs
  allocate,
  free,
  module,  // loads and unloads code
  launch,
  graph_launch,
  capture_begin,
  capture_end,
  peer_access,
  context,
  // NCCL
  collective,
  send,
  receive,
  group_start,
  group_end,
  init,
  teardown,
  // A symbol that the user added, of which we know only the name
  other,
};

constexpr bool launches_work(CallKind kind) {
  return kind == CallKind::launch || kind == CallKind::graph_launch;
}

// One row of the table of traced functions.
struct Function {
  std::string_view name;  // without _v2, _ptsz or _ptds
  CallKind kind;
  // Its parameters in order, one letter each:
  //   b bytes   n count   t datatype   o reduction   r root   p peer   c communicator   s stream
  //   R rank    N size    C where it stores a communicator    I the first words of a unique id
  //   _ one that we do not read
  // A unique id is passed on the stack, so it takes the positions from the seventh on.
  std::string_view parameters;

  Api api() const { return name.starts_with("nccl") ? Api::nccl : Api::cuda; }
  // "AllReduce" for ncclAllReduce and ncclAllReduceConfig.
  std::string_view operation() const;
};

std::span<const Function> traced_functions();

// The row for an exported symbol: cuMemcpyDtoHAsync_v2_ptsz gives cuMemcpyDtoHAsync. Null if none.
const Function* find_function(std::string_view symbol);

// `other` for a symbol that has no row.
CallKind kind_of(std::string_view symbol);

// "ncclAllReduce" for its alias "pncclAllReduce"; any other symbol unchanged.
std::string_view exported_name(std::string_view symbol);

// The six argument registers, then the first three words of the stack.
using RawArguments = std::array<std::uint64_t, 9>;

std::optional<std::uint64_t> raw_argument(const Function& function, const RawArguments& raw,
                                          char letter);
Arguments decode_arguments(const Function& function, const RawArguments& raw);

// "0x55d0c0a8": how the document writes an address or a handle.
std::string format_address(std::uint64_t address);

}  // namespace gputrace
