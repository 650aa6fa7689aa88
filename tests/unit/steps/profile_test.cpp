#include "steps/profile.h"

#include <gmock/gmock.h>

#include "steps/stack_tree.h"

namespace gputrace::steps {
namespace {

const PythonFrame kInLoader{"__next__", "/v/site-packages/torch/utils/data/dataloader.py", 700};

// Innermost first, under train.py's `line`.
std::shared_ptr<const SampledStack> stack_at(int line, std::vector<PythonFrame> frames = {}) {
  frames.push_back({"train", "/job/train.py", line});
  std::vector<std::shared_ptr<const PythonFrame>> shared;
  shared.reserve(frames.size());
  for (const PythonFrame& frame : frames) shared.push_back(std::make_shared<PythonFrame>(frame));
  return std::make_shared<SampledStack>(make_stack(shared));
}

struct SampledRun {
  std::deque<Sample> samples{{.stack = stack_at(1)}};
  std::vector<Step> steps;
  Nanos began = 0;

  void spend(int count, Sample sample) {
    for (int i = 0; i < count; ++i) {
      sample.time = samples.back().time + 10 * kMillisecond;
      samples.push_back(sample);
    }
  }
  void end_step() {
    const Nanos end = samples.back().time + 1;
    steps.push_back({std::exchange(began, end), end});
  }
};

}  // namespace

TEST(Profile, SplitsWholeStepsAndNamesTheLineThatAsksTheLoader) {
  SampledRun run;
  for (int step = 0; step < 5; ++step) {
    run.spend(6, {.stack = stack_at(41, {{"__getitem__", "/job/data.py", 12}, kInLoader})});
    run.spend(1, {.stack = stack_at(42)});
    run.spend(2, {.stack = stack_at(43), .in_native_call = true});
    run.spend(1, {.stack = stack_at(43), .asleep = true, .has_open_collective = true});
    run.end_step();
  }
  run.spend(100, {.stack = stack_at(50), .asleep = true});
  const StepProfile profile = profile_of(run.samples, run.steps, false);
  EXPECT_THAT(profile.split, testing::FieldsAre(0.6, 0, 0.1, 0.1, 0.2, 0));
  EXPECT_EQ(describe_where(profile.lines.at(0)), "at train.py:41 (in it, mostly data.py:12)");
}

TEST(Profile, TellsWhatSlowStepsDidAndWhetherTheyLackedACore) {
  for (const Nanos cpu_wait : {Nanos{0}, 10 * kMillisecond}) {
    SampledRun run;
    for (int step = 0; step < 20; ++step) {
      run.spend(30, {.stack = stack_at(42)});
      run.spend(step % 5 == 2 ? 10 : 0, {.cpu_wait = cpu_wait, .stack = stack_at(60)});
      run.end_step();
    }
    const SlowSteps slow =
        profile_of(run.samples, run.steps, false).slow_steps.value_or(SlowSteps());
    EXPECT_EQ(slow.count, 4);
    EXPECT_EQ(slow.line.value_or(StepLine()).place.line, 60);
    EXPECT_EQ(slow.cpu_wait, cpu_wait > 0 ? 1 : 0);
  }
}

TEST(Profile, StepsThatOnlyWindowsShowStillHaveTheirSplit) {
  SampledRun run;
  for (int step = 0; step < 100; ++step) {
    run.spend(3, {.stack = stack_at(41, {kInLoader})});
    run.spend(1, {.stack = stack_at(42)});
    run.end_step();
  }
  const auto& all = run.steps;
  const StepProfile windows = profile_of(run.samples, {all[1], all[2], all[90]}, false);
  EXPECT_THAT(std::tuple(windows.samples, windows.steps, windows.split.data),
              testing::FieldsAre(360, 3, 0.75));
  const StepProfile one_window = profile_of(run.samples, {all[1], all[2]}, false);
  EXPECT_THAT(std::tuple(one_window.samples, one_window.steps, one_window.split.data),
              testing::FieldsAre(400, 0, 0.75));
}

TEST(Profile, FetchingAJaxArrayWaitsForItsDevice) {
  const Sample fetching{
      .stack = stack_at(32, {{"_value", "/v/site-packages/jax/_src/array.py", 623},
                             {"__float__", "/v/site-packages/jax/_src/array.py", 300}}),
      .asleep = true};
  EXPECT_EQ(phase_of(fetching, true), Phase::gpu);
  EXPECT_EQ(phase_of(fetching, false), Phase::native);
}

TEST(StackTree, KeepsEverySampleWhenItLeavesFramesOut) {
  StackTree tree(3);
  for (int line = 1; line <= 5; ++line) {
    for (int i = 0; i < line; ++i) tree.add(*stack_at(1, {{"inner", "/job/a.py", line}}));
  }
  StepProfile profile;
  tree.describe(profile, 2);
  ASSERT_EQ(profile.frames.size(), 2);
  EXPECT_THAT(profile.frames[0], testing::FieldsAre(std::nullopt, "train", 0, 1, 13));
  EXPECT_THAT(profile.frames[1], testing::FieldsAre(0, "inner", 1, 2, 2));
}

}  // namespace gputrace::steps
