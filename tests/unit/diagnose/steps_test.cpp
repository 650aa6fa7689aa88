#include <gmock/gmock.h>

#include <functional>
#include <random>

#include "builder.h"

namespace gputrace::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::IsEmpty;
using Stall = std::function<Nanos(int rank, int step)>;

constexpr int kStepsMade = 100;
constexpr Nanos kWork = 100 * kMillisecond;

// Each step ends in an all-reduce that all ranks leave together. Each host's clock is minutes off.
JobBuilder stepping(int per_host, const Stall& stall) {
  constexpr int kRanks = 4;
  JobBuilder job(kRanks, per_host);
  std::vector<std::vector<Nanos>> calls(kRanks);
  Nanos left = kNow - kHour;
  for (int step = 0; step <= kStepsMade; ++step) {
    const Nanos began = left;
    for (int rank = 0; rank < kRanks; ++rank)
      left = std::max(left, calls[rank].emplace_back(began + kWork + stall(rank, step)));
  }
  for (int rank = 0; rank < kRanks; ++rank) {
    std::vector<std::uint32_t> gaps;
    gaps.reserve(kStepsMade);
    for (int step = 0; step < kStepsMade; ++step)
      gaps.push_back((calls[rank][step + 1] - calls[rank][step]) / kMicrosecond);
    std::vector<std::uint32_t> sorted = gaps;
    std::ranges::sort(sorted);
    const Nanos first =
        calls[rank][0] + (rank / per_host % 2 == 0 ? -1 : 1) * (rank / per_host) * kMinute;
    job.process(rank).steps = Steps{.count = kStepsMade,
                                    .p50_ns = sorted[kStepsMade / 2] * kMicrosecond,
                                    .source = StepSource::collectives,
                                    .recent_time_ns = first,
                                    .recent_us = gaps,
                                    .collectives = {{.communicator = job.comm(rank).address,
                                                     .first = 1,
                                                     .first_time_ns = first,
                                                     .gaps_us = gaps,
                                                     .kinds = {{"AllReduce", 4096}},
                                                     .runs = {{1, kStepsMade + 1, {0}}}}}};
  }
  return job;
}

StepProfile& sample(JobBuilder& job, int rank, Phase phase, double share, int line) {
  StepProfile profile{
      .samples = 1000, .steps = 50, .lines = {{phase, share, {"/job/train.py", line}}}};
  profile.split[phase] = share;
  std::optional<Steps>& steps = job.process(rank).steps;
  if (!steps) steps.emplace();
  return steps->profile.emplace(profile);
}

Stall every(int period, int late_rank, Nanos length) {
  return [=](int rank, int step) { return rank == late_rank && step % period == 0 ? length : 0; };
}

}  // namespace

TEST(Steps, ARankThatIsLateNowAndThenIsNamedWhateverTheClocksSay) {
  for (const int per_host : {4, 2, 1}) {
    for (const int late : {0, 2}) {
      const Document document = stepping(per_host, every(5, late, kSecond)).diagnose();
      ASSERT_EQ(kinds(document), std::vector<std::string>{"straggler"}) << per_host;
      EXPECT_EQ(blamed(document), std::set{late});
      EXPECT_THAT(document.findings[0].summary, HasSubstr("1.00 s late in 20 of 98 steps."));
      EXPECT_THAT(document.findings[0].summary, ::testing::ContainsRegex("6[67]% of its time"));
      EXPECT_FALSE(document.findings[0].culprits[0].place);
      EXPECT_EQ(document.jobs[0].action.kind, ActionKind::none);
    }
  }
}

TEST(Steps, NoiseOnePauseAndAPauseOfAllNameNobody) {
  std::mt19937 random(1);
  std::exponential_distribution<double> noise(1 / 40e6);
  const std::vector<Stall> stalls{
      [&](int /*rank*/, int /*step*/) { return static_cast<Nanos>(noise(random)); },
      [](int rank, int step) { return rank == 2 && step == 50 ? kMinute : 0; },
      [](int /*rank*/, int step) { return step % 5 == 0 ? kSecond : 0; }};
  for (const Stall& stall : stalls) {
    for (const int per_host : {4, 1})
      EXPECT_THAT(kinds(stepping(per_host, stall).diagnose()), IsEmpty());
  }
}

TEST(Steps, AClockThatJumpsNamesNobody) {
  JobBuilder job = stepping(1, every(1, 0, 0));
  Steps steps = job.process(3).steps.value_or(Steps());
  steps.collectives.at(0).gaps_us[70] += 2'000'000;
  steps.recent_us[70] += 2'000'000;
  job.process(3).steps = steps;
  EXPECT_THAT(kinds(job.diagnose()), IsEmpty());
}

TEST(Steps, ShortDelaysNeedALineAndMustNotBeWaitsForACore) {
  JobBuilder job = stepping(4, every(4, 1, 80 * kMillisecond));
  EXPECT_THAT(kinds(job.diagnose()), IsEmpty());
  SlowSteps& slow = sample(job, 1, Phase::native, 0.5, 10)
                        .slow_steps.emplace(12, 0, StepLine{Phase::python, 1, {"/job/log.py", 7}});
  EXPECT_THAT(job.diagnose().findings.at(0).summary, HasSubstr("at log.py:7"));
  slow.cpu_wait = 0.9;
  EXPECT_THAT(kinds(job.diagnose()), IsEmpty());
}

