#include "probes/budget.h"

#include <gmock/gmock.h>

namespace gputrace::probes {

using testing::ElementsAre;
using testing::IsEmpty;

TEST(Budget, SamplesTheDearestUntilTheRestFit) {
  EXPECT_THAT(choose_to_sample({{0, 30}, {1, 900}, {2, 200}}, 100, 10), ElementsAre(1, 2));
  EXPECT_THAT(choose_to_sample({{0, 30}, {1, 60}}, 100, 10), IsEmpty());
}

TEST(Budget, GivesUpTheHistoryOfCollectivesLast) {
  EXPECT_THAT(choose_to_sample({{0, 90, Worth::history}, {1, 50}}, 100, 10), ElementsAre(1));
  EXPECT_THAT(
      choose_to_sample({{0, 500, Worth::history}, {1, 50}, {2, 70, Worth::rhythm}}, 100, 10),
      ElementsAre(1, 2, 0));
}

TEST(Budget, KeepsWhatWasCalledTooSeldomToJudge) {
  EXPECT_THAT(choose_to_sample({{0, 900}, {1, 8}, {2, 8}}, 5, 10), ElementsAre(0));
}

}  // namespace gputrace::probes
