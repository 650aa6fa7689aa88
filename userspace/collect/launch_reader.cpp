#include "collect/launch_reader.h"

#include <algorithm>

#include "base/text.h"
#include "collect/kernel_names.h"
#include "collect/launch_origin.h"

namespace gputrace::collect {
namespace {

// CU_STREAM_LEGACY is another name for the null stream.
std::uint64_t plain_stream(std::uint64_t stream) {
  return stream == 1 ? 0 : stream;
}

// One reading of the log.
class LogReading {
 public:
  explicit LogReading(const LaunchReader::Inputs& inputs) : inputs_(inputs), names_(inputs.space) {}

  // Null if it has been evicted.
  const gt_launch_site* site_of(const gt_launch& launch) {
    if (!sites_.contains(launch.site))
      sites_[launch.site] = inputs_.program.launch_site(inputs_.probes.slot(), launch.site);
    const auto& site = sites_[launch.site];
    return site ? &*site : nullptr;
  }

  bool is_of_nccl(const gt_launch_site& site) {
    const Kernel& kernel = kernel_of(site);
    const NativeFrame caller = kernel.caller ? kernel.caller->frame : NativeFrame();
    return caller.module.value_or("").starts_with("libnccl") ||
           caller.function.value_or("").starts_with("ncclLaunch") ||
           contains(std::string_view(kernel.raw.name, sizeof(kernel.raw.name)), "ncclDevKernel");
  }

  Launch describe(const gt_launch& logged) {
    Launch launch{.time_ns = monotonic_to_wall(static_cast<Nanos>(logged.time_ns))};
    const gt_launch_site* site = site_of(logged);
    if (site == nullptr) return launch;
    const Kernel& kernel = kernel_of(*site);
    launch.is_graph = site->work == GT_GRAPH;
    launch.kernel = names_.name_of(site->handle, kernel.raw, kernel.caller);
    if (kernel.caller) launch.caller = kernel.caller->frame;
    if (launch.caller && launch.caller->function)
      launch.caller->function = short_function(*launch.caller->function);
    if (inputs_.python != nullptr) {
      LaunchOrigin origin = read_origin(inputs_.space.memory(), *inputs_.python, site->python);
      launch.place = std::move(origin.place);
      if (!launch.kernel) launch.kernel = std::move(origin.triton_kernel);
    }
    launch.is_new = kernel.raw.first_ns == logged.time_ns;
    return launch;
  }

 private:
  struct Kernel {
    gt_kernel raw{};
    std::optional<KernelNames::Caller> caller;
  };

  const Kernel& kernel_of(const gt_launch_site& site) {
    const auto [kernel, added] = kernels_.try_emplace(site.handle);
    if (added && site.work != GT_GRAPH) {
      kernel->second.raw =
          inputs_.program.kernel(inputs_.probes.slot(), site.handle).value_or(gt_kernel());
      kernel->second.caller = names_.caller_of(kernel->second.raw);
    }
    return kernel->second;
  }

  const LaunchReader::Inputs& inputs_;
  KernelNames names_;
  std::map<std::uint64_t, std::optional<gt_launch_site>> sites_;
  std::map<std::uint64_t, Kernel> kernels_;
};

struct Unfinished {
  gt_launch logged;
  bool is_first_of_kernel = false;
  bool is_beside_nccl = false;
};

std::vector<Unfinished> find_unfinished(const gt_launch_log& log, Nanos since,
                                        const FinishedWork& finished, LogReading& reading) {
  std::vector<Unfinished> found;
  std::set<std::uint64_t> handles;
  bool follows_nccl = false;
  const std::uint64_t kept = std::min<std::uint64_t>(log.launched, GT_LAUNCHES);
  for (std::uint64_t turn = log.launched - kept; turn < log.launched; ++turn) {
    const gt_launch& logged = log.launches[turn % GT_LAUNCHES];
    const auto time = static_cast<Nanos>(logged.time_ns);
    if (time < since) continue;
    const gt_launch_site* site = reading.site_of(logged);
    if (site != nullptr && finished.covers(site->stream, time)) continue;
    if (site != nullptr && reading.is_of_nccl(*site)) {
      if (!found.empty()) found.back().is_beside_nccl = true;
      follows_nccl = true;
    } else {
      found.push_back({logged, site != nullptr && handles.insert(site->handle).second,
                       std::exchange(follows_nccl, false)});
    }
  }
  return found;
}

Launches read_log(const LaunchReader::Inputs& inputs, const gt_launch_log& log,
                  std::optional<Nanos> since) {
  LogReading reading(inputs);
  Launches launches;
  const gt_launch& latest = log.launches[(log.launched - 1) % GT_LAUNCHES];
  const bool has_gone_on = latest.time_ns > log.last_lookup.time_ns + kSecond;
  if (log.looked_up > 0 && !has_gone_on) launches.last_lookup = reading.describe(log.last_lookup);
  if (!since) return launches;
  launches.since_ns = monotonic_to_wall(*since);
  const std::vector<Unfinished> all = find_unfinished(log, *since, inputs.finished, reading);
  launches.unfinished = all.size();
  int room_for_kernels = 48;
  int room_beside_nccl = 32;
  for (std::size_t i = 0; i < all.size(); ++i) {
    const bool is_first = all[i].is_first_of_kernel && room_for_kernels-- > 0;
    const bool is_beside_nccl = all[i].is_beside_nccl && room_beside_nccl-- > 0;
    if (i != 0 && i + 1 != all.size() && !is_first && !is_beside_nccl) continue;
    launches.listed.push_back(reading.describe(all[i].logged));
    launches.listed.back().number = i + 1;
  }
  return launches;
}

}  // namespace

// What a capture recorded never runs as such.
void FinishedWork::on_call(const CallEvent& call) {
  constexpr std::size_t kMostStreams = 256;
  if (call.function == nullptr) return;
  const bool has_waited = call.function->kind == CallKind::sync && call.returned_ns;
  if (has_waited && call.function->name == "cuCtxSynchronize") all_streams_ = call.entered_ns;
  const auto stream = raw_argument(*call.function, call.arguments, 's');
  if (!stream || (!has_waited && call.function->kind != CallKind::capture_end)) return;
  if (streams_.size() == kMostStreams) streams_.clear();
  streams_[plain_stream(*stream)] = call.entered_ns;
}

bool FinishedWork::covers(std::uint64_t stream, Nanos launched) const {
  const auto own = streams_.find(plain_stream(stream));
  return launched < all_streams_ || (own != streams_.end() && launched < own->second);
}

std::optional<Launches> LaunchReader::read(const Inputs& inputs, Nanos quiet) {
  const gt_launch_log& shared = inputs.program.process(inputs.probes.slot()).log;
  const gt_launch& latest = shared.launches[(shared.launched - 1) % GT_LAUNCHES];
  if (monotonic_now() - static_cast<Nanos>(latest.time_ns) < quiet) return std::nullopt;
  const auto since = inputs.probes.gates().launches_seen_since();
  const std::uint64_t entries = shared.launched + shared.looked_up;
  if (entries == 0) return std::nullopt;
  if (!last_ || last_->entries != entries || last_->since != since ||
      last_->finished != inputs.finished) {
    const auto log = std::make_unique<const gt_launch_log>(shared);
    last_ = {entries, since, inputs.finished, read_log(inputs, *log, since)};
  }
  return last_->launches;
}

}  // namespace gputrace::collect
