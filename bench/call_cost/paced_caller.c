// Calls cuLaunchKernel every 20 µs, as a launch-bound job does. For each number of seconds on its
// input, it prints two shares of that time which went in gaps between looks at the clock: those
// around a call, and the others. Unlike a step time, they do not move with the processor's speed.

#include <dlfcn.h>
#include <stdio.h>
#include <time.h>

enum { kCallEveryNs = 20000, kGapNs = 400 };

static long now_ns(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000000L + time.tv_nsec;
}

int main(int argc, char** argv) {
  void* library = argc == 2 ? dlopen(argv[1], RTLD_NOW) : NULL;
  if (!library) return 1;
  int (*launch)(void) = NULL;
  *(void**)&launch = dlsym(library, "cuLaunchKernel");
  puts("ready");
  fflush(stdout);
  long seconds = 0;
  while (scanf("%ld", &seconds) == 1) {
    const long began = now_ns();
    const long length = seconds * 1000000000L;
    long in_calls = 0;
    long elsewhere = 0;
    for (long before = began, called = began; before - began < length;) {
      const int calls = before - called >= kCallEveryNs;
      if (calls) {
        launch();
        called = before;
      }
      const long now = now_ns();
      if (now - before > kGapNs) *(calls ? &in_calls : &elsewhere) += now - before;
      before = now;
    }
    printf("%f %f\n", (double)in_calls / (double)length, (double)elsewhere / (double)length);
    fflush(stdout);
  }
  return 0;
}
