#include "host/identity.h"

#include <fcntl.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <pwd.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "base/unique_fd.h"

namespace gputrace::host {
namespace {

std::string as_environ(std::string words) {
  std::replace(words.begin(), words.end(), ' ', '\0');
  return words;
}

Identity identity_of(const std::string& words, std::string_view cgroup = "") {
  return parse_identity(as_environ(words), cgroup, "node-3");
}

TEST(Identity, InnermostLauncherGivesTheRank) {
  const std::string slurm = "SLURM_JOB_ID=77 SLURM_PROCID=1 SLURM_NTASKS=2 ";
  EXPECT_EQ(identity_of(slurm).rank, 1);
  EXPECT_EQ(identity_of(slurm + "OMPI_COMM_WORLD_RANK=5").rank, 5);
  EXPECT_EQ(identity_of(slurm + "PMI_RANK=6 PMI_SIZE=8").world_size, 8);
  const Identity torchrun = identity_of(slurm + "OMPI_COMM_WORLD_RANK=5 RANK=11 WORLD_SIZE=16");
  EXPECT_EQ(torchrun.rank, 11);
  EXPECT_EQ(torchrun.world_size, 16);
  EXPECT_EQ(identity_of(slurm + "RANK=0").world_size, std::nullopt);
}

TEST(Identity, TakesNoRankFromNonsenseOrABatchScript) {
  EXPECT_EQ(identity_of("RANK=-1").rank, std::nullopt);
  EXPECT_EQ(identity_of("RANK=99999999999").rank, std::nullopt);
  EXPECT_EQ(identity_of("RANK=4 WORLD_SIZE=4").world_size, std::nullopt);
  EXPECT_EQ(identity_of("SLURM_PROCID=0 SLURM_NTASKS=1").rank, std::nullopt);
}

TEST(Identity, TellsUnnamedTorchrunJobsApart) {
  const std::string unnamed = "TORCHELASTIC_RUN_ID=none MASTER_PORT=29500 ";
  EXPECT_EQ(identity_of(unnamed + "MASTER_ADDR=node-0").job, "node-0:29500");
  EXPECT_EQ(identity_of(unnamed + "MASTER_ADDR=127.0.0.1").job, "node-3:29500");
  EXPECT_EQ(identity_of(unnamed + "MASTER_ADDR=localhost HOSTNAME=c0ffee").job, "c0ffee:29500");
  EXPECT_FALSE(is_job(identity_of(unnamed), "none"));
  EXPECT_EQ(identity_of("PATH=/bin").job, std::nullopt);
}

TEST(Identity, AnswersToEveryIdThatItHas) {
  const Identity identity = identity_of(
      "TORCHELASTIC_RUN_ID=llama SLURM_JOB_ID=77 SLURM_STEP_ID=2 SLURM_ARRAY_JOB_ID=70 "
      "SLURM_ARRAY_TASK_ID=7 PMIX_NAMESPACE=prterun-1@1 MASTER_ADDR=a MASTER_PORT=1");
  EXPECT_EQ(identity.job, "llama");
  for (const char* id : {"llama", "77", "77.2", "70_7", "prterun-1@1", "a:1"}) {
    EXPECT_TRUE(is_job(identity, id)) << id;
  }
  EXPECT_FALSE(is_job(identity, "7"));
  EXPECT_FALSE(is_job(identity, ""));
}

TEST(Identity, FindsTheSlurmJobInTheCgroup) {
  EXPECT_EQ(identity_of("", "4:memory:/slurm/uid_1000/job_123/step_0\n").job, "123");
  EXPECT_EQ(identity_of("", "0::/system.slice/slurmstepd.scope/job_45/step_0/user\n").job, "45");
  EXPECT_EQ(identity_of("", "0::/other/job_45\n").job, std::nullopt);
}

TEST(Identity, RecordsOnlyListedVariablesOfSaneSize) {
  const Identity identity = identity_of(
      "HF_TOKEN=x NCCL_API_KEY=x SLURM_JWT=x RANKS=1 NCCL_P2P_DISABLE=1 "
      "NCCL_P2P_DISABLE=0 junk NCCL_ALGO=" +
      std::string(5000, 'a'));
  EXPECT_THAT(identity.environment, testing::ElementsAre(testing::Pair("NCCL_P2P_DISABLE", "1")));
}

TEST(Identity, NamesTheUser) {
  const char* passwd = "root:x:0:0::/root:/bin/sh\nbroken\nml::1000:100::/:/bin/sh\n";
  EXPECT_EQ(find_user(passwd, "1000"), "ml");
  EXPECT_EQ(find_user(passwd, "100"), std::nullopt);
  const struct passwd* self = ::getpwuid(::getuid());
  EXPECT_EQ(read_identity(::getpid()).user, self ? self->pw_name : std::to_string(::getuid()));
}

class PodIdentity : public testing::Test {
 protected:
  void SetUp() override { std::filesystem::create_directories(folder_ / "root/etc"); }
  void TearDown() override { std::filesystem::remove_all(folder_); }

  void write(const std::string& path, std::string_view text) const {
    std::filesystem::create_directories((folder_ / path).parent_path());
    std::ofstream(folder_ / path) << text;
  }
  std::optional<std::string> pod(const std::string& words, std::string_view cgroup = "") const {
    const UniqueFd root(::open((folder_ / "root").c_str(), O_PATH));
    return find_pod(as_environ(words), cgroup, root.get(), folder_ / "pods");
  }

  const std::filesystem::path folder_ =
      testing::TempDir() + "gputrace-pod-" + std::to_string(::getpid());
};

TEST_F(PodIdentity, PrefersTheKubeletsRecord) {
  write("pods/kube-system_dns_99-88/0.log", "");
  write("pods/ml_train-0_12-ab/0.log", "");
  EXPECT_EQ(pod("HOSTNAME=node-3", "0::/kubepods.slice/kubepods-pod12_ab.slice/cri-1.scope"),
            "ml/train-0");
}

TEST_F(PodIdentity, FollowsLinksInsideThePodsOwnRoot) {
  write("root/run/secrets/kubernetes.io/serviceaccount/namespace", "ml");
  std::filesystem::create_directory(folder_ / "root/var");
  std::filesystem::create_symlink("/run", folder_ / "root/var/run");
  EXPECT_EQ(pod("KUBERNETES_SERVICE_HOST=x HOSTNAME=train-0"), "ml/train-0");
  EXPECT_EQ(pod("HOSTNAME=train-0"), std::nullopt);
}

TEST_F(PodIdentity, NeedsNoServiceAccount) {
  write("root/etc/resolv.conf", "nameserver 10.0.0.10\nsearch ml.svc.cluster.local local\n");
  write("root/etc/hostname", "train-1\n");
  EXPECT_EQ(pod("", "0::/kubepods/pod1"), "ml/train-1");
}

TEST_F(PodIdentity, ReadsNothingOutsideTheRootAndNoFifo) {
  write("outside", "private\n");
  std::filesystem::create_symlink("../../outside", folder_ / "root/etc/hostname");
  ASSERT_EQ(::mkfifo((folder_ / "root/etc/resolv.conf").c_str(), 0600), 0);
  EXPECT_EQ(pod("POD_NAMESPACE=ml"), std::nullopt);
  EXPECT_EQ(pod("KUBERNETES_SERVICE_HOST=x HOSTNAME=train-0"), std::nullopt);
}

}  // namespace
}  // namespace gputrace::host
