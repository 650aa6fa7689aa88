#include "base/units.h"

#include <gtest/gtest.h>

namespace gputrace {

TEST(Units, ParsesDurations) {
  EXPECT_EQ(*parse_duration("500ms"), 500 * kMillisecond);
  EXPECT_EQ(*parse_duration("1.5"), 1500 * kMillisecond);
  EXPECT_EQ(*parse_duration("2m"), 2 * kMinute);
  for (const char* bad : {"", "s", "-1s", "0", "10 s", "nan", "1e3", "99999999999h"}) {
    EXPECT_FALSE(parse_duration(bad)) << bad;
  }
}

TEST(Units, ParsesBudgets) {
  EXPECT_DOUBLE_EQ(*parse_budget("0.1%"), 0.001);
  EXPECT_EQ(*parse_budget("off"), 0);
  for (const char* bad : {"1", "0%", "101%", "%"}) EXPECT_FALSE(parse_budget(bad)) << bad;
}

TEST(Units, FormatsForPeople) {
  EXPECT_EQ(format_duration(1'250'000), "1.25 ms");
  EXPECT_EQ(format_duration(245 * kSecond), "4m 05s");
  EXPECT_EQ(format_bytes(4 << 20), "4 MiB");
  EXPECT_EQ(format_bytes(~0ULL), "16 EiB");
  EXPECT_EQ(format_count(278000), "278,000");
  EXPECT_EQ(format_ranges({7, 0, 1, 3, 4, 5, 6, 1}), "0-1,3-7");
  EXPECT_EQ(format_ranges({0, 2, 4, 6}, 2), "0,2 and 2 more");
}

}  // namespace gputrace