TEST(Steps, AHostThatIsAlwaysLateShowsOnlyByWaitingLess) {
  JobBuilder job = stepping(1, every(1, 3, kWork));
  EXPECT_THAT(kinds(job.diagnose()), IsEmpty());
  for (int rank = 0; rank < 3; ++rank) sample(job, rank, Phase::gpu, 0.5, 30);
  sample(job, 3, Phase::data, 0.5, 20);
  const Document document = job.diagnose();
  ASSERT_EQ(kinds(document), std::vector<std::string>{"straggler"});
  EXPECT_THAT(document.findings[0].summary, HasSubstr("Rank 3"));
  EXPECT_THAT(document.findings[0].summary, HasSubstr("train.py:20"));
}

TEST(Steps, ASlowerGpuIsNamedAtTheWaitThatItsPeersLeaveSooner) {
  JobBuilder job = stepping(4, every(1, 1, kWork / 2));
  for (int rank = 0; rank < 4; ++rank) {
    const double before = rank == 1 ? 0.44 : 0.12;
    StepProfile& profile = sample(job, rank, Phase::gpu, 0.98 - before, 95);
    profile.lines.push_back({Phase::gpu, before, {"/job/train.py", 86}});
    profile.split.gpu = 0.98;
  }
  const Document document = job.diagnose();
  EXPECT_EQ(blamed(document), std::set{1});
  EXPECT_THAT(document.findings.at(0).summary, HasSubstr("train.py:86"));
}

TEST(Steps, APhaseThatIsSpreadOverLinesIsNotAllLaidOnItsTopOne) {
  JobBuilder job = stepping(4, every(1, 0, 0));
  const auto said = [&](double on_top_line) {
    for (int rank = 0; rank < 4; ++rank)
      sample(job, rank, Phase::native, 0.8, 10).lines[0].share = on_top_line;
    return describe_main_line(job.diagnose().jobs.at(0).steps.value_or(JobSteps()));
  };
  EXPECT_EQ(said(0.78), "80% of each step runs native code, at train.py:10.");
  EXPECT_EQ(said(0.2), "80% of each step runs native code, 25% of that at train.py:10.");
}

TEST(Steps, ASlowLoaderIsAWarningAndSaysNothingInAHang) {
  JobBuilder job = stepping(4, every(1, 0, 0));
  for (int rank = 0; rank < 4; ++rank) sample(job, rank, Phase::data, 0.62, 41);
  const Finding finding = job.diagnose().findings.at(0);
  EXPECT_EQ(finding.summary, "62% of each step waits for the loader, at train.py:41.");
  EXPECT_EQ(finding.severity, Severity::warning);
  job.hang_without({1});
  job.sleep(1);
  EXPECT_THAT(kinds(job.diagnose()), ::testing::Not(::testing::Contains("slow_loader")));
}

TEST(Steps, UpdatesOutweighStacksThatLookAlikeUntilTheyStop) {
  JobBuilder job(1);
  job.wait_for_loader(0);
  for (const Nanos ago : {kSecond, 12 * kSecond}) {
    job.process(0).steps =
        Steps{.by_optimizer = true, .recent_time_ns = kNow - ago, .recent_us = {1000}};
    const Document document = job.diagnose();
    EXPECT_EQ(document.jobs.at(0).state == JobState::running, ago == kSecond);
    EXPECT_EQ(has_error(document), ago != kSecond);
  }
}

TEST(Steps, AJobThatMakesNoCallHasStoodStillOnlySinceItsLastUpdate) {
  JobBuilder job(1);
  job.wait_for_loader(0);
  Process& process = job.process(0);
  process.communicators.clear();
  process.idle_ns = process.observed_ns = 50 * kSecond;
  job.thread(0).unchanged_ns = job.thread(0).asleep_ns = 11 * kSecond;
  EXPECT_EQ(job.diagnose().jobs.at(0).stalled_ns, 50 * kSecond);
  process.steps =
      Steps{.by_optimizer = true, .recent_time_ns = kNow - 15 * kSecond, .recent_us = {1'000'000}};
  EXPECT_EQ(job.diagnose().jobs.at(0).stalled_ns, 14 * kSecond);
}

TEST(Steps, AbsurdNumbersInASavedReportDoNoHarm) {
  JobBuilder job = stepping(2, every(5, 2, kSecond));
  constexpr Nanos kMost = std::numeric_limits<Nanos>::max();
  const CallTimes absurd{.communicator = job.comm(0).address,
                         .first = 1,
                         .first_time_ns = kMost,
                         .gaps_us = std::vector(100, ~0U),
                         .runs = {{0, ~0ULL, {999}}, {~0ULL, 5, {}}}};
  job.process(0).steps = Steps{.p50_ns = -kMost, .recent_time_ns = kMost, .collectives = {absurd}};
  EXPECT_FALSE(has_error(job.diagnose()));
}

}  // namespace gputrace::testing
