// A native extension with a bug, under a framework that has its own handler for SIGSEGV.

#include <pthread.h>

#include <csignal>
#include <cstdlib>
#include <thread>

#pragma GCC visibility push(default)
extern "C" {

int* volatile callback_target = nullptr;

__attribute__((noinline)) void faulty_callback() {
  *callback_target = 1;
}

__attribute__((noinline)) void run_callbacks() {
  pthread_setname_np(pthread_self(), "callbacks");
  faulty_callback();
}

void start_faulty_thread() {
  std::signal(SIGSEGV, [](int) { std::abort(); });
  std::thread(run_callbacks).detach();
}

}  // extern "C"
#pragma GCC visibility pop
