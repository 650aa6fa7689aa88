#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "report/digest/places.h"
#include "report/digest/positions.h"
#include "report/html/markup.h"

// The parts of the page. One that has nothing to show is empty.
namespace gputrace::report {

Html verdict_section(const Document& document);
Html findings_section(const Document& document);
Html rank_map_section(const Document& document, const std::vector<Member>& members);
Html waits_section(const Document& document, const std::vector<Member>& members);
Html operations_section(const std::vector<Circle>& circles);
Html stacks_section(const std::vector<Member>& members);
Html timeline_section(const Document& document, const std::vector<Member>& members);
Html pcie_section(const Document& document);
Html latency_section(const Document& document, const std::vector<Member>& members);
Html kernel_section(const Document& document);
Html gaps_section(const Document& document, const std::vector<Member>& members);

// A list of sentences.
Html bullets(const std::vector<std::string>& sentences);

template <typename Item>
std::span<const Item> first_of(const std::vector<Item>& items, std::size_t most) {
  return std::span(items).first(std::min(most, items.size()));
}

}  // namespace gputrace::report
