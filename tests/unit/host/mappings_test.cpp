#include "host/mappings.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/stat.h>

#include <filesystem>

#include "base/file.h"
#include "host/procfs.h"

namespace gputrace::host {

TEST(Mappings, KeepSpacesInPathsAndDropTheDeletedMark) {
  const auto mappings = parse_mappings(
      "7f00-8f00 r-xp 00002000 fe:00 42     /opt/my job/libnccl.so.2 (deleted)\n"
      "nonsense\n"
      "9f00-af00 rw-s 00000000 00:00 0 \n");
  ASSERT_EQ(mappings.size(), 2);
  EXPECT_EQ(mappings[0], (Mapping{0x7f00, 0x8f00, 0x2000, 42, true, false, true, false,
                                  "/opt/my job/libnccl.so.2"}));
  EXPECT_EQ(mappings[1], (Mapping{0x9f00, 0xaf00, 0, 0, true, true, false, true, ""}));
}

TEST(Mappings, PathsResolveInsideTheRootAndOnlyToRegularFiles) {
  std::string folder = testing::TempDir() + "root-XXXXXX";
  ASSERT_NE(mkdtemp(folder.data()), nullptr);
  std::filesystem::create_directory(folder + "/etc");
  ASSERT_TRUE(write_file_atomically(folder + "/etc/passwd", "inside"));
  std::filesystem::create_symlink("/etc/passwd", folder + "/link");
  mkfifo((folder + "/fifo").c_str(), 0600);
  const UniqueFd root(open(folder.c_str(), O_PATH));
  for (const char* path : {"/link", "../../../etc/passwd"}) {
    EXPECT_EQ(*read_all(open_in_root(root.get(), path)->get(), 100), "inside") << path;
  }
  EXPECT_EQ(open_in_root(root.get(), "/fifo").error().message, "/fifo is not a regular file");
  std::filesystem::remove_all(folder);
}

TEST(Stat, TheNameMayHoldBrackets) {
  const auto stat = parse_stat("7 (a) Z (b) S 3 0 0 0 0 64 0 0 0 0 0 0 0 0 0 0 0 0 200 4096");
  EXPECT_EQ(stat->name, "a) Z (b");
  EXPECT_EQ(stat->state, 'S');
  EXPECT_EQ(stat->parent_pid, 3);
  EXPECT_TRUE(stat->forked_only);
  EXPECT_EQ(stat->started, 2 * kSecond);
}

}  // namespace gputrace::host
