#include "stacks/waits.h"

#include <sys/syscall.h>

#include <algorithm>
#include <cstring>

#include "base/file.h"
#include "host/procfs.h"

namespace gputrace::stacks {
namespace {

enum class Subject { none, descriptor, first_path, second_path };

struct BlockingCall {
  std::uint64_t number;
  std::string_view name;
  Subject subject = Subject::none;
};

constexpr auto kBlockingCalls = std::to_array<BlockingCall>({
    {SYS_read, "read", Subject::descriptor},
    {SYS_write, "write", Subject::descriptor},
    {SYS_pread64, "pread64", Subject::descriptor},
    {SYS_pwrite64, "pwrite64", Subject::descriptor},
    {SYS_readv, "readv", Subject::descriptor},
    {SYS_writev, "writev", Subject::descriptor},
    {SYS_fsync, "fsync", Subject::descriptor},
    {SYS_fdatasync, "fdatasync", Subject::descriptor},
    {SYS_fallocate, "fallocate", Subject::descriptor},
    {SYS_ftruncate, "ftruncate", Subject::descriptor},
    {SYS_sendfile, "sendfile", Subject::descriptor},
    {SYS_flock, "flock", Subject::descriptor},
    {SYS_fcntl, "fcntl", Subject::descriptor},
    {SYS_ioctl, "ioctl", Subject::descriptor},
    {SYS_getdents64, "getdents64", Subject::descriptor},
    {SYS_connect, "connect", Subject::descriptor},
    {SYS_accept, "accept", Subject::descriptor},
    {SYS_accept4, "accept4", Subject::descriptor},
    {SYS_recvfrom, "recvfrom", Subject::descriptor},
    {SYS_recvmsg, "recvmsg", Subject::descriptor},
    {SYS_sendto, "sendto", Subject::descriptor},
    {SYS_sendmsg, "sendmsg", Subject::descriptor},
    {SYS_open, "open", Subject::first_path},
    {SYS_stat, "stat", Subject::first_path},
    {SYS_rename, "rename", Subject::first_path},
    {SYS_unlink, "unlink", Subject::first_path},
    {SYS_openat, "openat", Subject::second_path},
    {SYS_newfstatat, "newfstatat", Subject::second_path},
    {SYS_statx, "statx", Subject::second_path},
    {SYS_close, "close"},
    {SYS_futex, "futex"},
    {SYS_poll, "poll"},
    {SYS_ppoll, "ppoll"},
    {SYS_select, "select"},
    {SYS_pselect6, "pselect6"},
    {SYS_epoll_wait, "epoll_wait"},
    {SYS_epoll_pwait, "epoll_pwait"},
    {SYS_nanosleep, "nanosleep"},
    {SYS_clock_nanosleep, "clock_nanosleep"},
    {SYS_restart_syscall, "restart_syscall"},
    {SYS_pause, "pause"},
    {SYS_rt_sigtimedwait, "rt_sigtimedwait"},
    {SYS_rt_sigsuspend, "rt_sigsuspend"},
    {SYS_wait4, "wait4"},
    {SYS_waitid, "waitid"},
    {SYS_clone, "clone"},
    {SYS_vfork, "vfork"},
    {SYS_mmap, "mmap"},
    {SYS_munmap, "munmap"},
    {SYS_sched_yield, "sched_yield"},
});

std::optional<std::string> read_path(const host::Memory& memory,
                                     std::optional<std::uint64_t> address) {
  std::array<char, 1024> text{};
  const std::size_t size =
      memory.read_some(address.value_or(0), std::as_writable_bytes(std::span(text)));
  if (size == 0) return std::nullopt;
  return std::string(text.data(), ::strnlen(text.data(), size));
}

}  // namespace

void describe_wait(int pid, const ThreadInfo& info, const host::Memory& memory, Thread& thread) {
  if (!info.syscall || info.state == ThreadState::running || info.state == ThreadState::exited) {
    return;
  }
  const auto* call =
      std::find_if(kBlockingCalls.begin(), kBlockingCalls.end(),
                   [&](const BlockingCall& row) { return row.number == info.syscall; });
  if (call == kBlockingCalls.end()) {
    thread.syscall = fmt::format("syscall {}", *info.syscall);
    return;
  }
  thread.syscall = call->name;
  constexpr int kSecondArgument = 4;  // DWARF's number for rsi
  if (call->subject == Subject::descriptor) {
    const std::string link = fmt::format("fd/{}", static_cast<int>(info.first_argument));
    if (auto path = read_link(host::task_path(pid, info.tid, link))) thread.wait_path = *path;
  } else if (call->subject != Subject::none) {
    thread.wait_path =
        read_path(memory, call->subject == Subject::first_path ? info.first_argument
                                                               : info.registers[kSecondArgument]);
  }
}

}  // namespace gputrace::stacks
