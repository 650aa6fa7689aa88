#include <gmock/gmock.h>

#include "unit/nccl/fake_job.h"
#include "unit/property.h"

namespace gputrace::nccl {
namespace {

using LastOperations = FakeJob;

TEST_F(LastOperations, EndWithTheLastLaunchWhereverNcclKeepsIt) {
  for (std::size_t position = 1; position <= 24; ++position) {
    comm.launch(ncclFuncAllReduce, {position});
    const std::vector<Operation> operations = found().operations;
    ASSERT_FALSE(operations.empty());
    EXPECT_EQ(operations.back().position, position);
    EXPECT_EQ(operations.back().bytes, 4 * position);
    EXPECT_EQ(operations.back().datatype, "float32");
    EXPECT_EQ(operations.back().reduction, "sum");
    EXPECT_FALSE(operations.back().root);
  }
}

TEST_F(LastOperations, NeverHaveAWrongPosition) {
  const auto space = target::AddressSpace::read(getpid()).value();
  check_property([&] {
    FakeCommunicator mixed;
    slots[1] = &mixed;
    std::size_t launched = 0;
    for (int launches = *rc::gen::inRange(0, 40); launches > 0; --launches) {
      // Each count is its position. A plan with none is a send; a group's are sorted, largest
      // first.
      std::vector<std::size_t> counts(*rc::gen::element(0, 1, 1, 1, 3));
      for (auto count = counts.rbegin(); count != counts.rend(); ++count) *count = ++launched;
      mixed.launch(ncclFuncAllReduce, counts);
    }
    const Reading reading = Reader().read(*space, copies, {}, true);
    for (const Operation& operation : reading.communicators.at(0).found.operations) {
      RC_ASSERT(!operation.position || operation.position == operation.count);
    }
  });
}

TEST_F(LastOperations, OfABroadcastHaveNoTypeOrCount) {
  comm.launch(ncclFuncBroadcast, {64});
  const Operation operation = found().operations.at(0);
  EXPECT_EQ(operation.operation, "Broadcast");
  EXPECT_EQ(operation.root, 2);
  EXPECT_TRUE(operation.bytes);
  EXPECT_FALSE(operation.count || operation.datatype || operation.reduction);
}

TEST_F(LastOperations, HaveNoPositionDuringACallOrBesideAGraph) {
  comm.launch(ncclFuncAllReduce, {64});
  comm.groupNext = 0;
  EXPECT_FALSE(found().operations.at(0).position);
  comm.groupNext = 1;
  comm.localPersistentRefs = 1;
  EXPECT_FALSE(found().operations.at(0).position);
}

TEST_F(LastOperations, InACycleAreLeftOut) {
  comm.launch(ncclFuncAllReduce, {64});
  comm.callbackQueue.head->next = comm.callbackQueue.head;
  EXPECT_THAT(found().operations, testing::IsEmpty());
}

class Transfers : public FakeJob {
 protected:
  Transfers() { comm.seqNumber[ncclFuncAllReduce] = comm.shared.collOpCount = 38; }
  Transfer first() { return found().transfers.value().at(0); }

