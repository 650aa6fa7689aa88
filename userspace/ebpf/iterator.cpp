#include "ebpf/iterator.h"

#include "base/file.h"
#include "base/unique_fd.h"

namespace gputrace::ebpf {
namespace {

UniqueFd link_iterator(const bpf_program* program, std::uint32_t pid, std::uint32_t tid) {
  bpf_iter_link_info scope{};
  scope.task.pid = pid;
  scope.task.tid = tid;
  const bpf_link_create_opts options{
      .sz = sizeof(options), .iter_info = &scope, .iter_info_len = sizeof(scope)};
  return UniqueFd(
      bpf_link_create(bpf_program__fd(program), 0, BPF_TRACE_ITER, pid != 0 ? &options : nullptr));
}

}  // namespace

bool iterates_by_process(const bpf_program* program) {
  // A kernel that knows these fields refuses both at once. An older one has no room for the pid.
  static const bool known = !link_iterator(program, 1, 1) && errno == EINVAL;
  return known;
}

Result<std::string> run_task_iterator(const bpf_program* program, int pid, std::size_t limit) {
  const UniqueFd link = link_iterator(program, iterates_by_process(program) ? pid : 0, 0);
  const UniqueFd reader(link ? bpf_iter_create(link.get()) : -1);
  if (!reader) return explain(errno, "cannot run a BPF iterator");
  return read_all(reader.get(), limit);
}

}  // namespace gputrace::ebpf
