#include "nccl/communicator_fields.h"

#include <fmt/format.h>

#include "model/codes.h"

namespace gputrace::nccl {
namespace {

constexpr std::int64_t kResultInProgress = 7;
constexpr std::size_t kMostLocalRanks = 1024;

Object peer_of(const Object& communicator, const Layout& layout, std::uint64_t rank) {
  return communicator.follow(layout.peers).element(layout.peer, rank);
}

// A pointer back is not enough: every doubly linked list has those, and so has malloc's free
// memory.
bool has_own_peer_entry(const Object& communicator, const Layout& layout, std::int64_t rank,
                        std::int64_t size) {
  constexpr StructMember kPeerRank{0, 4};
  const Object own = peer_of(communicator, layout, rank);
  if (own.word(layout.peer_communicator) != communicator.address()) return false;
  // The hashes fill their words, as no address or count does.
  const std::uint64_t host = own.word(layout.peer_host);
  const std::uint64_t process = own.word(layout.peer_process);
  if (own.get(kPeerRank) != rank || host == 0 || process == 0 || (host | process) >> 48 == 0) {
    return false;
  }
  // The others' entries are zero until the ranks have exchanged them.
  const Object last = peer_of(communicator, layout, size - 1);
  return last.get(kPeerRank) == (last.word(layout.peer_host) != 0 ? size - 1 : 0);
}

std::optional<std::string> read_id(const Object& communicator, const Build& build) {
  const Layout& layout = build.layout;
  // Before 2.18 there is no hash, and through 2.23 two splits of one colour get the same. Every
  // rank knows where rank 0's communicator is, and no other is there.
  const Object first = peer_of(communicator, layout, 0);
  if (build.version < release(24) && first.word(layout.peer_communicator) != 0) {
    return format_id(mix_words({first.word(layout.peer_host), first.word(layout.peer_process),
                                first.word(layout.peer_communicator)}));
  }
  // Through 2.22 the hash is 0 until every rank has joined. `magic` is the unique id's first word.
  for (const StructMember member : {layout.hash, layout.magic}) {
    if (const std::uint64_t id = communicator.word(member)) return format_id(id);
  }
  return std::nullopt;
}

std::optional<std::string> read_pci(const Object& communicator, const Layout& layout) {
  const std::uint64_t id = communicator.word(layout.bus_id);
  if (id == 0 || id >> 52 != 0 || (id >> 4 & 0xff) > 0x1f || (id & 0xf) > 7) return std::nullopt;
  return fmt::format("{:04x}:{:02x}:{:02x}.{:x}", id >> 20, id >> 12 & 0xff, id >> 4 & 0xff,
                     id & 0xf);
}

std::optional<std::string> read_error(const Object& communicator, const Layout& layout) {
  for (const auto result : {communicator.get(layout.async_result),
                            communicator.follow(layout.proxy).get(layout.proxy_result)}) {
    if (result > 0 && result != kResultInProgress) {
      return result_name(Api::nccl, static_cast<int>(*result));
    }
  }
  return std::nullopt;
}

CommunicatorState read_state(const Object& communicator, const Layout& layout) {
  if (communicator.word(layout.destroy_flag) != 0 ||
      communicator.word(layout.finalize_called) != 0) {
    return CommunicatorState::destroying;
  }
  // Several versions mark an init in progress with an error code.
  return communicator.word(layout.init_state) != 0 ? CommunicatorState::initializing
                                                   : CommunicatorState::ready;
}

}  // namespace

std::string format_id(std::uint64_t id) {
  return fmt::format("{:016x}", id);
}

std::uint64_t mix_words(std::initializer_list<std::uint64_t> words) {
  std::uint64_t mixed = 0;
  for (const std::uint64_t word : words) {
    mixed = (mixed ^ word) * 0x9e3779b97f4a7c15;
    mixed ^= mixed >> 32;
  }
  return mixed;
}

bool is_recognisable(const Layout& layout) {
  return layout.rank && (layout.start_magic || (layout.peers && layout.peer_communicator));
}

bool is_communicator(const Object& object, const Layout& layout) {
  for (const StructMember magic : {layout.start_magic, layout.end_magic}) {
    if (magic && object.word(magic) != kMagicWord) return false;
  }
  const std::int64_t rank = object.get(layout.rank).value_or(-1);
  const std::int64_t size = object.get(layout.size).value_or(0);
  if (!plausible_rank(rank, size)) return false;
  return layout.start_magic || !is_recognisable(layout) ||
         has_own_peer_entry(object, layout, rank, size);
}

Communicator read_description(const Object& communicator, const Build& build) {
  const Layout& layout = build.layout;
  Communicator found{.id = read_id(communicator, build),
                     .address = format_address(communicator.address()),
                     .rank = communicator.get(layout.rank),
                     .size = communicator.get(layout.size),
                     .pci = read_pci(communicator, layout),
                     .state = read_state(communicator, layout),
                     .async_error = read_error(communicator, layout)};
  // It is 0 until init has found the GPU, and the bus id with it.
  if (const auto index = communicator.get(layout.nvml_device);
      found.pci && index >= 0 && index < 1024) {
    found.gpu = Gpu{.index = *index};
  }
  if (const auto blocking = communicator.get(layout.blocking)) found.blocking = *blocking != 0;
  return found;
}

void read_counts(const Object& communicator, const LaunchCounter& counter, Communicator& into) {
  const Object holder =
      counter.pointer_offset ? communicator.follow({*counter.pointer_offset, 8}) : communicator;
  std::map<std::string, std::uint64_t> launched;
  std::uint64_t total = 0;
  for (std::uint32_t index = 0; index < counter.words; ++index) {
    const auto count = holder.get({counter.offset, 8, counter.words}, index);
    if (!count || *count < 0 || *count >> 56 != 0) return;
    total += *count;
    if (*count > 0 && counter.words == kCountedOperations.size()) {
      launched[std::string(kCountedOperations[index])] = *count;
    }
  }
  into.launched = std::move(launched);
  into.launched_total = total;
}

std::optional<std::vector<int>> read_local_ranks(const Object& communicator, const Layout& layout) {
  const Object peers = communicator.follow(layout.peers);
  const auto host_of = [&](std::uint64_t rank) {
    return peers.element(layout.peer, rank).word(layout.peer_host);
  };
  const std::uint64_t own = host_of(communicator.word(layout.rank));
  const std::int64_t size = std::min(communicator.get(layout.size).value_or(0), kMostRanks);
  std::vector<int> ranks;
  for (int rank = 0; rank < size; ++rank) {
    const std::uint64_t host = host_of(rank);
    // 0: the ranks are still telling each other.
    if (host == 0 || ranks.size() >= kMostLocalRanks) return std::nullopt;
    if (host == own) ranks.push_back(rank);
  }
  if (ranks.empty()) return std::nullopt;
  return ranks;
}

}  // namespace gputrace::nccl
