#include "report/digest/comparison.h"
#include "report/digest/order.h"
#include "report/html/sections.h"

namespace gputrace::report {
namespace {

constexpr std::size_t kMostGroups = 5;
constexpr std::size_t kMostCommunicators = 24;

Html operation_cell(const Comparison::Cell& cell) {
  using State = Comparison::Cell::State;
  if (cell.state == State::known) {
    return Html("<td class='{}'>{}</td>", cell.odd ? "odd" : "",
                describe_operation(*cell.operation));
  }
  return Html("<td class='{}'>{}</td>", cell.odd ? "odd" : "note",
              cell.state == State::missing
                  ? "not launched"
                  : (cell.state == State::launched ? "launched" : "unknown"));
}

Html comparison_table(const Comparison& comparison) {
  if (comparison.positions.empty()) return {};
  const auto groups = first_of(comparison.groups, kMostGroups);
  Html rows("<tr><th></th>");
  for (const Comparison::Group& group : groups)
    rows.add("<th><b>{}</b></th>", name_seats(group.seats));
  rows.add("<th></th></tr>\n");
  for (std::size_t row = 0; row < comparison.positions.size(); ++row) {
    const std::uint64_t position = comparison.positions[row];
    if (row > 0 && comparison.positions[row - 1] + 1 != position) rows.add("<tr><th>⋮</th></tr>");
    const bool first = position == comparison.first_difference;
    rows.add("<tr class='{}'><th class='number'>#{}</th>", first ? "first" : "", position);
    for (const Comparison::Group& group : groups) rows.add("{}", operation_cell(group.cells[row]));
    rows.add("<td class='bad'>{}</td></tr>\n", first ? "← first difference" : "");
  }
  return Html("<div class='wide'><table>{}</table></div>{}", rows,
              left_out(comparison.groups.size(), kMostGroups, "group"));
}

// Sends and receives have no common order, so each rank's last ones stand by themselves.
Html exchanges_table(const Circle& circle) {
  constexpr std::size_t kMostExchanges = 4;
  std::vector<Seat> seats = circle.seats;
  std::erase_if(seats, [](const Seat& seat) {
    return std::ranges::all_of(seat.communicator->operations, is_collective);
  });
  if (seats.empty()) return {};
  order_by(seats, [](const Seat& seat) { return seat.member.standing; });
  Html titles;
  Html cells;
  for (const Seat& seat : first_of(seats, kMostGroups)) {
    std::vector<const Operation*> exchanges;
    for (const Operation& operation : seat.communicator->operations) {
      if (!is_collective(operation)) exchanges.push_back(&operation);
    }
    titles.add("<th><b>{}</b>, last sends and receives</th>", name_seats({seat}));
    cells.add("<td>");
    for (const Operation* operation :
         std::span(exchanges).last(std::min(kMostExchanges, exchanges.size()))) {
      if (operation->position) cells.add("<small>#{}</small> ", *operation->position);
      cells.add("{}<br>", describe_operation(*operation));
    }
    cells.add("</td>");
  }
  return Html("<div class='wide'><table><tr>{}</tr><tr>{}</tr></table></div>{}", titles, cells,
              left_out(seats.size(), kMostGroups, "rank"));
}

Html tier_list(const Circle& circle) {
  const std::vector<Tier> tiers = tiers_of(circle);
  Html html;
  for (const Tier& tier : first_of(tiers, kMostGroups)) {
    html.add("<p class='note'>{}: {}</p>", name_seats(tier.seats), tier.position);
  }
  return html.add("{}", left_out(tiers.size(), kMostGroups, "position"));
}

}  // namespace

Html operations_section(const std::vector<Circle>& circles) {
  constexpr std::size_t kMostShownLevel = 4;
  const auto uneven = std::ranges::count_if(
      circles, [](const Circle& circle) { return circle.at_issue || !circle.level; });
  const std::size_t shown = std::min(kMostCommunicators, uneven + kMostShownLevel);
  Html body;
  for (const Circle& circle : first_of(circles, shown)) {
    const bool open = circle.at_issue || &circle == &circles.front();
    body.add("<details {}><summary><b>{}</b> <small>{}</small></summary>{}{}{}</details>\n",
             open ? "open" : "", describe_circle(circle), circle.level ? "level" : "not level",
             comparison_table(compare_operations(circle)), exchanges_table(circle),
             tier_list(circle));
  }
  return section("operations", "Last operations of each communicator",
                 "launched by the host, which does not mean finished by the GPU",
                 body.add("{}", left_out(circles.size(), shown, "communicator")));
}

}  // namespace gputrace::report
