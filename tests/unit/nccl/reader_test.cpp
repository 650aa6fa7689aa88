#include <gmock/gmock.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "nccl/object.h"
#include "nccl/scan.h"
#include "unit/nccl/fake_job.h"
#include "unit/property.h"

namespace gputrace::nccl {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using testing::Pair;
using Communicators = FakeJob;

TEST_F(Communicators, AreDescribed) {
  comm.seqNumber[ncclFuncAllReduce] = 37;
  comm.seqNumber[ncclFuncBroadcast] = 1;
  const Communicator one = found();
  EXPECT_EQ(one.id, "1218e0b20e974f12");
  EXPECT_EQ(one.rank, 1);
  EXPECT_EQ(one.size, 3);
  EXPECT_EQ(one.pci, "0000:41:00.0");
  EXPECT_EQ(one.gpu.value().index, 5);
  EXPECT_THAT(one.launched, ElementsAre(Pair("AllReduce", 37), Pair("Broadcast", 1)));
  EXPECT_EQ(one.launched_total, 38);
  EXPECT_THAT(one.local_ranks.value(), ElementsAre(0, 1));
  EXPECT_EQ(one.blocking, true);
  EXPECT_FALSE(one.async_error);
}

TEST_F(Communicators, GoFromInitToFreed) {
  comm.initState = comm.asyncResult = 7;
  comm.peerInfo = nullptr;
  EXPECT_EQ(found().state, CommunicatorState::initializing);
  EXPECT_FALSE(found().local_ranks);
  EXPECT_FALSE(found().async_error);
  comm.initState = 0;
  comm.proxy.asyncResult = 6;
  EXPECT_EQ(found().state, CommunicatorState::ready);
  EXPECT_EQ(found().async_error, "ncclRemoteError");
  comm.destroyFlag = 1;
  EXPECT_EQ(found().state, CommunicatorState::destroying);
  comm.endMagic = 0;
  EXPECT_THAT(read().freed, ElementsAre(address_of(&comm)));
  EXPECT_THAT(read().freed, IsEmpty());
}

TEST_F(Communicators, OfADeadProcessAreNotCalledFreed) {
  found();
  comm.startMagic = 0;
  build.code = 8;
  EXPECT_THAT(read().freed, IsEmpty());
}

TEST_F(Communicators, NeedARankBelowTheSize) {
  comm.rank = 3;
  EXPECT_THAT(read().communicators, IsEmpty());
}

TEST_F(Communicators, OfOneRankHaveNoCount) {
  comm.rank = 0;
  comm.nRanks = 1;
  EXPECT_FALSE(found().launched_total);
}

TEST_F(Communicators, WithOneHashAndRankHaveNoId) {
  FakeCommunicator twin;
  slots[2] = &twin;
  EXPECT_FALSE(found().id);
  twin.rank = 2;
  EXPECT_EQ(found().id, "1218e0b20e974f12");
}

TEST_F(Communicators, OldSplitsOfOneColourAreToldApart) {
  pretend_version(22105);
  FakeCommunicator split;
  slots[2] = &split;
  const Reading reading = read();
  EXPECT_NE(reading.communicators.at(0).found.id.value(), reading.communicators.at(1).found.id);
}

TEST_F(Communicators, OldCountersAreDroppedWhereTheyMislead) {
  pretend_version(22105);
  comm.shared.collOpCount = 9;
  EXPECT_EQ(found().launched_total, 9);
  const auto misleads_with = [&](auto& field, auto value) {
    reader = Reader();
    const auto before = std::exchange(field, value);
    const bool dropped = !found().launched_total;
    field = before;
    return dropped && read().communicators.at(0).counter_unreliable;
  };
  EXPECT_TRUE(misleads_with(comm.shared.refCount, 2));
  EXPECT_TRUE(misleads_with(comm.localPersistentRefs, 1));
  EXPECT_TRUE(misleads_with(globals.launch_blocking, true));
  pretend_version(22809);
  EXPECT_FALSE(misleads_with(comm.shared.refCount, 2));
  EXPECT_FALSE(misleads_with(comm.localPersistentRefs, 1));
  EXPECT_FALSE(misleads_with(globals.launch_blocking, true));
}

TEST_F(Communicators, ThatAGraphHoldsHaveNoCountIfTheyUseTheNetwork) {
  comm.localPersistentRefs = 1;
  EXPECT_EQ(found().launched_total, 0);
  comm.queues[1].pool = &comm;
  EXPECT_FALSE(found().launched_total);
  // Without debug information, a rank on another host says so.
  build.layout.proxy_queues = {};
  reader = Reader();
  EXPECT_FALSE(found().launched_total);
  comm.peers[2].hostHash = comm.peers[1].hostHash;
  reader = Reader();
  EXPECT_EQ(found().launched_total, 0);
}

TEST_F(Communicators, AListThatIsCutShortIsSaidToBe) {
  EXPECT_FALSE(read().problem);
  std::vector<ncclComm*> many(8193);
  many.front() = &comm;
  globals.list = many.data();
  globals.capacity = static_cast<int>(many.size());
  EXPECT_THAT(read().problem.value(), testing::HasSubstr("to the end"));
}

TEST_F(Communicators, OfEveryCopyOfNcclAreReadOnce) {
  const auto other = std::make_unique<FakeCommunicator>(7);
  ncclComm* slot = other.get();
  Globals others{&slot, 1};
  copies.insert(copies.begin(), {.bias = address_of(&others) - address_of(&globals), .elf = elf});
  const auto addresses = [&] {
    std::vector<std::uint64_t> all;
    for (const auto& one : read(true, {address_of(&comm)}).communicators)
      all.push_back(one.address);
    return all;
  };
  others.network_started = 0;
  EXPECT_THAT(addresses(), ElementsAre(address_of(&comm)));
  others.network_started = 1;
  EXPECT_THAT(addresses(), testing::UnorderedElementsAre(address_of(&comm), address_of(slot)));
}

TEST_F(Communicators, AreFoundByHintsWithoutASearch) {
  globals.capacity = globals.network_started = 0;
  EXPECT_THAT(read(true, {8, address_of(&globals)}).communicators, IsEmpty());
  EXPECT_EQ(read(true, {address_of(&slots[1]) | kIndirectHint}).communicators.size(), 1);
  reader = Reader();
  EXPECT_EQ(read(true, {address_of(&comm)}).communicators.size(), 1);
}

TEST_F(Communicators, AreSearchedForOnceWhenNotListed) {
  globals.capacity = 0;
  // A search of this process may also find the copy of `comm` in its own buffer.
  const auto finds = [&](const FakeCommunicator& wanted) {
    return std::ranges::count(read(false).communicators, address_of(&wanted),
                              &CommunicatorReading::address) == 1;
  };
  const auto later = std::make_unique<FakeCommunicator>(7);
  later->startMagic = 0;
  EXPECT_TRUE(finds(comm));
  later->startMagic = kCommMagic;
  EXPECT_FALSE(finds(*later));
  reader = Reader();
  EXPECT_TRUE(finds(*later));
}

TEST_F(Communicators, WithoutMagicWordsAreFoundByTheirOwnPeerEntry) {
  globals.capacity = 0;
  build.layout.start_magic = build.layout.end_magic = {};
  const auto decoy = std::make_unique<FakeCommunicator>(7);
  decoy->peers[1].comm = &comm;
  const Reading reading = read();
  ASSERT_EQ(reading.communicators.size(), 1);
  EXPECT_EQ(reading.communicators[0].address, address_of(&comm));
}

TEST_F(Communicators, WithoutMagicWordsAreNotMadeOfWhatOnlyPointsBack) {
  build.layout.start_magic = build.layout.end_magic = {};
  const auto is_believed_with = [&](int index, const ncclPeerInfo& entry) {
    const ncclPeerInfo before = std::exchange(comm.peers.at(index), entry);
    const bool is_believed = !read().communicators.empty();
    comm.peers.at(index) = before;
    return is_believed;
  };
  constexpr std::uint64_t kHash = FakeCommunicator::kHash;
  EXPECT_TRUE(is_believed_with(1, {1, 0x310f3c5a21, kHash, &comm})) << "a short NCCL_HOSTID";
  EXPECT_TRUE(is_believed_with(2, {})) << "the ranks are still exchanging their entries";
  EXPECT_FALSE(is_believed_with(1, {1, 0x31, address_of(&comm), &comm})) << "a free chunk";
  EXPECT_FALSE(is_believed_with(1, {1, 0, kHash, &comm})) << "a tree's node with text in it";
  EXPECT_FALSE(is_believed_with(1, {0, kHash, kHash, &comm})) << "another rank's entry";
  EXPECT_FALSE(is_believed_with(2, {7, kHash, kHash, &comm})) << "a table of another size";
}

TEST_F(Communicators, SearchIsBoundedAndTouchesOnlyResidentPrivateMemory) {
  constexpr std::size_t kBytes = 8 << 20;
  auto* region = static_cast<char*>(
      mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  madvise(region, kBytes, MADV_NOHUGEPAGE);
  region[0] = 1;
  std::memcpy(region + kBytes / 2, static_cast<ncclComm*>(&comm), sizeof(ncclComm));
  std::array mappings{host::Mapping{.start = address_of(region),
                                    .end = address_of(region) + kBytes,
                                    .readable = true,
                                    .writable = true}};
  const Scan scan = scan_memory(getpid(), mappings, build.layout).value();
  EXPECT_THAT(scan.found, ElementsAre(address_of(region) + kBytes / 2));
  EXPECT_EQ(scan.bytes, 2 * getpagesize());
  EXPECT_FALSE(scan_memory(getpid(), mappings, build.layout, {.bytes = 4096}).value().complete);
  mappings[0].path = "/dev/nvidia-uvm";
  EXPECT_EQ(scan_memory(getpid(), mappings, build.layout).value().bytes, 0);
  munmap(region, kBytes);
}

TEST_F(Communicators, SurviveAnyDamage) {
  // The fakes hold no more than this, so damage stays out of their containers.
  const auto damage = [](void* object, std::size_t bytes,
                         const std::vector<std::uint64_t>& values) {
    const std::uint64_t value = *rc::gen::elementOf(values);
    std::memcpy(static_cast<char*>(object) + *rc::gen::inRange<std::size_t>(0, bytes / 8) * 8,
                &value, 8);
  };
  const auto space = target::AddressSpace::read(getpid()).value();
  check_property([&] {
    FakeCommunicator victim;
    for (int launch = 0; launch < 15; ++launch) victim.launch(ncclFuncAllReduce, {8, 4});
    FakeCommunicator::Link& link = victim.add_link(true, 2, 1);
    const std::vector<std::uint64_t> values{0,
                                            1,
                                            ~0ULL,
                                            1ULL << 62,
                                            0xfffff00000001,
                                            address_of(&victim),
                                            address_of(&link),
                                            address_of(victim.callbackQueue.head)};
    damage(victim.callbackQueue.head, sizeof(ncclKernelPlan), values);
    damage(victim.memPool_ncclTaskColl.head, sizeof(ncclTaskColl), values);
    for (int times = 0; times < 3; ++times) {
      damage(&link, sizeof(link), values);
      damage(&victim.commHash, sizeof(ncclComm) - offsetof(ncclComm, commHash), values);
    }
    slots[1] = &victim;
    for (const auto& one : Reader().read(*space, copies, {}, true).communicators) {
      RC_ASSERT(one.found.rank < one.found.size);
      RC_ASSERT(one.found.operations.size() <= 32U);
    }
  });
}

class CountingMemory final : public host::Memory {
 public:
  std::size_t read_some(std::uint64_t /*address*/, std::span<std::byte> into) const override {
    ++reads;
    return into.size();
  }
  mutable int reads = 0;
};

TEST(PagedMemory, FetchesAPageOnceNoDeviceAndNoMoreThanItsBudget) {
  const CountingMemory source;
  const std::array mappings{host::Mapping{.start = 0x10000, .end = 0x20000, .path = "/dev/nvidia0"},
                            host::Mapping{.start = 0x20000, .end = 0x30000, .path = "/dev/zero"}};
  const PagedMemory memory(source, mappings, 2);
  EXPECT_FALSE(memory.read<std::uint64_t>(0x1fff8));
  EXPECT_TRUE(memory.read<std::uint64_t>(0x20ffc));
  EXPECT_TRUE(memory.read<std::uint64_t>(0x20010));
  EXPECT_FALSE(memory.read<std::uint64_t>(0x22000));
  EXPECT_EQ(source.reads, 2);
}

}  // namespace
}  // namespace gputrace::nccl
