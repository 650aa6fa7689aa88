#include "steps/rhythm.h"

#include <gmock/gmock.h>

#include <random>

#include "steps/call_times.h"

namespace gputrace::steps {
namespace {

// A job's calls, and an optimizer that is looked at every `look_period`.
struct Script {
  Evidence evidence;
  Nanos now = kHour;
  Nanos look_period = 10 * kMillisecond;
  std::uint64_t sequence = 0;
  std::uint64_t version = 0;

  void call(std::uint32_t symbol, Nanos after = kMillisecond, std::uint64_t bytes = 4096) {
    const BeatLabel label{"0", {}, "gloo", {"all_reduce", bytes}};
    evidence.recorded.push_back(
        {now += after, symbol, 0, ++sequence, false, std::make_shared<const BeatLabel>(label)});
  }
  void sync(Nanos after) { evidence.syncs.push_back({.time = now += after}); }
  void update(std::uint64_t rise = 1) {
    now += kMillisecond;
    const Nanos look = now - now % look_period;
    Updates& updates = evidence.updates;
    if (updates.empty() || updates.back().after != look)
      updates.push_back({look, look + look_period});
    updates.back().count = version += rise;
  }
  void equal_layers(int layers) {
    for (int i = 0; i < layers; ++i) call(1);
    for (int i = 0; i < layers; ++i) {
      call(2);
      call(3);
    }
  }
  Nanos step() const {
    const Rhythm rhythm = find_rhythm(evidence);
    return rhythm.steps.empty() ? 0 : length_at(rhythm.steps, 0.5);
  }
};

}  // namespace

TEST(Rhythm, IsTheWholeOfManyEqualLayers) {
  for (const int layers : {2, 12, 80}) {
    Script job;
    for (std::uint32_t i = 0; i < 9; ++i) job.call(100 + i);
    for (int step = 0; step < 20; ++step) job.equal_layers(layers);
    EXPECT_EQ(job.step(), 3 * layers * kMillisecond) << layers;
  }
}

TEST(Rhythm, LoggingStallsAndAnEvaluationDoNotLengthenIt) {
  Script job;
  for (int step = 1; step <= 100; ++step) {
    job.call(1, step % 5 == 0 ? kSecond : 49 * kMillisecond);
    job.call(2);
    if (step % 10 == 0) job.call(3, 0, 4);
    for (int batch = 0; step == 60 && batch < 10; ++batch) job.call(4);
  }
  EXPECT_EQ(job.step(), 50 * kMillisecond);
  EXPECT_EQ(find_rhythm(job.evidence).steps.size(), 99);
}

TEST(Rhythm, TheOptimizerTellsAccumulationFromSteps) {
  for (const Nanos look_period : {10 * kMillisecond, 2 * kSecond}) {
    for (const int batches : {1, 2, 4, 7}) {
      Script job{.look_period = look_period};
      for (int step = 0; step < 240 / batches * 3; ++step) {
        for (int batch = 0; batch < batches; ++batch) job.equal_layers(20);
        job.update();
      }
      EXPECT_EQ(job.step(), (60 * batches + 1) * kMillisecond) << batches << " " << look_period;
      EXPECT_TRUE(find_rhythm(job.evidence).by_optimizer);
    }
  }
}

TEST(Rhythm, AnOptimizerThatCountsTwiceStillMakesOneStep) {
  Script job;
  for (int step = 0; step < 20; ++step) {
    job.call(1, 99 * kMillisecond);
    job.update(2);
  }
  EXPECT_EQ(job.step(), 100 * kMillisecond);
}

TEST(Rhythm, ACollectiveInEveryTenthStepYieldsToTheOptimizer) {
  Script job;
  for (int step = 0; step < 100; ++step) {
    job.now += 99 * kMillisecond;
    if (step % 10 == 0) job.call(1, 0);
    job.update();
  }
  EXPECT_EQ(job.step(), 100 * kMillisecond);
  EXPECT_EQ(find_rhythm(job.evidence).source, StepSource::optimizer);
}

TEST(Rhythm, SyncsAloneAreStepsOnlyWhereNoOptimizerWasFound) {
  Script job;
  for (int i = 0; i < 16; ++i) job.sync(250 * kMillisecond);
  EXPECT_EQ(job.step(), 0);
  job.evidence.no_optimizer_until = job.evidence.syncs.front().time - 1;
  EXPECT_EQ(job.step(), 0);
  job.evidence.no_optimizer_until = job.now;
  EXPECT_EQ(job.step(), 250 * kMillisecond);
}

TEST(Rhythm, TheSlowedStepsOfAWindowYieldToTheOptimizer) {
  Script job{.look_period = kSecond};
  for (int step = 0; step < 1000; ++step) {
    job.now += 9 * kMillisecond;
    if (step >= 985) job.sync(2 * kMillisecond);
    job.update();
  }
  EXPECT_EQ(find_rhythm(job.evidence).source, StepSource::optimizer);
  EXPECT_NEAR(job.step(), 10 * kMillisecond, 0.1 * kMillisecond);
}

TEST(Rhythm, AnyNumberOfUpdatesMayFallBetweenTwoLooks) {
  Script job{.look_period = 4 * kSecond};
  for (int look = 0; look < 5; ++look) {
    job.update(20'000);
    job.now += job.look_period - kMillisecond;
  }
  EXPECT_EQ(job.step(), 200 * kMicrosecond);
}

TEST(Rhythm, AStepEndsAtTheUpdateThoughTheNextSyncComesBeforeTheLook) {
  Script job;
  for (int step = 0; step < 21; ++step) {
    // Two workers deliver at once, so every other step waits for the loader.
    job.sync(step % 2 == 0 ? 3 * kMillisecond : 200 * kMillisecond);
    job.sync(step % 2 == 0 ? 103 * kMillisecond : 11 * kMillisecond);
    job.sync(20 * kMillisecond);
    job.update();
  }
  job.sync(1);
  const Rhythm rhythm = find_rhythm(job.evidence);
  EXPECT_EQ(length_at(rhythm.steps, 0), 127 * kMillisecond);
  EXPECT_EQ(length_at(rhythm.steps, 1), 232 * kMillisecond);
}

TEST(Rhythm, ShapesMayVary) {
  Script job;
  for (std::uint32_t step = 0; step < 30; ++step) job.call(step, 80 * kMillisecond);
  EXPECT_EQ(job.step(), 80 * kMillisecond);
}

TEST(Rhythm, NoStepSpansAGap) {
  Script job;
  for (int step = 0; step < 30; ++step) {
    job.call(1, step == 20 ? kMinute : 50 * kMillisecond);
    job.evidence.recorded.back().after_gap = step == 20;
  }
  EXPECT_EQ(length_at(find_rhythm(job.evidence).steps, 1), 50 * kMillisecond);
  const std::vector<CallTimes> times = call_times_of(job.evidence.recorded, 100);
  ASSERT_EQ(times.size(), 1);
  EXPECT_EQ(times[0].first, 21);
  EXPECT_EQ(times[0].gaps_us, std::vector<std::uint32_t>(9, 50'000));
}

TEST(Rhythm, RequestsAtRandomAndABurstHaveNone) {
  Script server;
  std::mt19937 random(1);
  std::exponential_distribution<double> pause(1e-8);
  for (int request = 0; request < 200; ++request) server.call(1, static_cast<Nanos>(pause(random)));
  EXPECT_EQ(server.step(), 0);
  Script burst;
  for (int i = 0; i < 20; ++i) burst.call(1);
  EXPECT_EQ(burst.step(), 0);
}

}  // namespace gputrace::steps
