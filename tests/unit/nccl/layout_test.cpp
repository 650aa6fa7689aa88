#include <gmock/gmock.h>

#include "nccl/library.h"
#include "unit/nccl/fake_job.h"
#include "unit/real_files.h"

namespace gputrace::nccl {
namespace {

TEST(Layout, DwarfGivesTheCompilersOffsets) {
  const Layout layout = layout_from_dwarf(*open_standin("nccl"));
  EXPECT_EQ(layout.rank, (StructMember{offsetof(ncclComm, rank), 4}));
  EXPECT_EQ(layout.sequence, (StructMember{offsetof(ncclComm, seqNumber), 8, 5}));
  EXPECT_EQ(layout.blocking, (StructMember{offsetof(ncclComm, config.blocking), 4}));
  EXPECT_EQ(layout.peer, (StructMember{0, sizeof(ncclPeerInfo)}));
  EXPECT_EQ(layout.op_parts, (StructMember{0, sizeof(ncclProxySubArgs), 2}));
  EXPECT_FALSE(layout.own_active);
}

TEST(Layout, StrippedLibraryGivesRanksAndSaysWhatIsMissing) {
  const auto elf = open_standin("nccl-stripped");
  const Layout& layout = elf->derived<Build>().layout;
  EXPECT_EQ(layout.rank, (StructMember{offsetof(ncclComm, rank), 4}));
  EXPECT_EQ(layout.hash, (StructMember{offsetof(ncclComm, commHash), 8}));
  EXPECT_EQ(library_facts(*elf).version, "2.28.9");
  EXPECT_THAT(library_facts(*elf).layout_problem.value(), testing::StartsWith("counts of"));
}

TEST(Layout, UnknownLibrarySaysSo) {
  const auto elf = open_standin("nccl-opaque");
  EXPECT_FALSE(library_facts(*elf).counter);
  EXPECT_THAT(library_facts(*elf).layout_problem.value(), testing::StartsWith("communicators"));
}

TEST(Layout, TableNeedsTheBuildIdOrMatchingCode) {
  const Layout decoded{.end_magic = {0x108650, 8}, .rank = {0x1044d0, 4}};
  EXPECT_EQ(layout_from_table("", 22809, decoded).value().sequence.offset, 0x106a10);
  EXPECT_EQ(layout_from_table("9fcf74d93a8c3605ff", 0, {}).value().rank, decoded.rank);
  EXPECT_FALSE(layout_from_table("", 22808, decoded));
  EXPECT_FALSE(layout_from_table("", 22809, {.end_magic = {0x108658, 8}, .rank = decoded.rank}));
  // The CUDA 11 and 12 builds of 2.19.3 have the rank at one offset, and initState at two.
  EXPECT_FALSE(layout_from_table("", 21903, {.rank = {9432, 4}}).value().init_state);
}

TEST(Layout, EachVersionUsesItsReliableCounter) {
  const Layout layout{.shared = {8, 8},
                      .sequence = {100, 8, 5},
                      .collectives = {200, 8},
                      .shared_collectives = {300, 8}};
  const auto offset = [&](int version) { return reliable_counter(layout, version).value().offset; };
  for (const int version : {21403, 21701, 22403, 22501}) EXPECT_EQ(offset(version), 200);
  for (const int version : {21801, 22304}) EXPECT_EQ(offset(version), 300);
  for (const int version : {22602, 23207}) EXPECT_EQ(offset(version), 100);
  EXPECT_FALSE(reliable_counter(layout, 0));
  EXPECT_FALSE(reliable_counter({.collectives = {200, 8}}, 22703));
}

TEST(Layout, RealLibrarysCodeAgreesWithItsDwarf) {
  const auto path = nvidia_file("lib/libnccl.so.2");
  if (!path) return skip_or_fail("libnccl.so.2");
  const auto elf = binary::ElfFile::open(*path);
  const Layout dwarf = layout_from_dwarf(*elf.value());
  if (!dwarf.rank) return skip_or_fail("NCCL with debug information");
  const int version = version_from_code(**elf);
  const Layout code = layout_from_symbols(**elf, version, layout_from_code(**elf, version));
  EXPECT_TRUE(code.rank && code.task_function && code.part_done && code.connector_head);
  // Those of releases before 2.22 and from 2.29.
  constexpr std::array kOfOtherReleases{&Layout::own_active,     &Layout::own_queues,
                                        &Layout::fifo_sent,      &Layout::fifo_done,
                                        &Layout::rma_connected,  &Layout::gin_connected,
                                        &Layout::progress,       &Layout::progress_completed,
                                        &Layout::progress_times, &Layout::progress_active};
  for (const auto& [member, name] : member_names()) {
    EXPECT_TRUE(!(code.*member) || code.*member == dwarf.*member) << name;
    EXPECT_TRUE(dwarf.*member || std::ranges::count(kOfOtherReleases, member) > 0) << name;
  }
}

}  // namespace
}  // namespace gputrace::nccl
