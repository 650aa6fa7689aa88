#include "target/private_mount.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>

#include "base/blocked_signals.h"
#include "base/file.h"
#include "base/text.h"
#include "host/procfs.h"

namespace gputrace::target {
namespace {

constexpr std::size_t kLargestMountTable = 16 << 20;

// To ask the file system its type would be refused too.
bool is_on_fuse(int tid, int handle) {
  const std::string info = read_file(fmt::format("/proc/self/fdinfo/{}", handle)).value_or("");
  const std::string start = fmt::format("{} ", host::find_field(info, "mnt_id").value_or("none"));
  const std::string mounts =
      read_file(host::proc_path(tid, "mountinfo"), kLargestMountTable).value_or("");
  return std::ranges::any_of(split(mounts, '\n'), [&](std::string_view line) {
    return line.starts_with(start) && contains(line, " - fuse");
  });
}

// The first of "1000\t1000\t1000\t1000".
std::optional<unsigned> real_id(std::string_view status, std::string_view key) {
  const std::string_view ids = host::find_field(status, key).value_or("");
  return parse_number<unsigned>(ids.substr(0, ids.find('\t')));
}

struct MapRequest {
  int handle;
  unsigned user;
  unsigned group;
  struct stat status{};
  void* image = MAP_FAILED;
  int error = EINTR;  // if the helper is killed
};

// Runs in a process that shares only our memory. The C library's setresuid would change all of our
// threads. The permitted capabilities stay, unused, so that the user may not ptrace the helper.
int map_as_user(void* argument) {
  auto& request = *static_cast<MapRequest*>(argument);
  // If it blocks, it must not keep our probes attached.
  ::dup2(request.handle, 0);
  ::closefrom(1);
  const bool is_regular =
      ::prctl(PR_SET_KEEPCAPS, 1) == 0 && ::syscall(SYS_setgroups, 0, nullptr) == 0 &&
      ::syscall(SYS_setresgid, request.group, request.group, request.group) == 0 &&
      ::syscall(SYS_setresuid, request.user, request.user, request.user) == 0 &&
      ::fstat(0, &request.status) == 0 && S_ISREG(request.status.st_mode);
  const long file =
      is_regular ? ::syscall(SYS_openat, AT_FDCWD, "/proc/self/fd/0", O_RDONLY | O_NONBLOCK) : -1;
  if (file >= 0) {
    request.image =
        ::mmap(nullptr, request.status.st_size, PROT_READ, MAP_PRIVATE, static_cast<int>(file), 0);
  }
  request.error = errno;
  return 0;
}

}  // namespace

Result<MappedFile> map_from_private_mount(int tid, const host::Mapping& mapping) {
  const std::string path =
      host::proc_path(tid, fmt::format("map_files/{:x}-{:x}", mapping.start, mapping.end));
  const UniqueFd handle(::open(path.c_str(), O_PATH | O_CLOEXEC));
  const std::string status = read_file(host::proc_path(tid, "status")).value_or("");
  const auto user = real_id(status, "Uid");
  const auto group = real_id(status, "Gid");
  if (!handle || !user || !group || !is_on_fuse(tid, handle.get())) return fail("not on FUSE");

  MapRequest request{handle.get(), *user, *group};
  alignas(16) std::array<char, 16 << 10> stack;  // NOLINT(*-member-init)
  {
    const BlockedSignals masked;
    const int helper =
        ::clone(map_as_user, stack.data() + stack.size(), CLONE_VM | CLONE_VFORK, &request);
    if (helper < 0) request.error = errno;
    if (helper > 0) ::waitpid(helper, nullptr, static_cast<int>(__WCLONE));
  }
  if (request.image != MAP_FAILED) {
    return MappedFile{binary::FileImage(request.image, request.status.st_size), request.status};
  }
  return fail_errno(request.error != 0 ? request.error : EINVAL,
                    "it is on a FUSE mount that only uid {} may read, and gputrace could not read "
                    "it as that user; give it CAP_SETUID and CAP_SETGID, or mount with allow_other",
                    *user);
}

}  // namespace gputrace::target
