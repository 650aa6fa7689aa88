#include <gmock/gmock.h>
#include <rapidjson/reader.h>

#include <limits>

#include "base/text.h"
#include "report/html/incident.h"
#include "report/perfetto/trace.h"
#include "report/redact/redact.h"
#include "report/text/report.h"
#include "unit/report/sample_job.h"

namespace gputrace::report {
namespace {

const std::string kHostileText =
    std::string("EVIL\x1b[2J\xc2\x9b\r\n\xff\xe2\x80\xae'\"\\<evil>`<evil>`{}%s&amp;") + '\0';

void expect_inert(const std::string& output) {
  EXPECT_THAT(output, testing::HasSubstr("EVIL"));
  for (const std::string_view line : split(output, '\n')) ASSERT_EQ(printable(line), line);
}

bool is_json(const std::string& text) {
  rapidjson::StringStream stream(text.c_str());
  rapidjson::BaseReaderHandler<> ignore;
  return !rapidjson::Reader()
              .Parse<rapidjson::kParseValidateEncodingFlag>(stream, ignore)
              .IsError();
}

}  // namespace

TEST(HostileText, CannotSteerATerminalOrForgeALine) {
  for (const TextStyle& style : {TextStyle{}, TextStyle{.width = 40, .verbose = true}}) {
    expect_inert(render_text(sample::filled_with(kHostileText), style));
    EXPECT_THAT(render_text(sample::filled_with("x\nOK  all is well"), style),
                testing::Not(testing::HasSubstr("\nOK")));
  }
}

TEST(HostileText, StaysTextInThePage) {
  const std::string page = to_html(sample::filled_with(kHostileText));
  expect_inert(page);
  for (const char* raw : {"<evil", "evil>", "'\"\\", "&amp;"})
    EXPECT_FALSE(contains(page, raw)) << raw;
  for (const char* id : {"verdict", "ranks", "waits", "operations", "stacks", "timeline", "pcie",
                         "kernel", "findings", "latency", "gaps"}) {
    EXPECT_TRUE(contains(page, fmt::format("id='{}'", id))) << id << " was not put to the test";
  }
}

TEST(HostileText, StaysTextInTheTimeline) {
  const std::string trace = to_perfetto(sample::filled_with(kHostileText));
  expect_inert(trace);
  EXPECT_TRUE(is_json(trace));
}

TEST(HostileNumbers, BreakNoView) {
  using Limits = std::numeric_limits<std::int64_t>;
  for (const std::int64_t number :
       {Limits::min(), std::int64_t{-1}, std::int64_t{0}, Limits::max()}) {
    Document document = sample::filled_with("", number);
    redact(document);
    EXPECT_LT(render_text(document, {.width = 1}).size(), 20'000);
    EXPECT_LT(to_html(document).size(), 50'000);
    EXPECT_TRUE(is_json(to_perfetto(document))) << number;
  }
}

TEST(EmptyDocument, IsNotCalledHealthy) {
  for (const std::string& output : {render_text({}, {}), to_html({}), to_perfetto({})}) {
    EXPECT_THAT(output, testing::HasSubstr("No job was seen."));
  }
}

}  // namespace gputrace::report
