#pragma once

// What the stand-in driver has and the real one lacks: the means to script it.

#include <cstdlib>
#include <functional>
#include <string_view>

namespace standin {

// Work on a stream. The device calls it over and over until it returns true. A graph keeps a
// copy that has never run.
using Step = std::function<bool()>;

inline std::string_view setting(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

// Maps a zero-filled file of $STANDIN_DIR that every process of the job shares.
void* map_shared(std::string_view name, std::size_t bytes);

}  // namespace standin

// A kernel: turns launch parameters into work.
struct CUfunc_st {
  standin::Step (*prepare)(void** parameters);
};

#pragma GCC visibility push(default)
extern "C" {

// Called inside every function of both libraries. It may sleep, throw, jump or call them again.
void standinSetHook(void (*hook)(const char* function));
// The next `times` calls of `function`, of either library, return `code`.
void standinFail(const char* function, int code, int times);
// This thread prints `marker` from inside the next wait that does not end at once.
void standinMarkNextWait(const char* marker);
// Peer copies never end from now on.
void standinBlockPeerCopies();

// For the stand-in NCCL: runs the hook and gives the injected error, if any; prints the marker.
int standinEnter(const char* function);
void standinBeginWait();

}  // extern "C"
#pragma GCC visibility pop
