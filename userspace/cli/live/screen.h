#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "cli/live/rank_table.h"
#include "cli/live/terminal.h"
#include "model/document.h"
#include "report/text/page.h"

namespace gputrace::cli {

// What the live view shows and what its keys do, apart from any terminal.
class Screen {
 public:
  void update(Document document);
  // False if one of the keys was for quitting.
  bool type(std::string_view keys);
  // Exactly `size.rows` lines, none wider than `size.columns`.
  std::vector<report::Line> draw(ScreenSize size);

 private:
  enum class Pane { ranks, stacks, report };
  using Lines = std::vector<report::Line>;

  void press(std::string_view key);
  void select(std::ptrdiff_t steps);
  void move(std::ptrdiff_t steps);
  void switch_to(Pane pane);
  std::size_t selected_row() const;

  Lines verdict_lines(ScreenSize size) const;
  Lines rank_lines(ScreenSize size) const;
  Lines overview(ScreenSize size) const;
  Lines stack_lines(std::size_t columns) const;
  Lines scrolled(Lines lines, std::size_t rows);
  report::Line key_line() const;

  Document document_;
  Rates rates_;
  std::vector<RankRow> rows_;  // point into `document_`
  RankOrder order_ = RankOrder::trouble;
  Pane pane_ = Pane::ranks;
  std::optional<int> selected_pid_;  // null: the first row, whichever rank that is
  std::ptrdiff_t scroll_ = 0;
  std::ptrdiff_t page_rows_ = 1;
  bool verbose_ = false;
};

}  // namespace gputrace::cli
