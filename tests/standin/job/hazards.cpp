// What jobs do that a careless probe breaks. Each verb prints a `result` line for a test to compare
// with that of an untraced run.

#include <dlfcn.h>
#include <execinfo.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csetjmp>
#include <cstring>
#include <stdexcept>
#include <thread>

#include "cuda/controls.h"
#include "job/verbs.h"

namespace standin {
namespace {

constexpr int kRounds = 100;

const char* hooked_function;
void (*hook_action)();
std::atomic<int> unwound;

struct CountsUnwinding {
  ~CountsUnwinding() { ++unwound; }
};

void call(const std::string& function) {
  if (function == "ncclAllReduce") {
    CHECK(ncclAllReduce(nullptr, nullptr, 1, ncclFloat32, ncclSum, world, nullptr));
  } else if (function == "cuStreamSynchronize") {
    CHECK(cuStreamSynchronize(nullptr));
  } else if (function == "cuMemcpyHtoDAsync_v2") {
    static char byte;
    CHECK(cuMemcpyHtoDAsync_v2(reinterpret_cast<CUdeviceptr>(&byte), &byte, 1, nullptr));
  } else if (function == "cuLaunchKernel") {
    launch_busy_kernel(0, nullptr);
  } else if (function == "cuCtxGetDevice") {
    CUdevice device = 0;
    CHECK(cuCtxGetDevice(&device));
  } else {
    CHECK(function != "cuLaunchKernelEx");
    call("ncclAllReduce");
  }
}

// While it lives, `action` runs inside each call of the function.
class Inside {
 public:
  Inside(const std::string& function, void (*action)()) {
    hooked_function = function.c_str();
    hook_action = action;
    standinSetHook([](const char* entered) {
      if (std::strcmp(entered, hooked_function) == 0) hook_action();
    });
  }
  ~Inside() { standinSetHook(nullptr); }
};

void throw_through(const std::string& function) {
  const Inside inside(function, [] { throw std::runtime_error("thrown inside the library"); });
  int caught = 0;
  unwound = 0;
  for (int round = 0; round < kRounds; ++round) {
    try {
      const CountsUnwinding guard;
      call(function);
    } catch (const std::runtime_error&) {
      ++caught;
    }
  }
  mark("result caught " + std::to_string(caught) + " unwound " + std::to_string(unwound));
}

void jump_out_of(const std::string& function) {
  static std::jmp_buf target;
  static int jumps;
  const Inside inside(function, [] { std::longjmp(target, 1); });
  jumps = 0;
  if (setjmp(target) != 0) ++jumps;
  if (jumps < kRounds) call(function);
  mark("result jumped " + std::to_string(jumps));
}

void cancel_in(const std::string& function) {
  static std::atomic<bool> arrived;
  const Inside inside(function, [] {
    arrived = true;
    for (;;) pause();
  });
  unwound = 0;
  for (int round = 0; round < kRounds / 10; ++round) {
    arrived = false;
    std::thread thread([&function] {
      const CountsUnwinding guard;
      call(function);
    });
    while (!arrived) usleep(100);
    pthread_cancel(thread.native_handle());
    thread.join();
  }
  mark("result cancelled, unwound " + std::to_string(unwound));
}

void backtrace_in(const std::string& function) {
  const Inside inside(function, [] {
    std::array<void*, 64> frames{};
    const int depth = backtrace(frames.data(), frames.size());
    std::string line = "result backtrace";
    for (int index = 0; index < depth; ++index) {
      Dl_info info{};
      const bool named = dladdr(frames[index], &info) != 0 && info.dli_sname != nullptr;
      line.append(" ").append(named ? info.dli_sname : "?");
    }
    mark(line);
  });
  call(function);
}

// The function calls itself, as through a callback, to a depth of five.
void nest(const std::string& function) {
  static int depth;
  const Inside inside(function, [] {
    if (++depth < 5) call(hooked_function);
    --depth;
  });
  for (int round = 0; round < kRounds; ++round) call(function);
}

void leave_main_thread(const std::string& /*argument*/) {
  std::thread([] {
    run_remaining_words();
    _exit(0);
  }).detach();
  pthread_exit(nullptr);
}

// Like an allow-list written before Linux 6.11, it does not know the calls that probes make.
void install_seccomp_filter(const std::string& /*argument*/) {
  constexpr unsigned kUretprobe = 335;
  constexpr unsigned kUprobe = 336;
  std::array<sock_filter, 5> filter{{
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, kUretprobe, 2, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, kUprobe, 1, 0),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
  }};
  const sock_fprog program{filter.size(), filter.data()};
  CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
  CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program));
}

void start_idle_threads(const std::string& count) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, 64 << 10);
  const auto idle = [](void*) -> void* {
    for (;;) pause();
  };
  for (int left = std::stoi(count); left > 0; --left) {
    pthread_t thread;
    CHECK(pthread_create(&thread, &attributes, idle, nullptr));
  }
}

}  // namespace

Verbs extra_verbs() {
  return {
      {"throw", throw_through},
      {"longjmp", jump_out_of},
      {"cancel", cancel_in},
      {"backtrace", backtrace_in},
      {"nest", nest},
      {"leave-main-thread", leave_main_thread},
      {"seccomp", install_seccomp_filter},
      {"idle-threads", start_idle_threads},
  };
}

}  // namespace standin
