#include "collect/workers.h"

#include <gtest/gtest.h>
#include <poll.h>

#include <future>

namespace gputrace::collect {

TEST(Workers, ABlockedJobHoldsUpNoOther) {
  std::promise<void> unblock;
  Workers workers(1);
  bool second_ended = false;
  workers.submit([blocked = unblock.get_future().share()] {
    blocked.wait();
    return nullptr;
  });
  workers.submit([&] { return [&] { second_ended = true; }; });
  while (!second_ended) {
    pollfd ended{workers.fd(), POLLIN, 0};
    poll(&ended, 1, 50);
    workers.finish();
  }
  EXPECT_FALSE(workers.idle());
  unblock.set_value();
}

}  // namespace gputrace::collect
