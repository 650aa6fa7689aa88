// For each line "FUNCTION THREADS CALLS" of its input, has that many threads call the function at
// once, and prints the nanoseconds that a call took on average.

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <time.h>

enum { kMostThreads = 64 };

static int (*function)(long, long, long, long, long, long, long);
static long calls;
static pthread_barrier_t start;

static double now_ns(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

static void* call_in_a_loop(void* each_ns) {
  pthread_barrier_wait(&start);
  const double began = now_ns();
  for (long i = 0; i < calls; i++) function(0, 0, 1024, 7, 0, 0, 0);
  *(double*)each_ns = (now_ns() - began) / (double)calls;
  return NULL;
}

int main(int argc, char** argv) {
  void* library = argc == 2 ? dlopen(argv[1], RTLD_NOW) : NULL;
  if (!library) return 1;
  puts("ready");
  fflush(stdout);
  char name[64];
  int count = 0;
  while (scanf("%63s %d %ld", name, &count, &calls) == 3 && count <= kMostThreads) {
    *(void**)&function = dlsym(library, name);
    pthread_t threads[kMostThreads];
    double each_ns[kMostThreads];
    double sum = 0;
    pthread_barrier_init(&start, NULL, count);
    for (int i = 0; i < count; i++) pthread_create(&threads[i], NULL, call_in_a_loop, &each_ns[i]);
    for (int i = 0; i < count; i++) {
      pthread_join(threads[i], NULL);
      sum += each_ns[i];
    }
    pthread_barrier_destroy(&start);
    printf("%.1f\n", sum / count);
    fflush(stdout);
  }
  return 0;
}
