#include "probes/uprobes.h"

#include <gtest/gtest.h>

#include "probes/call_stats.h"

namespace gputrace::probes {

TEST(ReturnProbes, AreAvoidedWhereSeccompMakesThemFatal) {
  for (const char* release : {"6.11.0-29-generic", "6.12.13", "6.12.0-55.el10.x86_64", "6.13.2"}) {
    EXPECT_TRUE(return_probe_problem(release)) << release;
  }
  for (const char* release : {"5.15.0", "6.10.14", "6.12.14", "6.13.3", "6.14.0", "7.11.1"}) {
    EXPECT_FALSE(return_probe_problem(release)) << release;
  }
}

TEST(Buckets, AreAdjacentAndTheirMiddleIsWithinSevenPercent) {
  for (int index = 1; index < GT_BUCKETS; ++index) {
    const Bucket bucket = bucket_bounds(index);
    EXPECT_EQ(bucket.from_ns, bucket_bounds(index - 1).to_ns);
    EXPECT_LT((bucket.to_ns - bucket.from_ns) / 2 * 100, bucket.from_ns * 7);
  }
}

}  // namespace gputrace::probes
