#include "fleet/agent/incident_store.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>

#include "base/file.h"
#include "sample_hosts.h"

namespace gputrace::fleet {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class IncidentStoreTest : public testing::Test {
 protected:
  void SetUp() override { ASSERT_NE(::mkdtemp(folder_.data()), nullptr); }
  void TearDown() override { std::filesystem::remove_all(folder_); }

  static void save(IncidentStore& store, IncidentKind kind, const std::string& job, int second) {
    ASSERT_TRUE(
        store.save({kind, job, kNoon + second * kSecond}, fmt::format("{{{:>7}}}\n", second)));
  }
  std::vector<std::string> names() const { return *list_folder(folder_); }

  std::string folder_ = testing::TempDir() + "incidents-XXXXXX";
};

TEST_F(IncidentStoreTest, AWorseKindReplacesTheFileAndAJobNameIsNoPath) {
  auto store = IncidentStore::open(folder_, 1000);
  save(*store, IncidentKind::pause, "../a", 1);
  save(*store, IncidentKind::stall, "../a", 1);
  EXPECT_THAT(names(), ElementsAre("20260305T120001.000Z-stall-..%2Fa.json"));
  save(*store, IncidentKind::stall, std::string(160, '/'), 2);
}

TEST_F(IncidentStoreTest, StaysWithinItsSizeAndSparesTheStallAndOtherFiles) {
  ASSERT_TRUE(write_file_atomically(folder_ + "/mine.json", std::string(500, ' ')));
  auto store = IncidentStore::open(folder_, 40);
  save(*store, IncidentKind::stall, "a", 0);
  for (int second = 1; second <= 9; ++second) save(*store, IncidentKind::crash, "b", second);
  EXPECT_THAT(names(), ElementsAre(HasSubstr("00.000Z-stall"), HasSubstr("07.000Z"),
                                   HasSubstr("08.000Z"), HasSubstr("09.000Z"), "mine.json"));
}

TEST_F(IncidentStoreTest, KeepsFewPausesOfAJob) {
  auto store = IncidentStore::open(folder_, 1000);
  for (int second = 0; second < 9; ++second) save(*store, IncidentKind::pause, "a", second);
  EXPECT_EQ(names().size(), IncidentStore::kPausesKept);
}

TEST_F(IncidentStoreTest, ServesByJobAndAgeAfterARestart) {
  {
    auto store = IncidentStore::open(folder_, 1000);
    save(*store, IncidentKind::stall, "a", 1);
    save(*store, IncidentKind::stall, "b", 2);
    EXPECT_THAT(IncidentStore::open(folder_, 1000).error().message, HasSubstr("another agent"));
  }
  const auto store = IncidentStore::open(folder_, 1000);
  EXPECT_EQ(store->read_recent(0, "a"), "{      1}\n");
  EXPECT_EQ(store->read_recent(0, "another name"), "{      2}\n{      1}\n");
  EXPECT_EQ(store->read_recent(wall_now() + kHour, ""), "");
}

}  // namespace
}  // namespace gputrace::fleet
