#include <algorithm>
#include <limits>
#include <numeric>
#include <random>

#include "report/json/reader.h"
#include "report/json/writer.h"
#include "unit/diagnose/verdict.h"
#include "unit/property.h"

namespace gputrace::testing {
namespace {

int between(int least, int most) {
  return *rc::gen::resize(100, rc::gen::inRange(least, most + 1));
}

// Every rank runs the same program: collectives on the world, and on its row of a grid.
struct RandomJob {
  RandomJob() {
    for (int first = 0; first < ranks; first += row) {
      std::vector<int> members(row);
      std::iota(members.begin(), members.end(), first);
      job.add_communicator(row_of(first), members);
    }
    const std::array<std::string, 3> operations{"AllReduce", "AllGather", "ReduceScatter"};
    for (int i = between(1, 6); i > 0; --i) {
      program.emplace_back(operations.at(between(0, 2)), between(0, 1) == 1);
    }
    program.emplace_back("AllReduce", false);
    for (Snapshot& host : job.hosts) *host.time_ns += between(-300, 300) * kSecond;
  }

  std::string row_of(int rank) const { return "row" + std::to_string(rank / row); }
  int steps() const { return static_cast<int>(program.size()); }

  void run(int rank, int count) {
    for (int i = 0; i < count; ++i) {
      job.launch(rank, program[i].first, program[i].second ? row_of(rank) : "world");
    }
  }

  // The culprit stops before a step. Each other rank waits in the first step that cannot end, or
  // has queued further ones behind it.
  void hang_on(int culprit) {
    const int missed = between(0, steps() - 1);
    int next_of_all = missed;
    while (program[next_of_all].second) ++next_of_all;
    for (int rank = 0; rank < ranks; ++rank) {
      const int blocked_at = rank / row == culprit / row ? missed : next_of_all;
      run(rank, rank == culprit ? missed : between(blocked_at + 1, steps()));
      job.wait(rank, between(0, 1) == 1 ? "cuStreamSynchronize" : "cuMemcpyDtoHAsync_v2");
    }
  }

  int row = between(2, 4);
  int ranks = row * between(2, 4);
  JobBuilder job{ranks, between(1, 8)};
  std::vector<std::pair<std::string, bool>> program;  // the operation, and whether on the row
};

// Returns the kind of finding that it should give.
std::string plant_fault(RandomJob& random, int culprit) {
  JobBuilder& job = random.job;
  random.hang_on(culprit);
  job.sleep(culprit);
  switch (between(0, 5)) {
    case 0:
      job.compute(culprit);
      return "rank_slow";
    case 1:
      job.end(culprit, {.time_ns = job.host_of(culprit).time_ns, .signal = "SIGKILL"});
      return "rank_dead";
    case 2:
      job.process(culprit).state = ProcessState::stopped;
      return "rank_stopped";
    case 3:
      job.wait(culprit, "ncclCommDestroy");
      return "rank_in_teardown";
    case 4:
      job.wait_for_loader(culprit);
      job.add_worker(culprit);
      return "rank_absent";
    default:
      return "rank_absent";
  }
}

TEST(Property, AHealthyJobGivesNoError) {
  check_property([] {
    RandomJob random;
    const bool ending = between(0, 1) == 1;
    for (int rank = 0; rank < random.ranks; ++rank) {
      random.run(rank, ending ? random.steps() : between(0, random.steps()));
      const int manner = between(0, 2);
      if (manner == 0) random.job.thread(rank).call = Call{"cuStreamSynchronize", kSecond};
      if (ending && manner == 1) random.job.compute(rank);
      if (ending && manner == 2) random.job.end(rank, {.time_ns = kNow, .status = 0});
    }
    random.job.hosts.resize(between(1, random.job.hosts.size()));
    RC_ASSERT_FALSE(has_error(random.job.diagnose()));
  });
}

TEST(Property, OnePlantedFaultIsNamedAndNobodyElse) {
  check_property([] {
    RandomJob random;
    const int culprit = between(0, random.ranks - 1);
    const std::string kind = plant_fault(random, culprit);
    if (between(0, 1) == 1) random.job.attach_late();
    const Document document = random.job.diagnose();
    RC_ASSERT(document.findings.at(0).kind.name() == kind);
    RC_ASSERT(blamed(document) == std::set{culprit});
  });
}

TEST(Property, NoChoiceOfHostsBlamesAnInnocentRank) {
  check_property([] {
    RandomJob random;
    const int culprit = between(0, random.ranks - 1);
    plant_fault(random, culprit);
    std::erase_if(random.job.hosts, [](const Snapshot&) { return between(0, 1) == 1; });
    std::set<int> named = blamed(random.job.diagnose());
    named.erase(culprit);
    RC_ASSERT(named.empty());
  });
}

TEST(Property, TheOrderOfHostsAndTheirDuplicatesDoNotMatter) {
  check_property([] {
    RandomJob random;
    plant_fault(random, between(0, random.ranks - 1));
    const auto text = [&] {
      std::string all;
      for (const Finding& finding : random.job.diagnose().findings) {
        all += ::testing::PrintToString(std::tuple(finding, finding.evidence, finding.advice));
      }
      return all;
    };
    const std::string before = text();
    std::vector<Snapshot>& hosts = random.job.hosts;
    hosts.push_back(hosts[between(0, hosts.size() - 1)]);
    std::shuffle(hosts.begin(), hosts.end(), std::mt19937(between(0, 1000)));
    RC_ASSERT(text() == before);
  });
}

TEST(Property, ASavedReportDiagnosesTheSame) {
  check_property([] {
    RandomJob random;
    plant_fault(random, between(0, random.ranks - 1));
    if (between(0, 1) == 1) random.job.attach_late();
    const Document first = random.job.diagnose();
    RC_ASSERT_FALSE(first.findings.empty());
    auto saved = report::from_json(report::to_json(first, between(0, 1) == 1));
    RC_ASSERT(saved.has_value());
    random.job.hosts = std::move(saved->hosts);
    RC_ASSERT(report::to_json(random.job.diagnose(), false) == report::to_json(first, false));
  });
}

// Sets some of the optional fields to null, and some of the numbers to extremes.
template <typename T>
void damage(T& value, std::mt19937& dice) {
  if constexpr (requires { value.has_value(); }) {
    if (dice() % 16 == 0) value.reset();
    if (value) damage(*value, dice);
  } else if constexpr (std::is_integral_v<T>) {
    const std::array<T, 3> extremes{std::numeric_limits<T>::min(), std::numeric_limits<T>::max(),
                                    0};
    if (dice() % 16 == 0) value = extremes.at(dice() % extremes.size());
  } else if constexpr (requires { value.emplace_back(); }) {
    if (dice() % 24 == 0) value.clear();
    for (auto& item : value) damage(item, dice);
  } else if constexpr (requires { T::fields(value, [](auto&&...) {}); }) {
    T::fields(value, [&](auto /*key*/, auto& member) { damage(member, dice); });
  }
}

TEST(Property, DamagedReportsStillGetABoundedVerdict) {
  check_property([] {
    RandomJob random;
    plant_fault(random, between(0, random.ranks - 1));
    std::mt19937 dice(between(0, 1'000'000));
    damage(random.job.hosts, dice);
    for (const Finding& finding : random.job.diagnose().findings) {
      RC_ASSERT(!finding.summary.empty() && finding.summary.size() < 1000U);
    }
  });
}

}  // namespace
}  // namespace gputrace::testing
