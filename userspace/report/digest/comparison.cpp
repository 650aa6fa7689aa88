#include "report/digest/comparison.h"

#include <algorithm>
#include <map>
#include <set>

#include "report/digest/order.h"

namespace gputrace::report {
namespace {

using Cell = Comparison::Cell;

// What was read from NCCL's memory lacks some fields, so only those that both have count.
bool operations_conflict(const Operation& a, const Operation& b) {
  const auto differ = [](const auto& x, const auto& y) { return x && y && x != y; };
  return a.operation != b.operation || differ(a.count, b.count) || differ(a.bytes, b.bytes) ||
         differ(a.datatype, b.datatype) || differ(a.reduction, b.reduction) ||
         differ(a.root, b.root);
}

std::optional<std::uint64_t> find_first_difference(const Circle& circle) {
  std::optional<std::uint64_t> first;
  const auto differs_at = [&](std::uint64_t position) {
    first = std::min(position, first.value_or(position));
  };
  std::map<std::uint64_t, const Operation*> seen;
  for (const Seat& seat : circle.seats) {
    // In a job that runs, ranks are a little apart at any moment.
    if (circle.at_issue && seat.position && seat.position < circle.furthest) {
      differs_at(*seat.position + 1);
    }
    for (const Operation& operation : seat.communicator->operations) {
      if (!operation.position || !is_collective(operation)) continue;
      const Operation*& other = seen.try_emplace(*operation.position, &operation).first->second;
      if (operations_conflict(operation, *other)) differs_at(*operation.position);
      if (!other->count) other = &operation;
    }
  }
  return first;
}

std::vector<std::uint64_t> positions_to_show(const Circle& circle,
                                             std::optional<std::uint64_t> difference) {
  std::set<std::uint64_t> positions;
  const auto show_up_to = [&](std::uint64_t last, std::uint64_t count) {
    for (std::uint64_t back = 0; back < std::min(last, count); ++back)
      positions.insert(last - back);
  };
  show_up_to(circle.furthest.value_or(0), difference ? 2 : 4);
  if (difference) show_up_to(*difference, 4);
  if (difference && difference < circle.furthest) show_up_to(*difference + 1, 1);
  return {positions.begin(), positions.end()};
}

Cell cell_at(const Seat& seat, std::uint64_t position) {
  for (const Operation& operation : seat.communicator->operations) {
    if (operation.position == position && is_collective(operation)) {
      return {Cell::State::known, &operation};
    }
  }
  if (!seat.position) return {};
  return {position <= seat.position ? Cell::State::launched : Cell::State::missing};
}

void mark_odd_cells(Comparison& comparison, bool at_issue) {
  for (std::size_t row = 0; row < comparison.positions.size(); ++row) {
    const Operation* usual = nullptr;
    for (Comparison::Group& group : comparison.groups) {
      Cell& cell = group.cells[row];
      if (usual == nullptr) usual = cell.operation;
      cell.odd = cell.operation != nullptr ? operations_conflict(*cell.operation, *usual)
                                           : at_issue && cell.state == Cell::State::missing;
    }
  }
}

bool has_culprit(const Comparison::Group& group) {
  return std::ranges::any_of(group.seats, [](const Seat& seat) { return seat.member.blame; });
}

}  // namespace

Comparison compare_operations(const Circle& circle) {
  Comparison comparison{.first_difference = find_first_difference(circle)};
  comparison.positions = positions_to_show(circle, comparison.first_difference);
  std::map<std::string, std::size_t> by_cells;
  for (const Seat& seat : circle.seats) {
    std::vector<Cell> cells;
    std::string key;
    for (const std::uint64_t position : comparison.positions) {
      const Cell& cell = cells.emplace_back(cell_at(seat, position));
      if (cell.operation != nullptr) key += describe_operation(*cell.operation);
      key += static_cast<char>(cell.state);
    }
    const auto [entry, is_new] = by_cells.try_emplace(key, comparison.groups.size());
    if (is_new) comparison.groups.push_back({{}, std::move(cells)});
    comparison.groups[entry->second].seats.push_back(seat);
  }
  order_by(comparison.groups, [](const Comparison::Group& group) {
    return std::pair(-std::ssize(group.seats), has_culprit(group));
  });
  mark_odd_cells(comparison, circle.at_issue);
  order_by(comparison.groups, [](const Comparison::Group& group) { return !has_culprit(group); });
  return comparison;
}

}  // namespace gputrace::report
