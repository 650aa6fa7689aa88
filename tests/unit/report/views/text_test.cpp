#include <gmock/gmock.h>

#include <algorithm>

#include "base/text.h"
#include "report/digest/frames.h"
#include "report/text/report.h"
#include "unit/report/sample_job.h"

namespace gputrace::report {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

TEST(TextReport, GoesFromVerdictToStuckCallsToLatency) {
  const std::string text = render_text(sample::hung_job(8, 2), {});
  EXPECT_THAT(text, StartsWith("ERROR  Rank 2 never launched #38.\n"));
  std::size_t at = 0;
  for (const char* part :
       {"Its peers did.", "py-spy", "saw 8 of 8 ranks", "Stuck calls",
        "ranks 0-1,3-7: in cuStreamSynchronize for 41.0 s, spinning", "train.py:88",
        "2 frames in libcuda.so.1", "at::native::item ", "Where the culprit is", "train.py:61",
        "rank 2: 37 launched, 1 behind", "Call latency", " 800 "}) {
    at = text.find(part, at);
    ASSERT_NE(at, std::string::npos) << part << " is missing or out of order in\n" << text;
  }
}

TEST(TextReport, IsAsShortFor16384RanksAsFor8) {
  const std::string large = render_text(sample::hung_job(16'384, 9000), {});
  EXPECT_EQ(std::ranges::count(large, '\n'),
            std::ranges::count(render_text(sample::hung_job(8, 2), {}), '\n'));
  EXPECT_THAT(large, HasSubstr("ranks 0-8999,9001-16383"));
}

TEST(TextReport, StaysShortWhenEveryRankDiffers) {
  Document document = sample::hung_job(512, 2);
  for (Snapshot& host : document.hosts) {
    host.kernel_events = {{.kind = EventKind::xid, .summary = host.name}};
    host.coverage = {{"kprobes", false, host.name}};
    document.findings.push_back({.kind = FindingKind::link_degraded, .summary = host.name});
    for (Process& process : host.processes) {
      process.threads[0].python_stack = PythonStack({{"step", "train.py", process.rank}});
      process.communicators[0].launched_total = *process.rank;
    }
  }
  const std::string text = render_text(document, {});
  EXPECT_LT(std::ranges::count(text, '\n'), 130) << text;
  EXPECT_THAT(text, HasSubstr("and 507 more"));
}

TEST(TextReport, GroupsSpinningThreadsWhereverBelowTheCallTheyWereCaught) {
  Document document = sample::hung_job(3, 2);
  Thread& thread = document.hosts[0].processes[1].threads[0];
  thread.native_stack = NativeStack({thread.native_stack.begin() + 2, thread.native_stack.end()});
  EXPECT_THAT(render_text(document, {}), HasSubstr("ranks 0-1: in cuStreamSynchronize"));
}

TEST(TextReport, LeavesOutIdleThreadsUnlessVerbose) {
  const Document document = sample::hung_job(4, 2);
  EXPECT_THAT(render_text(document, {}),
              AllOf(Not(HasSubstr("pt_nccl_watchdg")), HasSubstr("4 other threads left out")));
  EXPECT_THAT(render_text(document, {.verbose = true}),
              AllOf(HasSubstr("pt_nccl_watchdg"), HasSubstr("0x2000"), HasSubstr("item<float>")));
}

TEST(TextReport, ShowsTheWorkersOfTheCulpritUnlessTheyAreIdle) {
  Document document = sample::hung_job(2, 1);
  const auto add_worker = [&](int pid, const char* file) {
    const Thread main{
        .tid = pid, .state = ThreadState::sleeping, .python_stack = PythonStack({{"f", file, 7}})};
    document.hosts[0].processes.push_back(
        {.pid = pid, .parent_pid = sample::kFirstPid + 1, .role = Role::worker, .threads = {main}});
  };
  add_worker(900, "/usr/lib/python3.11/selectors.py");
  add_worker(901, "/src/dataset.py");
  EXPECT_THAT(render_text(document, {}),
              AllOf(HasSubstr("a worker of rank 1 (node-0, pid 901)"), Not(HasSubstr("pid 900"))));
}

TEST(TextReport, RepeatsTheVerdictAtTheEndOnATerminalOnly) {
  const auto ends_in_verdict = testing::EndsWith("\nERROR  Rank 2 never launched #38.\n");
  EXPECT_THAT(render_text(sample::hung_job(8, 2), {.width = 80}), ends_in_verdict);
  EXPECT_THAT(render_text(sample::hung_job(8, 2), {}), Not(ends_in_verdict));
}

TEST(TextReport, MarksLowerBoundsSamplingErrorsAndGaps) {
  Document document = sample::hung_job(2, 1);
  Process& process = document.hosts[0].processes[0];
  process.threads[0].call->age_is_lower_bound = true;
  process.calls[0].sampled = 0.12;
  process.calls[0].errors_by_name = {{"CUDA_ERROR_ILLEGAL_ADDRESS", 3}};
  process.returned_calls = {{"cuMemFree_v2", process.pid, sample::kNow, 12 * kSecond}};
  document.hosts[0].losses = {{"ring_buffer", 1200}};
  document.hosts.push_back({.name = "node-9", .unreachable = "connection refused"});
  EXPECT_THAT(render_text(document, {}),
              AllOf(HasSubstr("for at least 41.0 s"), HasSubstr("~200"), HasSubstr("12%"),
                    HasSubstr("CUDA_ERROR_ILLEGAL_ADDRESS 3 times on rank 0"),
                    HasSubstr("cuMemFree_v2 returned after 12.0 s"), HasSubstr("(1,200)"),
                    HasSubstr("no answer from node-9: connection refused")));
}

TEST(TextReport, GivesNoAgeForACallThatWasSeenOnce) {
  Document document = sample::hung_job(2, 1);
  auto& call = document.hosts[0].processes[0].threads[0].call;
  call->age_ns = 0;
  call->age_is_lower_bound = true;
  EXPECT_THAT(render_text(document, {}), HasSubstr("in cuStreamSynchronize, spinning"));
}

TEST(TextReport, ARiskySettingIsNoVerdictButAnIncompleteViewIs) {
  Document document = sample::hung_job(1, 0);
  document.jobs[0].state = JobState::running;
  document.findings = {
      {.kind = FindingKind::p2p_at_risk, .severity = Severity::warning, .summary = "ACS."}};
  EXPECT_THAT(render_text(document, {}), AllOf(StartsWith("OK"), HasSubstr("ACS.")));
  document.findings.push_back(
      {.kind = FindingKind::incomplete_view, .severity = Severity::warning, .summary = "Blind."});
  EXPECT_THAT(render_text(document, {}), StartsWith("WARNING  Blind."));
}

TEST(TextPage, WrapsSentencesButNotCommands) {
  Page page({.width = 20});
  page.paragraph(Line("- "), "Then run `nvidia-smi -q -d ECC` on it");
  EXPECT_EQ(page.render(), "- Then run\n  `nvidia-smi -q -d ECC`\n  on it\n");
}

TEST(TextPage, ClipsByColumnsNotBytes) {
  EXPECT_EQ(Line("训练.py").width(), 7);
  EXPECT_EQ(Line("训练.py").clipped(4).render(false), "训…");
}

TEST(TextPage, DropsExpendableColumnsToFit) {
  const Table table{{{"a"}, {"b", false, 2}, {"c", true, 1}},
                    {{Line("aaa"), Line("bbb"), Line("ccc")}}};
  EXPECT_EQ(table.lay_out(13)[1].render(false), "aaa  bbb  ccc");
  EXPECT_EQ(table.lay_out(12)[1].render(false), "aaa  ccc");
}

TEST(Frames, ShortensCppNames) {
  for (const auto& [full, brief] : std::vector<std::pair<std::string, std::string>>{
           {"cuStreamSynchronize", "cuStreamSynchronize"},
           {"at::Tensor& at::copy_<std::pair<int, int> >(at::Tensor&, bool) const", "at::copy_"},
           {"at::(anonymous namespace)::fill(int) [clone .cold]", "at::fill"},
           {"torch::Node::operator()(std::vector<int>&&)", "torch::Node::operator()"},
           {"c10::operator<<(std::ostream&, int)", "c10::operator<<"},
           {"operator new(unsigned long)", "operator new"},
           {"c10::Future::wait() const &", "c10::Future::wait"},
           {"run(int)::{lambda(int)#1}::operator()(int) const", "run::{lambda#1}::operator()"}}) {
    EXPECT_EQ(short_function(full), brief);
  }
}

TEST(Frames, KeepsTheUsersLineUnderAnyDepthOfLibraryFrames) {
  std::vector<PythonFrame> frames;
  frames.reserve(81);
  for (int i = 0; i < 80; ++i) {
    if (i == 40) frames.push_back({"step", "/src/train.py", 88});
    frames.push_back({"call", fmt::format("/v/lib/python3.11/site-packages/p{}/m.py", i % 2), i});
  }
  const auto lines = python_lines(PythonStack(frames), false);
  EXPECT_LE(lines.size(), 12);
  EXPECT_EQ(lines[0].where, "p0/m.py:0");
  EXPECT_EQ(describe_fold(lines[2]), "… 37 frames in p0, p1");
  EXPECT_THAT(lines, testing::Contains(testing::Field(&FrameLine::where, "/src/train.py:88")));
  EXPECT_EQ(python_location(place_in(PythonStack(frames))), "train.py:88 in step");
}

}  // namespace gputrace::report
