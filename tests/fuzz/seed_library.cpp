// A library of a few kilobytes with all that gputrace looks for in NCCL's and CUDA's. It is only
// ever parsed.

#include "standin/nccl/comm_layout.h"

extern "C" {

ncclComm** ncclComms;
int nNcclComms;
sendNetResources send_resources;
recvNetResources recv_resources;

int elsewhere(int);

int ncclGetVersion(int* version) {
  *version = 22809;
  return 0;
}

int ncclCommCount(const ncclComm* comm, int* count) {
  *count = comm->nRanks;
  return 0;
}

int ncclCommUserRank(const ncclComm* comm, int* rank) {
  *rank = comm->rank;
  return 0;
}

int ncclCommCuDevice(const ncclComm* comm, int* device) {
  *device = comm->cudaDev;
  return 0;
}

[[gnu::noinline]] static int enqueue(int count) {
  auto* scratch = static_cast<volatile char*>(__builtin_alloca(count));
  scratch[0] = 1;
  return elsewhere(scratch[count - 1]) + 1;
}

int ncclAllReduce(int count) {
  return count == 0 ? 4 : enqueue(count);
}

int cuStreamSynchronize(int stream) {
  while (elsewhere(stream) != 0) ++stream;
  return stream;
}
}
