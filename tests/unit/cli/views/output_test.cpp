#include "cli/output.h"

#include <gmock/gmock.h>

#include <cstdlib>
#include <filesystem>

#include "base/file.h"
#include "base/text.h"
#include "unit/report/sample_job.h"

namespace gputrace::cli {

TEST(Output, ExitStatusPutsAnErrorBeforeAnIncompleteView) {
  const Finding warning{.kind = FindingKind::rank_slow, .severity = Severity::warning};
  const Finding blind{.kind = FindingKind::incomplete_view, .severity = Severity::error};
  const Finding error{.kind = FindingKind::stuck_call, .severity = Severity::error};
  EXPECT_EQ(exit_status_of({.findings = {warning}}), ExitStatus::ok);
  EXPECT_EQ(exit_status_of({.findings = {blind, warning}}), ExitStatus::could_not_observe);
  EXPECT_EQ(exit_status_of({.findings = {blind, error}}), ExitStatus::found_error);
}

TEST(Output, RefusesFilesThatWouldBeLostBeforeAnyWork) {
  const auto problem = [](const OutputOptions& options) {
    const Result<> checked = check_outputs(options);
    return checked ? "" : checked.error().message;
  };
  std::string folder = testing::TempDir() + "output-XXXXXX";
  ASSERT_NE(::mkdtemp(folder.data()), nullptr);
  folder += '/';
  EXPECT_EQ(problem({.json_file = folder + "a", .html_file = folder + "b"}), "");
  EXPECT_THAT(problem({.html_file = "/no/such/folder/a"}),
              testing::HasSubstr("--html: cannot write"));
  EXPECT_THAT(problem({.json_file = folder + "a", .perfetto_file = folder + "./a"}),
              testing::HasSubstr("both name"));
  EXPECT_THAT(problem({.json_file = "-"}), testing::HasSubstr("--json"));
  std::filesystem::remove_all(folder);
}

TEST(Output, AFileThatCannotBeSavedGoesElsewhereAndTheReportIsStillPrinted) {
  testing::internal::CaptureStdout();
  testing::internal::CaptureStderr();
  const ExitStatus status =
      deliver(sample::hung_job(2, 1), {.json_file = "/no/such/folder/a.json"});
  const std::string errors = testing::internal::GetCapturedStderr();
  EXPECT_THAT(testing::internal::GetCapturedStdout(), testing::StartsWith("ERROR  Rank 1"));
  EXPECT_EQ(status, ExitStatus::found_error);
  ASSERT_THAT(errors, testing::ContainsRegex("cannot write .*saved it as .* instead"));
  const std::vector<std::string_view> words = split(errors, ' ');
  const std::filesystem::path rescued = words[words.size() - 2];
  EXPECT_THAT(read_file(rescued).value_or(""), testing::HasSubstr("rank_absent"));
  std::filesystem::remove(rescued);
  std::filesystem::remove(rescued.parent_path());
}

}  // namespace gputrace::cli
