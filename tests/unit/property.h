#pragma once

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <sstream>

namespace gputrace {

// Seeded, so that a failure in CI is a failure everywhere.
template <typename Property>
void check_property(Property property) {
  const rc::detail::TestParams parameters{.seed = 20'261'225, .maxSuccess = 150};
  const auto result = rc::detail::checkTestable(property, rc::detail::TestMetadata{}, parameters);
  std::ostringstream message;
  rc::detail::printResultMessage(result, message);
  EXPECT_TRUE(result.template is<rc::detail::SuccessResult>()) << message.str();
}

}  // namespace gputrace
