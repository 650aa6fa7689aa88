#include "collect/survey.h"

#include "collect/senses.h"
#include "probes/calibration.h"
#include "stacks/cpu_sample.h"

namespace gputrace::collect {
namespace {

template <typename T>
Coverage outcome(const char* feature, const Result<T>& tried) {
  return {feature, tried.has_value(), tried ? std::nullopt : std::optional(tried.error().message)};
}

}  // namespace

std::vector<Coverage> survey() {
  const Senses senses = Senses::load({}, nullptr, {});
  const Result<> probed =
      senses.calls ? probes::calibrate(*senses.calls) : Failure(*senses.calls_problem);
  std::vector<Coverage> all = senses.coverage();
  all.insert(all.begin(), outcome("uprobes", probed));
  all.push_back(outcome("cpu_samples", stacks::sample_running_threads(std::array{::gettid()}, 0)));
  return all;
}

}  // namespace gputrace::collect
