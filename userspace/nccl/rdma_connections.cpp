#include "nccl/rdma_connections.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "nccl/proxy.h"

// A network connection's own state differs between releases, and between NCCL's transport and the
// plugins that were made from it. All have one array of `ibv_qp*`, and that struct is part of
// libibverbs's ABI. So we look for the array, and need no layout of theirs.
namespace gputrace::nccl {
namespace {

// From <infiniband/verbs.h>.
constexpr StructMember kVerbsContext{0, 8};  // of a queue pair, a domain and a completion queue
constexpr StructMember kPairDomain{16, 8};
constexpr StructMember kPairSendQueue{24, 8};
constexpr StructMember kPairNumber{52, 4};
constexpr StructMember kPairType{60, 4};
constexpr StructMember kContextDevice{0, 8};
constexpr std::uint64_t kDeviceName = 24;
constexpr std::int64_t kReliableConnection = 2;

// In NCCL's src/transport/net.cc, 2.14 to 2.30, `netSendComm` or `netRecvComm` and two more
// pointers come just before the rank. ncclIbMalloc aligns what it points to on a page.
constexpr std::uint32_t kNetCommBeforeRank = 24;
constexpr std::uint64_t kNetCommAlignment = 4096;

// The array follows the requests, 30 KiB in 2.28.9. Before 2.20 it follows the FIFO too.
constexpr std::uint32_t kFurthestArray = 192 << 10;
constexpr std::uint32_t kWidestElement = 256;
constexpr std::size_t kMostPairsOfConnection = 128;
constexpr std::size_t kMostConnections = 1024;
constexpr int kMostSearches = 4;

struct VerbsPair {
  std::string device;
  std::uint32_t number = 0;
};

class PairFinder {
 public:
  explicit PairFinder(const host::Memory& memory) : memory_(memory) {}

  std::vector<VerbsPair> pairs_of(const Object& net_comm, bool sends) {
    if (!net_comm || net_comm.address() % kNetCommAlignment != 0) return {};
    std::optional<std::uint32_t>& start = starts_[sends];
    if (!start && searches_++ < kMostSearches) start = search(net_comm);
    if (!start || !pair_at(net_comm, *start)) return {};
    std::vector<VerbsPair> pairs;
    for (std::uint32_t at = *start, last = at;
         at - last <= kWidestElement && pairs.size() < kMostPairsOfConnection; at += 8) {
      if (auto pair = pair_at(net_comm, at)) {
        pairs.push_back(std::move(*pair));
        last = at;
      }
    }
    return pairs;
  }

 private:
  std::optional<std::uint32_t> search(const Object& net_comm) const {
    for (std::uint32_t at = 0; at < kFurthestArray && net_comm.get({at, 8}); at += 8) {
      if (pair_at(net_comm, at)) return at;
    }
    return std::nullopt;
  }

  std::optional<VerbsPair> pair_at(const Object& net_comm, std::uint32_t offset) const {
    const Object pair = net_comm.follow({offset, 8});
    if (pair.address() % 8 != 0 || pair.get(kPairType) != kReliableConnection) return std::nullopt;
    const Object context = pair.follow(kVerbsContext);
    const Object device = context.follow(kContextDevice);
    const std::uint64_t number = pair.word(kPairNumber);
    if (!device || number == 0 || number >> 24 != 0 ||
        pair.follow(kPairDomain).word(kVerbsContext) != context.address() ||
        pair.follow(kPairSendQueue).word(kVerbsContext) != context.address()) {
      return std::nullopt;
    }
    const auto name = memory_.read<std::array<char, 64>>(device.address() + kDeviceName);
    if (!name) return std::nullopt;
    const std::string text(name->begin(), std::ranges::find(*name, '\0'));
    const auto is_plain = [](char c) { return c > ' ' && c <= '~'; };
    if (text.empty() || !std::ranges::all_of(text, is_plain)) return std::nullopt;
    return VerbsPair{text, static_cast<std::uint32_t>(number)};
  }

  const host::Memory& memory_;
  std::map<bool, std::optional<std::uint32_t>> starts_;  // of the array, by whether it sends
  int searches_ = 0;
};

}  // namespace

std::vector<RdmaConnection> read_rdma_connections(const host::Memory& memory,
                                                  const Object& communicator,
                                                  const Layout& layout) {
  // A proxy that communicators share numbers its peers otherwise.
  if (!read_proxy_use(communicator, layout)) return {};
  PairFinder finder(memory);
  std::set<std::pair<std::string, std::uint32_t>> seen;
  std::vector<RdmaConnection> found;
  for (const ProxyPart& part : read_proxy_parts(communicator, layout)) {
    const StructMember rank = part.sends ? layout.send_rank : layout.recv_rank;
    if (part.kind != ProxyPart::Kind::network || rank.offset < kNetCommBeforeRank) continue;
    const std::uint64_t given = part.counters.word(layout.part_transmitted);
    const std::uint64_t done = part.counters.word(layout.part_done);
    const bool owes = part.sends && part.state == ProxyPart::State::in_progress && given > done;
    const Object net_comm = part.resources.follow({rank.offset - kNetCommBeforeRank, 8});
    for (VerbsPair& pair : finder.pairs_of(net_comm, part.sends)) {
      if (found.size() == kMostConnections || !seen.emplace(pair.device, pair.number).second)
        continue;
      found.push_back({part.sends ? "send" : "recv", part.peer, std::move(pair.device), pair.number,
                       owes ? given - done : 0});
    }
  }
  return found;
}

}  // namespace gputrace::nccl
