#include "report/digest/steps.h"

#include <fmt/format.h>

#include "base/units.h"
#include "report/text/sections.h"

namespace gputrace::report {
namespace {

constexpr std::size_t kMostJobsWithSteps = 4;
constexpr std::size_t kMostRanksWithSteps = 8;
constexpr std::size_t kMostStepLines = 6;
constexpr std::size_t kMostCollectives = 5;

Line step_time_cell(std::optional<Nanos> time) {
  return Line(time ? format_duration(*time) : "-");
}

void add_rank_steps(Page& page, const StepsView& view) {
  Table table{{{""}, {"steps", true, 3}, {"p50", true}, {"p99", true, 1}, {"late", true}}};
  if (view.steps->split) {
    for (const Phase phase : kPhases)
      table.columns.push_back({std::string(to_string(phase)), true, 2});
  }
  for (const RankStepsView& rank : view.ranks) {
    if (!page.style().verbose && table.rows.size() == kMostRanksWithSteps) break;
    const Tone tone = rank.is_straggler ? Tone::warning : Tone::plain;
    std::vector<Line> row{Line(rank.name, tone), Line(format_count(rank.steps->count)),
                          step_time_cell(rank.steps->p50_ns), step_time_cell(rank.steps->p99_ns),
                          Line(format_percent(rank.compared.late_share.value_or(0)), tone)};
    for (const Phase phase : kPhases) {
      if (view.steps->split)
        row.emplace_back(rank.compared.split ? format_percent((*rank.compared.split)[phase]) : "-");
    }
    table.rows.push_back(std::move(row));
  }
  page.blank();
  page.table(table);
  add_some(page, view.ranks, kMostRanksWithSteps, [](const RankStepsView& /*in the table*/) {});
}

void add_collectives(Page& page, const StepsView& view) {
  const std::vector<CollectiveRow> rows = collective_rows(view, page.style().verbose ? 64 : 3);
  if (rows.empty()) return;
  Table table{
      {{"group", false, 2}, {"collective"}, {"size", true}, {"calls", true, 1}, {"mean lateness"}}};
  for (const CollectiveRow& row : rows) {
    if (!page.style().verbose && table.rows.size() == kMostCollectives) break;
    table.rows.push_back({Line(row.group), Line(row.operation), Line(row.size),
                          Line(format_count(row.count)), Line(row.lateness)});
  }
  page.blank();
  page.table(table);
  add_some(page, rows, kMostCollectives, [](const CollectiveRow& /*in the table*/) {});
}

}  // namespace

void add_steps(Page& page, const Document& document) {
  const Finding* verdict = verdict_of(document);
  if (verdict != nullptr && verdict->severity == Severity::error && !page.style().verbose) return;
  add_some(page, steps_of(document), kMostJobsWithSteps, [&](const StepsView& view) {
    page.heading("Steps", document.jobs.size() > 1 ? "job " + view.job->id : "");
    page.paragraph(Line("  "), describe_pace(view));
    const std::vector<StepLine> lines = lines_of(view);
    // The shares of a job that has stopped are those of wherever it stopped.
    const bool may_run = view.job->state == JobState::running ||
                         (view.job->state == JobState::unknown && lines.size() > 1);
    if (!view.steps->p50_ns && !may_run) return;
    if (view.steps->main_line)
      page.paragraph(Line("  "), describe_main_line(*view.steps), Tone::strong);
    if (view.steps->p50_ns || view.steps->split) add_rank_steps(page, view);
    if (!lines.empty()) page.blank();
    add_some(page, lines, kMostStepLines, [&](const StepLine& line) {
      page.paragraph(
          Line(fmt::format("  {:>4}  {:<9}", format_percent(line.share), to_string(line.phase))),
          describe_where(line));
    });
    add_collectives(page, view);
  });
}

}  // namespace gputrace::report
