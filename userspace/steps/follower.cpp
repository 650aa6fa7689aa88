#include "steps/follower.h"

#include <algorithm>
#include <limits>

#include "base/order.h"
#include "base/text.h"
#include "target/paged_memory.h"
#include "torch/origins.h"

namespace gputrace::steps {
namespace {

constexpr std::size_t kPagesPerSurvey = 4096;

bool has_frame_in(const stacks::PythonThread& thread, auto... parts) {
  return std::ranges::any_of(thread.frames, [&](const PythonFrame& frame) {
    return (contains(frame.file, parts) || ...);
  });
}

// The main thread, unless that only waits for one which trains, as under Ray. Oldest first.
const stacks::PythonThread& stepping_thread(const std::vector<stacks::PythonThread>& threads,
                                            std::uint64_t chosen) {
  const std::string& waits_in = threads.front().frames.front().file;
  const bool only_waits = (waits_in.ends_with("/threading.py") || contains(waits_in, "/ray/")) &&
                          !has_frame_in(threads.front(), "/torch/", "/queue.py");
  if (!only_waits) return threads.front();
  for (const stacks::PythonThread& thread : threads) {
    const bool trains = has_frame_in(thread, "/torch/nn/", "/torch/autograd/", "/torch/optim/",
                                     "/torch/utils/data/dataloader.py");
    if (&thread != threads.data() && (thread.state == chosen || trains)) return thread;
  }
  return threads.front();
}

}  // namespace

void Follower::on_libraries(std::shared_ptr<const target::AddressSpace> space) {
  space_ = std::move(space);
  has_new_libraries_ = true;
  survey_period_ = 0;
  next_survey_ = std::min(next_survey_, monotonic_now() + 250 * kMillisecond);
}

void Follower::choose_thread(const host::Memory& memory, const stacks::PythonThread& thread) {
  if (!python_) return;
  const bool is_main = !thread.frames.back().file.ends_with("/threading.py");
  const auto tid = is_main ? pid_ : torch::ThreadIds(*space_)(memory, thread.pthread_id);
  if (tid) sampler_.emplace(python_->layout(), thread.state, pid_, *tid);
}

bool Follower::may_have_optimizer() const {
  return python_ && globals_ && globals_->groups != 0;
}

// Finds what the looks read. The recorder and the optimizer's state are made when first needed.
void Follower::survey(Haul& haul) {
  if (std::exchange(has_new_libraries_, false)) {
    if (!python_) python_ = stacks::PythonReader::open(*space_).value_or(std::nullopt);
    if (auto globals = torch::find_globals(*space_)) globals_ = std::move(*globals);
  }
  const target::PagedMemory memory(space_->memory(), space_->mappings(), kPagesPerSurvey);
  if (globals_) {
    for (const torch::Address at : find_recorders({memory, torch::StringAbi::cxx11}, *globals_))
      recorders_.try_emplace(at, at, !thrifty_);
  }
  if (!python_) return;
  const std::vector<stacks::PythonThread> threads = python_->read(memory);
  if (threads.empty()) return;
  const stacks::PythonThread& thread = stepping_thread(threads, sampler_ ? sampler_->state() : 0);
  if (!sampler_ || sampler_->state() != thread.state) choose_thread(memory, thread);
  if (sampler_) sampler_->forget_names();
  if (counter_ || !may_have_optimizer()) return;
  const stacks::python::MeteredMemory metered(memory, std::size_t{64} << 20);
  stacks::python::Values values(metered, python_->layout());
  counter_ = UpdateCounter::find(values, thread);
  count_.reset();
  haul.has_new_optimizer = counter_.has_value();
  sought_in_vain_at_ = counter_ ? 0 : wall_now();
}

void Follower::count_updates(const host::Memory& memory, Haul& haul) {
  if (!counter_) return;
  const Nanos now = wall_now();
  const auto count = counter_->read(memory);
  if (!count || count < count_) {
    counter_.reset();
    next_survey_ = std::min(next_survey_, monotonic_now() + 5 * kSecond);
    return;
  }
  if (count_ && count != count_) haul.updates.push_back({counted_at_, now, *count});
  count_ = count;
  counted_at_ = now;
}

Haul Follower::look() {
  Haul haul;
  if (const Nanos now = monotonic_now(); now >= next_survey_) {
    survey(haul);
    const Nanos longest = may_have_optimizer() && !counter_ ? 30 * kSecond : 4 * kMinute;
    survey_period_ = thrifty_ ? std::clamp(4 * survey_period_, 5 * kSecond, longest)
                              : std::clamp(2 * survey_period_, 100 * kMillisecond, 2 * kSecond);
    next_survey_ = now + survey_period_;
  }
  const target::HostMemory memory(space_->memory(), space_->mappings());
  // The counter first: every call that came before an update is then in the same haul.
  count_updates(memory, haul);
  haul.no_optimizer_until =
      may_have_optimizer() ? sought_in_vain_at_ : std::numeric_limits<Nanos>::max();
  for (auto& [address, recorder] : recorders_) recorder.read(memory, haul.recorded);
  if (recorders_.size() > 1) order_by(haul.recorded, [](const Beat& beat) { return beat.time; });
  if (auto sample = sampler_ ? sampler_->take(memory) : std::nullopt) {
    sample->has_open_collective =
        sample->asleep && std::ranges::any_of(recorders_, [&](const auto& one) {
          return one.second.is_open(memory);
        });
    haul.samples.push_back(std::move(*sample));
  }
  if (sampler_) haul.tid = sampler_->tid();
  return haul;
}

}  // namespace gputrace::steps
