#include "report/digest/positions.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <tuple>

#include "base/units.h"
#include "report/digest/order.h"

namespace gputrace::report {
namespace {

std::optional<std::uint64_t> position_of(const Communicator& communicator) {
  if (communicator.launched_total || communicator.launched.empty()) {
    return communicator.launched_total;
  }
  std::uint64_t total = 0;
  for (const auto& [operation, count] : communicator.launched) total += count;
  return total;
}

Seat seat_of(const Member& member, const Communicator& communicator) {
  const Process& process = *member.process;
  const bool several = communicator.id && std::ranges::count(process.communicators, communicator.id,
                                                             &Communicator::id) > 1;
  return {member, &communicator, several || !process.rank ? communicator.rank : process.rank,
          position_of(communicator)};
}

void take_seat(Circle& circle, const Seat& seat) {
  circle.seats.push_back(seat);
  circle.size = std::max(circle.size, seat.communicator->size);
  if (seat.position && circle.furthest && seat.position != circle.furthest) circle.level = false;
  circle.furthest = std::max(circle.furthest, seat.position);
}

std::string describe_position(const Seat& seat, const Circle& circle) {
  const Communicator& communicator = *seat.communicator;
  std::string text = seat.position ? format_count(*seat.position) + " launched" : "count unknown";
  if (seat.position && seat.position < circle.furthest) {
    text += fmt::format(", {} behind", format_count(*circle.furthest - *seat.position));
  }
  std::vector<std::string> kinds;
  for (const auto& [operation, count] : communicator.launched) {
    if (count > 0) kinds.push_back(fmt::format("{} {}", operation, format_count(count)));
  }
  if (!kinds.empty()) text += fmt::format(" ({})", fmt::join(kinds, ", "));
  if (communicator.state != CommunicatorState::ready) {
    text += fmt::format(", {}", to_string(communicator.state));
  }
  if (communicator.async_error) text += ", " + *communicator.async_error;
  return text;
}

}  // namespace

std::vector<Circle> circles_of(const Document& document, const std::vector<Member>& members) {
  std::set<std::string_view> at_issue;
  for (const Finding& finding : document.findings) {
    if (finding.communicator) at_issue.insert(*finding.communicator);
  }
  std::vector<Circle> circles;
  std::map<std::string_view, std::size_t> by_id;
  for (const Member& member : members) {
    for (const Communicator& communicator : member.process->communicators) {
      if (communicator.state == CommunicatorState::destroyed) continue;
      const auto& id = communicator.id;
      const std::size_t index =
          id ? by_id.try_emplace(*id, circles.size()).first->second : circles.size();
      if (index == circles.size()) {
        circles.push_back(
            {.name = id.value_or("id unknown"), .at_issue = id && at_issue.contains(*id)});
      }
      take_seat(circles[index], seat_of(member, communicator));
    }
  }
  order_by(circles, [](const Circle& circle) {
    return std::tuple(!circle.at_issue, circle.level, -std::ssize(circle.seats));
  });
  return circles;
}

std::vector<Tier> tiers_of(const Circle& circle) {
  using Key =
      std::tuple<const std::optional<std::uint64_t>&, const std::map<std::string, std::uint64_t>&,
                 const CommunicatorState&, const std::optional<std::string>&>;
  std::map<Key, Tier> by_position;
  for (const Seat& seat : circle.seats) {
    const Communicator& own = *seat.communicator;
    by_position[std::tie(seat.position, own.launched, own.state, own.async_error)].seats.push_back(
        seat);
  }
  std::vector<Tier> tiers;
  for (auto& [key, tier] : by_position) {
    const Seat& first = tier.seats.front();
    tier.position = describe_position(first, circle);
    tier.behind = first.position && first.position < circle.furthest;
    tiers.push_back(std::move(tier));
  }
  return tiers;
}

std::string name_seats(const std::vector<Seat>& seats) {
  std::vector<int> ranks;
  std::vector<Member> members;
  for (const Seat& seat : seats) {
    if (seat.rank) ranks.push_back(*seat.rank);
    members.push_back(seat.member);
  }
  return ranks.size() == seats.size() ? name_ranks(ranks) : name_members(members);
}

std::string describe_circle(const Circle& circle) {
  if (!circle.size) return circle.name;
  std::string text = fmt::format("{}, {}", circle.name, counted(*circle.size, "rank"));
  if (std::ssize(circle.seats) < *circle.size) {
    text += fmt::format(" (saw {})", format_count(circle.seats.size()));
  }
  return text;
}

std::string describe_operation(const Operation& operation) {
  std::string text = operation.operation;
  if (operation.count) text += " " + format_count(*operation.count);
  if (operation.bytes && !operation.count) text += " " + format_bytes(*operation.bytes);
  if (operation.datatype) text += (operation.count ? " × " : " ") + *operation.datatype;
  if (operation.reduction) text += ", " + *operation.reduction;
  if (operation.root) text += fmt::format(", root {}", *operation.root);
  if (operation.peer) text += fmt::format(", peer {}", *operation.peer);
  if (!operation.launched) text += " (called, not launched)";
  return text;
}

bool is_collective(const Operation& operation) {
  return !operation.peer && operation.operation != "Send" && operation.operation != "Recv";
}

}  // namespace gputrace::report
