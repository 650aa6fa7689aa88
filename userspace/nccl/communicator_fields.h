#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "model/communicator.h"
#include "nccl/layout.h"
#include "nccl/object.h"

// What one communicator in another process says.
namespace gputrace::nccl {

// The collectives that NCCL counts, in the order of its ncclFunc_t.
inline constexpr std::array<std::string_view, 5> kCountedOperations{
    "Broadcast", "Reduce", "AllGather", "ReduceScatter", "AllReduce"};

inline constexpr std::int64_t kMostRanks = 1 << 20;
inline constexpr std::uint32_t kMostChannels = 256;
// Of a connection, for the steps that are under way on it.
inline constexpr std::uint64_t kSlots = 8;

inline bool plausible_rank(std::int64_t rank, std::int64_t size) {
  return rank >= 0 && rank < size && size <= kMostRanks;
}

// Whether it is a live communicator, by every check that this layout allows.
bool is_communicator(const Object& object, const Layout& layout);
// Whether those checks are enough to tell one from other data.
bool is_recognisable(const Layout& layout);

// Address, id, rank, size, GPU, state, error and blocking mode.
Communicator read_description(const Object& communicator, const Build& build);
// Sets `launched_total`, and `launched` where the counter is by operation.
void read_counts(const Object& communicator, const LaunchCounter& counter, Communicator& into);
std::optional<std::vector<int>> read_local_ranks(const Object& communicator, const Layout& layout);

// The last collectives, oldest first. `total` is the count of launched ones if it is reliable.
std::vector<Operation> read_operations(const Object& communicator, const Layout& layout,
                                       std::optional<std::uint64_t> total);

// All of the rank's unfinished network transfers, or null. Never a part of them.
std::optional<std::vector<Transfer>> read_transfers(const Object& communicator,
                                                    const Layout& layout,
                                                    std::optional<std::uint64_t> total);

// Sixteen hexadecimal digits, as ncclras prints a hash.
std::string format_id(std::uint64_t id);
std::uint64_t mix_words(std::initializer_list<std::uint64_t> words);

}  // namespace gputrace::nccl
