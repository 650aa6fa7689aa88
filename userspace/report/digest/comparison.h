#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "report/digest/positions.h"

namespace gputrace::report {

// The last collectives of a communicator, side by side for the groups of ranks that agree.
struct Comparison {
  struct Cell {
    enum class State { unseen, known, launched, missing };
    State state = State::unseen;  // `launched`: it was, but we did not see what
    const Operation* operation = nullptr;
    bool odd = false;  // it is missing, or differs from what most ranks did
  };
  struct Group {
    std::vector<Seat> seats;
    std::vector<Cell> cells;  // one for each position
  };

  std::vector<std::uint64_t> positions;  // ascending; there may be a gap after the first difference
  std::optional<std::uint64_t> first_difference;
  std::vector<Group> groups;  // those with a culprit first, then the largest
};

Comparison compare_operations(const Circle& circle);

}  // namespace gputrace::report
