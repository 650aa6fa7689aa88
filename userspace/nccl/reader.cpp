#include "nccl/reader.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/units.h"
#include "nccl/communicator_fields.h"
#include "nccl/communicator_reader.h"
#include "nccl/library.h"
#include "nccl/scan.h"
#include "target/pinned_segments.h"

namespace gputrace::nccl {
namespace {

constexpr std::size_t kMostKnown = 1024;
constexpr std::int64_t kMostListed = 8192;
constexpr std::size_t kPagesPerReading = 32768;
constexpr Nanos kLongestScanDelay = 10 * kMinute;

struct Target : LoadedCopy {
  const LibraryFacts& facts;

  bool is_unused() const { return global(build.network_started).get({0, 4}) == 0; }
  bool alive() const { return build.code == 0 || global(build.code).get({0, 1}).has_value(); }
};

// From 2.24 NCCL lists its communicators for RAS, unless that is turned off.
Scan listed_communicators(const Target& target) {
  const std::int64_t capacity = target.global(target.build.list_capacity).get({0, 4}).value_or(0);
  const Object list = target.global(target.build.list).follow({0, 8});
  Scan listed{.complete = capacity <= kMostListed};
  for (std::int64_t slot = 0; slot < std::min(capacity, kMostListed); ++slot) {
    const auto address = list.element({0, 8}, slot).get({0, 8});
    if (!address) listed.complete = false;
    if (address.value_or(0) != 0) listed.found.push_back(*address);
  }
  return listed;
}

// The copies that may be in use. A hint or a search can bring one the communicator of another, so
// those that can best tell their own come first.
std::vector<Target> targets_of(std::span<const target::Module> copies, const PagedMemory& memory,
                               const host::Memory& segments) {
  const auto target_of = [&](const target::Module& copy) {
    return Target{{memory, segments, copy.elf->derived<Build>(), copy.bias},
                  library_facts(*copy.elf)};
  };
  if (copies.size() == 1) return {target_of(copies.front())};
  std::multimap<std::pair<bool, bool>, Target> ranked;
  for (const target::Module& copy : copies) {
    const Target target = target_of(copy);
    if (target.is_unused()) continue;
    ranked.emplace(
        std::pair(listed_communicators(target).found.empty(), !target.build.layout.end_magic),
        target);
  }
  std::vector<Target> targets;
  targets.reserve(ranked.size());
  for (const auto& entry : ranked) targets.push_back(entry.second);
  return targets;
}

// With NCCL_COMM_ID set, a process's communicators can all have one hash.
void drop_shared_ids(std::vector<CommunicatorReading>& communicators) {
  std::map<std::pair<std::optional<std::string>, std::optional<int>>, int> uses;
  for (const auto& each : communicators) ++uses[{each.found.id, each.found.rank}];
  for (auto& each : communicators) {
    if (uses[{each.found.id, each.found.rank}] > 1) each.found.id.reset();
  }
}

}  // namespace

struct Reader::Copy {
  std::map<std::uint64_t, CommunicatorReader> known;
  std::optional<Nanos> next_scan;
  Nanos scan_delay = kSecond / 2;
  std::optional<std::string> scan_problem;

  // A search costs up to seconds, so each waits longer than the one before.
  std::vector<std::uint64_t> scan_if_due(const target::AddressSpace& space, const Target& target,
                                         bool thorough) {
    const Nanos began = monotonic_now();
    if (!is_recognisable(target.build.layout) || (next_scan && (!thorough || began < *next_scan)) ||
        target.is_unused()) {
      return {};
    }
    const auto scan = scan_memory(space.tid(), space.mappings(), target.build.layout);
    const Nanos ended = monotonic_now();
    scan_delay = std::min(std::max(2 * scan_delay, 50 * (ended - began)), kLongestScanDelay);
    next_scan = ended + scan_delay;
    scan_problem.reset();
    if (!scan) {
      scan_problem = scan.error().message;
      return {};
    }
    if (!scan->complete) {
      scan_problem = fmt::format("the search for communicators stopped after {} of memory",
                                 format_bytes(scan->bytes));
    } else if (scan->skipped_bytes > 0) {
      scan_problem = fmt::format(
          "the search for communicators left out {} of memory that is swapped out or unreadable",
          format_bytes(scan->skipped_bytes));
    }
    return scan->found;
  }