  FakeCommunicator::Link& send = comm.add_link(true, 2, 38);
};

TEST_F(Transfers, ShowAGpuThatHasNotBegun) {
  const Transfer transfer = first();
  EXPECT_EQ(transfer.direction, "send");
  EXPECT_EQ(transfer.peer, 2);
  EXPECT_EQ(transfer.operation, "AllReduce");
  EXPECT_EQ(transfer.position, 38);
  EXPECT_EQ(transfer.gpu_started, false);
  EXPECT_EQ(transfer.gpu_ready, 0);
}

TEST_F(Transfers, ShowAGpuThatRunsAndWaitsForInput) {
  send.fifo.connFifo[102 % kFifoSlots].size = 4096;
  EXPECT_EQ(first().gpu_started, true);
  EXPECT_EQ(first().gpu_ready, 0);
}

TEST_F(Transfers, ShowDataThatTheNetworkHasNotTaken) {
  for (const int step : {102, 104, 106}) send.fifo.connFifo[step % kFifoSlots].size = 4096;
  send.fifo.tail = 106;
  send.part().transmitted = 2;
  EXPECT_EQ(first().gpu_ready, 4);
  EXPECT_EQ(first().done, 0);
}

TEST_F(Transfers, OfTheLowLatencyProtocolAreReadyByTheirFlags) {
  struct Resources : sendNetResources {
    std::uint32_t* buffer;
    int bytes;
  };
  std::array<std::uint32_t, kFifoSlots * 16> buffer{};
  const Resources resources{send.send, buffer.data(), sizeof(buffer)};
  send.connection.transportResources = const_cast<Resources*>(&resources);
  build.layout.send_buffers = {sizeof(sendNetResources), 8};
  build.layout.send_buffer_sizes = {sizeof(sendNetResources) + 8, 4};
  send.operation.protocol = 0;
  send.operation.sliceSteps = 1;
  send.fifo.connFifo[6].size = 32;
  EXPECT_EQ(first().gpu_ready, 0);
  buffer[6 * 16 + 7] = 103;
  EXPECT_EQ(first().gpu_ready, 1);
}

TEST_F(Transfers, SayNothingOfTheGpuWithoutEvidence) {
  send.part().reg = 1;
  EXPECT_FALSE(first().gpu_started.has_value());
  send.part().reg = 0;
  send.send.recvMem = nullptr;
  EXPECT_FALSE(first().gpu_started.has_value());
  EXPECT_FALSE(first().gpu_ready);
  send.send.recvMem = &send.fifo;
  send.operation.state = 1;
  EXPECT_FALSE(first().gpu_started.has_value());
  EXPECT_EQ(first().posted, 0);
}

TEST_F(Transfers, AreSummedOverChannelsOldestFirst) {
  comm.add_link(true, 2, 38).part().transmitted = 2;
  ncclProxySubArgs& receive = comm.add_link(false, 0, 37).part();
  receive.received = receive.transmitted = 4;
  const std::vector<Transfer> transfers = found().transfers.value();
  ASSERT_EQ(transfers.size(), 2);
  EXPECT_EQ(transfers[0].position, 37);
  EXPECT_EQ(transfers[0].received, 4);
  EXPECT_FALSE(transfers[0].gpu_started.has_value());
  EXPECT_EQ(transfers[1].steps, 32);
  EXPECT_EQ(transfers[1].gpu_started, true);
}

TEST_F(Transfers, HaveNoPositionIfTheProxyCountsOtherwise) {
  comm.seqNumber[ncclFuncBroadcast] = 1;
  EXPECT_FALSE(first().position);
  EXPECT_EQ(first().operation_count, 37);
}

TEST_F(Transfers, AreEmptyOnlyIfNothingCanBeUnderWay) {
  comm.proxy.progressState.active = nullptr;
  EXPECT_THAT(found().transfers.value(), testing::IsEmpty());
  const auto unknown_with = [&](auto& field, auto value) {
    const auto before = std::exchange(field, value);
    const bool unknown = !found().transfers;
    field = before;
    return unknown;
  };
  EXPECT_TRUE(unknown_with(comm.MNNVL, 1));
  EXPECT_TRUE(unknown_with(comm.shared.ginState.connected, true));
  EXPECT_TRUE(unknown_with(comm.proxy.asyncResult, 6));
  EXPECT_TRUE(unknown_with(comm.shared.owner, &comm + 1));
  EXPECT_TRUE(unknown_with(comm.sharedRes, nullptr));
  EXPECT_TRUE(unknown_with(build.layout.queue_pool, StructMember()));
}

TEST_F(Transfers, AreUnknownWithCollNetOrATransportOfALaterRelease) {
  FakeCommunicator::Link& other = comm.add_link(false, 0, 38);
  for (const int transport : {3, 5, -1}) {
    other.connection.transport = transport;
    EXPECT_FALSE(found().transfers) << transport;
    send.connection.transport = transport;
    EXPECT_FALSE(found().transfers) << transport;
    send.connection.transport = 2;
  }
}

TEST_F(Transfers, LeaveOutTheProxysOtherWorkButAreThenNeverEmpty) {
  FakeCommunicator::Link& other = comm.add_link(true, 2, 37);
  const auto check = [&] {
    send.part().posted = send.part().transmitted = send.part().done = 0;
    EXPECT_EQ(found().transfers.value().size(), 1);
    send.part().posted = send.part().transmitted = send.part().done = 16;
    EXPECT_FALSE(found().transfers);
  };
  other.send.tpRank = 0;
  check();
  for (const int transport : {0, 1, 4}) {
    other.connection.transport = transport;
    check();
  }
}

TEST_F(Transfers, AreUnknownIfAnotherRanksProxyMakesSome) {
  comm.queues[1].pool = &comm;
  EXPECT_TRUE(found().transfers);
  comm.queues[0].pool = &comm;
  EXPECT_FALSE(found().transfers);
}

TEST_F(Transfers, AreUnknownRatherThanCutShort) {
  for (int position = 39; position < 38 + 256; ++position) comm.add_link(true, 2, position);
  EXPECT_EQ(found().transfers.value().size(), 256);
  comm.add_link(false, 0, 38);
  EXPECT_FALSE(found().transfers);
}

TEST_F(Transfers, AreUnknownIfAnyOfTheirFieldsCannotBeRead) {
  for (const auto member : {&Layout::op_next, &Layout::op_state, &Layout::op_count,
                            &Layout::part_steps, &Layout::part_done, &Layout::connection_sends}) {
    const StructMember before = std::exchange(build.layout.*member, {});
    EXPECT_FALSE(found().transfers);
    build.layout.*member = before;
  }
  send.fifo.connFifo[102 % kFifoSlots].size = 4096;
  build.layout.fifo_tail = {};
  EXPECT_FALSE(first().gpu_ready);
}

TEST_F(Transfers, AreUnknownIfSharedOrDamaged) {
  comm.shared.refCount = 2;
  EXPECT_FALSE(found().transfers);
  comm.shared.refCount = 1;
  send.operation.next = &send.operation;
  EXPECT_FALSE(found().transfers);
  send.operation.next = nullptr;
  send.operation.nsubs = 1 << 30;
  EXPECT_FALSE(found().transfers);
}

TEST_F(Transfers, AreSkippedByACheapReadWhileTheRankLaunches) {
  EXPECT_TRUE(found(false).transfers);
  ++comm.seqNumber[ncclFuncAllReduce];
  EXPECT_FALSE(found(false).transfers);
  EXPECT_TRUE(found(false).transfers);
}

}  // namespace
}  // namespace gputrace::nccl
