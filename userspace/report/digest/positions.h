#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "report/digest/members.h"

namespace gputrace::report {

// One rank's end of a communicator.
struct Seat {
  Member member;
  const Communicator* communicator = nullptr;
  // Its global rank. In a process that drives several GPUs, its rank in the communicator.
  std::optional<int> rank;
  std::optional<std::uint64_t> position;  // collectives launched
};

// One communicator, across ranks and hosts.
struct Circle {
  std::string name;
  std::optional<int> size;
  bool at_issue = false;  // a finding names it
  std::vector<Seat> seats;
  std::optional<std::uint64_t> furthest;
  bool level = true;  // every known position is the same
};

// Those at issue first, then those that are not level, then the largest. None that is destroyed.
std::vector<Circle> circles_of(const Document& document, const std::vector<Member>& members);

// The seats of a communicator that are at one position, and in one state.
struct Tier {
  std::vector<Seat> seats;
  // "37 launched, 1 behind (AllReduce 36, Broadcast 1)".
  std::string position;
  bool behind = false;
};

// The furthest behind first.
std::vector<Tier> tiers_of(const Circle& circle);

// "ranks 0-1,3".
std::string name_seats(const std::vector<Seat>& seats);
// "1218e0b20e974f12, 8 ranks (saw 4)".
std::string describe_circle(const Circle& circle);
// "AllReduce 1,024 × float32, sum".
std::string describe_operation(const Operation& operation);
bool is_collective(const Operation& operation);

}  // namespace gputrace::report
