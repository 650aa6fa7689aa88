// The first byte picks the version, and the rest is the process's memory, a communicator first.

#include "fuzz/fuzz.h"
#include "nccl/communicator_fields.h"
#include "nccl/gpu_work.h"
#include "nccl/proxy.h"

void gputrace::fuzz::run(std::string_view input) {
  static const nccl::Build seed(*binary::ElfFile::open(GPUTRACE_SEED_LIBRARY).value());
  require(seed.layout.rank && seed.layout.op_parts, "the seed library gives a whole layout");
  if (input.empty()) return;
  nccl::Build build = seed;
  build.version = nccl::release(14 + static_cast<std::uint8_t>(input[0]) % 20);
  build.counter = nccl::reliable_counter(build.layout, build.version);

  const RepeatedMemory raw(input.substr(1));
  const host::Mapping everything{.end = RepeatedMemory::kEnd, .readable = true, .writable = true};
  const nccl::PagedMemory memory(raw, {&everything, 1}, 256);
  const nccl::Object object(memory, RepeatedMemory::kPage);
  // Whatever this says, the memory can change before the next read.
  nccl::is_communicator(object, build.layout);
  Communicator found = nccl::read_description(object, build);
  if (build.counter) nccl::read_counts(object, *build.counter, found);
  nccl::read_local_ranks(object, build.layout);
  nccl::read_proxy_use(object, build.layout);
  nccl::read_operations(object, build.layout, found.launched_total);
  nccl::read_kernel_counters(object, build);
  build.shared_memory_transport = {0, RepeatedMemory::kEnd};
  nccl::read_shared_memory(object, {memory, memory, build, 0}, std::array{0, 1});
  nccl::read_transfers(object, build.layout, found.launched_total);
}
