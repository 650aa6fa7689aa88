#include "cuda/controls.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdio>
#include <cstring>

namespace {

struct Failure {
  std::array<char, 64> function;
  int code;
  std::atomic<int> remaining;
};

// Nothing here has a destructor: threads still call in while the process exits.
std::atomic<void (*)(const char*)> installed_hook;
Failure failure;
thread_local std::array<char, 128> wait_marker;

}  // namespace

void standinSetHook(void (*hook)(const char*)) {
  installed_hook = hook;
}

void standinFail(const char* function, int code, int times) {
  std::snprintf(failure.function.data(), failure.function.size(), "%s", function);
  failure.code = code;
  failure.remaining = times;
}

void standinMarkNextWait(const char* marker) {
  std::snprintf(wait_marker.data(), wait_marker.size(), "%s\n", marker);
}

int standinEnter(const char* function) {
  if (const auto hook = installed_hook.load()) hook(function);
  const bool fails = failure.remaining > 0 && std::strcmp(function, failure.function.data()) == 0 &&
                     failure.remaining.fetch_sub(1) > 0;
  return fails ? failure.code : 0;
}

void standinBeginWait() {
  if (wait_marker[0] == '\0') return;
  if (write(STDOUT_FILENO, wait_marker.data(), std::strlen(wait_marker.data())) < 0) std::abort();
  wait_marker[0] = '\0';
}
