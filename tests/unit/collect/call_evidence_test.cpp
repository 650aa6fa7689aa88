#include "collect/call_evidence.h"

#include <gtest/gtest.h>

namespace gputrace::collect {
namespace {

Sighting seen_at(Nanos time, std::optional<Nanos> entries_since = std::nullopt) {
  return {.not_before = time,
          .not_after = time + 1,
          .callers = 7,
          .locals = 9,
          .entries_since = entries_since};
}

}  // namespace

TEST(CallEvidence, ASilentEntryProbeProvesTheCallOlderThanIt) {
  const auto evidence = weigh(seen_at(500, 100), std::nullopt);
  EXPECT_EQ(evidence->proven_since, 100);
  EXPECT_FALSE(evidence->saw_entry);
}

TEST(CallEvidence, AReenteredFunctionIsAnotherCall) {
  const auto first = weigh(seen_at(500, 100), std::nullopt);
  Sighting later = seen_at(900, 100);
  later.last_entry = 880;
  EXPECT_EQ(weigh(later, first)->proven_since, 880);
  EXPECT_EQ(weigh(later, first)->alike_since, 880);
  later.last_entry = 901;
  EXPECT_FALSE(weigh(later, first));
}

TEST(CallEvidence, NothingIsProvenAcrossAClosedWindow) {
  const auto first = weigh(seen_at(500, 100), std::nullopt);
  const auto second = weigh(seen_at(900, 800), first);
  EXPECT_EQ(second->proven_since, 800);
  EXPECT_EQ(second->alike_since, 100);
}

TEST(CallEvidence, AThreadThatNeverRanNeedsNoProbe) {
  const auto first = weigh(seen_at(500), std::nullopt);
  Sighting later = seen_at(900);
  EXPECT_EQ(weigh(later, first)->proven_since, 901);
  later.lay_still = true;
  EXPECT_EQ(weigh(later, first)->proven_since, 501);
}

TEST(CallEvidence, OtherCallersOutweighAProbeThatMissedTheEntry) {
  const auto first = weigh(seen_at(500, 100), std::nullopt);
  Sighting later = seen_at(900, 100);
  later.callers = 8;
  EXPECT_EQ(weigh(later, first)->proven_since, 501);
}

}  // namespace gputrace::collect