  // Without repeats, and those that we know first.
  std::vector<std::uint64_t> candidates(const target::AddressSpace& space, const Target& target,
                                        std::span<const std::uint64_t> hints, bool thorough) {
    std::vector<std::uint64_t> addresses;
    std::set<std::uint64_t> seen{0};
    const auto add = [&](std::uint64_t address) {
      if (seen.insert(address).second) addresses.push_back(address);
    };
    for (const auto& entry : known) add(entry.first);
    const Scan listed = listed_communicators(target);
    if (listed.found.empty()) {
      std::ranges::for_each(scan_if_due(space, target, thorough), add);
    } else if (listed.complete) {
      scan_problem.reset();
    } else {
      scan_problem = "NCCL's list of its communicators could not be read to the end";
    }
    std::ranges::for_each(listed.found, add);
    for (const std::uint64_t hint : hints) {
      if ((hint & kIndirectHint) == 0) {
        add(hint);
      } else if (is_recognisable(target.build.layout)) {
        add(Object(target.memory, hint & ~kIndirectHint).word({0, 8}));
      }
    }
    return addresses;
  }

  // Adds those of `addresses` that are its communicators, unless another copy has them.
  void read(const Target& target, const std::vector<std::uint64_t>& addresses, Reading& reading) {
    const std::size_t others = reading.communicators.size();
    if (scan_problem) reading.problem = scan_problem;
    for (const std::uint64_t address : addresses) {
      const auto taken = std::span(reading.communicators).first(others);
      if (std::ranges::count(taken, address, &CommunicatorReading::address) > 0) continue;
      const Object communicator(target.memory, address);
      const bool is_known = known.contains(address);
      if (!is_communicator(communicator, target.build.layout)) {
        if (!is_known || target.memory.exhausted()) continue;
        reading.freed.push_back(address);
        known.erase(address);
      } else if (is_known || known.size() < kMostKnown) {
        auto one = known[address].read(communicator, target, reading.thorough);
        if (!target.memory.exhausted()) reading.communicators.push_back(std::move(one));
      } else {
        reading.problem = fmt::format("only {} of its communicators were read", kMostKnown);
      }
    }
  }
};

Reader::Reader() = default;
Reader::Reader(Reader&&) noexcept = default;
Reader& Reader::operator=(Reader&&) noexcept = default;
Reader::~Reader() = default;

Reading Reader::read(const target::AddressSpace& space, std::span<const target::Module> copies,
                     std::span<const std::uint64_t> hints, bool thorough) {
  std::erase_if(copies_, [&](const auto& entry) {
    return std::ranges::count(copies, entry.first, &target::Module::bias) == 0;
  });
  const PagedMemory memory(space.memory(), space.mappings(), kPagesPerReading);
  const target::PinnedSegments segments(memory, space.mappings(), space.tid());
  const std::vector<Target> targets = targets_of(copies, memory, segments);
  std::vector<std::vector<std::uint64_t>> candidates(targets.size());
  for (std::size_t i = 0; i < targets.size(); ++i) {
    auto& copy = copies_[targets[i].bias];
    if (!copy) copy = std::make_unique<Copy>();
    if (targets[i].build.layout.rank) {
      candidates[i] = copy->candidates(space, targets[i], hints, thorough);
    }
  }

  memory.forget();
  Reading reading{.began_ns = monotonic_now(), .thorough = thorough};
  for (std::size_t i = 0; i < targets.size(); ++i) {
    copies_[targets[i].bias]->read(targets[i], candidates[i], reading);
    if (!reading.layout_problem) reading.layout_problem = targets[i].facts.layout_problem;
  }
  drop_shared_ids(reading.communicators);
  if (!targets.empty()) {
    const int version = targets.front().build.version;
    reading.counts_empty = version != 0 && version < release(20);
  }
  if (memory.exhausted()) {
    reading.problem = "its communicators are too large to read in full";
  } else if (!targets.empty() && !targets.front().alive()) {
    // A process that has gone reads like one that freed everything.
    reading.communicators.clear();
    reading.freed.clear();
  }
  reading.ended_ns = monotonic_now();
  return reading;
}

}  // namespace gputrace::nccl
