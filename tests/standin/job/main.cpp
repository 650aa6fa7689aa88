// A sample job without Python. It carries out its arguments in order; README.md lists the verbs.

#include <unistd.h>

#include <cstdio>
#include <thread>
#include <vector>

#include "cuda/controls.h"
#include "job/verbs.h"

namespace standin {
namespace {

char** next_word;

int number_setting(const char* name, int otherwise) {
  return setting(name).empty() ? otherwise : std::stoi(std::string(setting(name)));
}

int own_rank() {
  return number_setting("RANK", 0);
}

CUcontext context(int device) {
  CUcontext handle = nullptr;
  CHECK(cuDevicePrimaryCtxRetain(&handle, device));
  return handle;
}

void init(const std::string& /*argument*/) {
  ncclUniqueId id{};
  setting("STANDIN_JOB").copy(id.internal, sizeof(id.internal));
  CHECK(ncclCommInitRank(&world, number_setting("WORLD_SIZE", 1), id, own_rank()));
}

void all_reduce(const std::string& /*argument*/) {
  CHECK(ncclAllReduce(nullptr, nullptr, 1 << 20, ncclFloat32, ncclSum, world, nullptr));
}

void synchronize(const std::string& /*argument*/) {
  CHECK(cuStreamSynchronize(nullptr));
}

// Goes through a launch, a copy each way and a sync, and returns `value` by way of the device.
std::int64_t round_trip(std::int64_t value, CUstream stream) {
  std::int64_t on_device = 0;
  std::int64_t back = 0;
  const auto address = reinterpret_cast<CUdeviceptr>(&on_device);
  CHECK(cuMemcpyHtoDAsync_v2(address, &value, sizeof(value), stream));
  launch_busy_kernel(0, stream);
  CHECK(cuMemcpyDtoHAsync_v2(&back, address, sizeof(back), stream));
  CHECK(cuStreamSynchronize(stream));
  return back;
}

void run_threads(const std::string& argument) {
  const int rounds = std::stoi(argument.substr(argument.find('x') + 1));
  std::vector<std::jthread> threads(std::stoi(argument));
  for (std::jthread& thread : threads) {
    thread = std::jthread([rounds] {
      CUstream stream = nullptr;
      CHECK(cuStreamCreate(&stream, 0));
      for (int round = 0; round < rounds; ++round) CHECK(round_trip(round, stream) != round);
    });
  }
}

// How many steps it takes depends on the clock, so it checks each one itself.
void train_until(const std::string& gate) {
  const std::int64_t size = number_setting("WORLD_SIZE", 1);
  const auto sum = [](std::int64_t value) {
    CHECK(ncclAllReduce(&value, &value, 1, ncclInt64, ncclSum, world, nullptr));
    CHECK(cuStreamSynchronize(nullptr));
    return value;
  };
  std::int64_t wrong = 0;
  for (std::int64_t step = 0; sum(is_open(gate) ? 1 : 0) == 0; ++step) {
    const std::int64_t total = sum(round_trip(step + own_rank(), nullptr));
    if (total != size * step + size * (size - 1) / 2) ++wrong;
    if (step == 0) mark("training");
  }
  mark("result " + std::to_string(wrong) + " wrong sums");
}

void peer_copy(const std::string& argument) {
  static std::int64_t cell;
  const auto address = reinterpret_cast<CUdeviceptr>(&cell);
  CUcontext peer = context(std::stoi(argument));
  CUcontext own = context(number_setting("LOCAL_RANK", 0));
  CHECK(cuCtxEnablePeerAccess(peer, 0));
  CHECK(cuMemcpyPeerAsync(address, own, address, peer, sizeof(cell), nullptr));
}

void run_steps(const std::string& argument) {
  for (int step = std::stoi(argument); step > 0; --step) {
    all_reduce("");
    synchronize("");
  }
}

void wait_at_gate(const std::string& gate) {
  while (!is_open(gate)) usleep(10'000);
}

void hang(const std::string& /*argument*/) {
  for (;;) pause();
}

Verbs all_verbs() {
  Verbs verbs = extra_verbs();
  verbs.insert({
      {"init", init},
      {"steps", run_steps},
      {"all-reduce", all_reduce},
      {"sync", synchronize},
      {"threads", run_threads},
      {"train-until", train_until},
      {"peer-copy", peer_copy},
      {"gate", wait_at_gate},
      {"hang", hang},
      {"mark", mark},
      {"mark-when-waiting", [](const std::string& text) { standinMarkNextWait(text.c_str()); }},
      {"kernel", [](const std::string& ms) { launch_busy_kernel(std::stoll(ms) * 1'000'000, {}); }},
      {"stall", [](const std::string&) { CHECK(standinStall(world)); }},
      {"block-peer-copies", [](const std::string&) { standinBlockPeerCopies(); }},
      {"destroy", [](const std::string&) { CHECK(ncclCommDestroy(world)); }},
  });
  return verbs;
}

// Looked up once, as a real program does, and before any tracer comes.
CUfunc_st* const kBusyKernel = []() noexcept {
  CUfunction kernel = nullptr;
  CHECK(cuModuleGetFunction(&kernel, nullptr, "busy"));
  return kernel;
}();

}  // namespace

void launch_busy_kernel(std::int64_t nanoseconds, CUstream stream) {
  void* parameter = &nanoseconds;
  CHECK(cuLaunchKernel(kBusyKernel, 1, 1, 1, 1, 1, 1, 0, stream, &parameter, nullptr));
}

void mark(const std::string& text) {
  std::printf("%s\n", text.c_str());
  std::fflush(stdout);
}

bool is_open(const std::string& gate) {
  return access((std::string(setting("STANDIN_DIR")) + "/gate-" + gate).c_str(), F_OK) == 0;
}

void check(int result, const char* call) {
  if (result == 0) return;
  std::fprintf(stderr, "standin_job: %s gave %d\n", call, result);
  _exit(1);
}

void run_remaining_words() {
  const Verbs verbs = all_verbs();
  while (*next_word != nullptr) {
    std::string word = *next_word++;
    if (std::isdigit(word[0]) != 0) {
      if (std::stoi(word) != own_rank()) continue;
      word.erase(0, word.find(':') + 1);
    }
    const std::size_t equals = word.find('=');
    const auto verb = verbs.find(word.substr(0, equals));
    if (verb == verbs.end()) {
      std::fprintf(stderr, "standin_job: no verb '%s'; see tests/standin/README.md\n",
                   word.c_str());
      _exit(2);
    }
    verb->second(equals == std::string::npos ? "" : word.substr(equals + 1));
  }
}

}  // namespace standin

int main(int /*argc*/, char** argv) {
  standin::next_word = argv + 1;
  CHECK(cuInit(0));
  CHECK(cuCtxSetCurrent(standin::context(standin::number_setting("LOCAL_RANK", 0))));
  standin::run_remaining_words();
}
