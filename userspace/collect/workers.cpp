#include "collect/workers.h"

#include <sys/eventfd.h>

#include <algorithm>
#include <condition_variable>
#include <csignal>
#include <deque>
#include <list>
#include <mutex>
#include <thread>

#include "base/blocked_signals.h"
#include "base/clock.h"

namespace gputrace::collect {
namespace {

constexpr std::size_t kMostWorkerThreads = 512;
constexpr Nanos kSeemsBlocked = 500 * kMillisecond;
constexpr std::chrono::seconds kWorkerLinger{20};

}  // namespace

struct Workers::Shared {
  UniqueFd wake{::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
  std::mutex mutex;
  std::condition_variable has_work;
  std::deque<Job> queued;
  std::vector<Completion> ended;
  std::list<Nanos> running_since;
  std::size_t threads = 0;
  bool closing = false;
};

Workers::Workers(int concurrency)
    : shared_(std::make_shared<Shared>()), concurrency_(concurrency) {}

Workers::~Workers() {
  const std::lock_guard lock(shared_->mutex);
  shared_->closing = true;
  shared_->has_work.notify_all();
}

void Workers::work(const std::shared_ptr<Shared>& shared) {
  std::unique_lock lock(shared->mutex);
  const auto wanted = [&] { return shared->closing || !shared->queued.empty(); };
  while (shared->has_work.wait_for(lock, kWorkerLinger, wanted) && !shared->closing) {
    Job job = std::move(shared->queued.front());
    shared->queued.pop_front();
    const auto running = shared->running_since.insert(shared->running_since.end(), monotonic_now());
    lock.unlock();
    Completion completion = job();
    job = nullptr;
    lock.lock();
    shared->running_since.erase(running);
    shared->ended.push_back(std::move(completion));
    // The owner is woken once for a batch, unless some job of it is slow.
    if (shared->queued.empty()) ::eventfd_write(shared->wake.get(), 1);
  }
  --shared->threads;
}

void Workers::submit(Job job) {
  ++unfinished_;
  const std::lock_guard lock(shared_->mutex);
  shared_->queued.push_back(std::move(job));
  shared_->has_work.notify_one();
  add_thread_if_needed();
}

void Workers::add_thread_if_needed() {
  const Nanos now = monotonic_now();
  const auto& running = shared_->running_since;
  const std::size_t blocked = std::count_if(
      running.begin(), running.end(), [&](Nanos since) { return now - since > kSeemsBlocked; });
  const std::size_t wanted = std::min(
      {running.size() + shared_->queued.size(), blocked + concurrency_, kMostWorkerThreads});
  if (shared_->threads >= wanted) return;
  // Signals belong to the owner's thread. SIGBUS is how a truncated library shows.
  const BlockedSignals masked(/*except=*/{SIGBUS, SIGSEGV, SIGABRT});
  try {
    for (; shared_->threads < wanted; ++shared_->threads) std::thread(work, shared_).detach();
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): tried again in finish()
  }
}

int Workers::fd() const {
  return shared_->wake.get();
}

void Workers::finish() {
  if (idle()) return;
  std::vector<Completion> ended;
  {
    const std::lock_guard lock(shared_->mutex);
    eventfd_t count = 0;
    ::eventfd_read(fd(), &count);
    ended.swap(shared_->ended);
    add_thread_if_needed();
  }
  unfinished_ -= ended.size();
  for (const Completion& completion : ended) {
    if (completion) completion();
  }
}

bool Workers::idle() const {
  return unfinished_ == 0;
}

}  // namespace gputrace::collect
