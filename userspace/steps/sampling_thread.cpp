#include "steps/sampling_thread.h"

#include <condition_variable>
#include <mutex>
#include <random>
#include <thread>

#include "base/blocked_signals.h"

namespace gputrace::steps {

struct SamplingThread::Shared {
  std::mutex mutex;
  std::condition_variable closes;
  bool closing = false;
  std::shared_ptr<const target::AddressSpace> new_space;
  std::vector<Haul> hauls;
};

SamplingThread::SamplingThread(Follower follower, Nanos mean_period,
                               std::shared_ptr<const target::AddressSpace> space)
    : shared_(std::make_shared<Shared>()) {
  shared_->new_space = std::move(space);
  // Signals belong to the owner's thread. SIGBUS is how a truncated library shows.
  const BlockedSignals masked(/*except=*/{SIGBUS, SIGSEGV, SIGABRT});
  try {
    std::thread(run, shared_, std::move(follower), mean_period).detach();
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): it then has no samples
  }
}

SamplingThread::~SamplingThread() {
  const std::lock_guard lock(shared_->mutex);
  shared_->closing = true;
  shared_->closes.notify_all();
}

void SamplingThread::run(const std::shared_ptr<Shared>& shared, Follower follower,
                         Nanos mean_period) {
  constexpr std::size_t kMostHauls = 1024;
  // At a fixed rate, the samples could fall on the same part of every step.
  std::minstd_rand random(monotonic_now());
  Nanos mean = mean_period;
  const auto period = [&] {
    const Nanos drawn = std::uniform_int_distribution<Nanos>(mean / 2, mean * 3 / 2)(random);
    mean = std::min(2 * mean, mean_period);
    return std::chrono::nanoseconds(drawn);
  };
  std::unique_lock lock(shared->mutex);
  do {
    if (shared->hauls.size() == kMostHauls) continue;
    auto space = std::exchange(shared->new_space, nullptr);
    lock.unlock();
    if (space) follower.on_libraries(std::move(space));
    Haul haul = follower.look();
    // It takes a few looks to tell its rate, and until then a step may be mistaken.
    if (haul.has_new_optimizer) mean = std::min(mean_period, 250 * kMillisecond);
    lock.lock();
    shared->hauls.push_back(std::move(haul));
  } while (!shared->closes.wait_for(lock, period(), [&] { return shared->closing; }));
}

void SamplingThread::on_libraries(std::shared_ptr<const target::AddressSpace> space) {
  const std::lock_guard lock(shared_->mutex);
  shared_->new_space = std::move(space);
}

std::vector<Haul> SamplingThread::take() {
  const std::lock_guard lock(shared_->mutex);
  return std::exchange(shared_->hauls, {});
}

}  // namespace gputrace::steps
