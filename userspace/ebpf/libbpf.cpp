#include "ebpf/libbpf.h"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <mutex>

namespace gputrace::ebpf {

void prepare() {
  static std::once_flag once;
  std::call_once(
      once, libbpf_set_print, [](libbpf_print_level level, const char* format, va_list arguments) {
        const bool wanted = level != LIBBPF_DEBUG && std::getenv("GPUTRACE_DEBUG") != nullptr;
        return wanted ? std::vfprintf(stderr, format, arguments) : 0;
      });
}

Failure explain(int code, std::string_view what) {
  if (code == EPERM) {
    return Failure({fmt::format("{}: not permitted; {}", what,
                                ::geteuid() == 0 ? "give the container CAP_SYS_ADMIN, and check "
                                                   "that the kernel is not locked down"
                                                 : "run with sudo"),
                    code});
  }
  if (::access("/sys/kernel/btf/vmlinux", R_OK) != 0) {
    return Failure(
        {fmt::format("{}: /sys/kernel/btf/vmlinux is missing; use a kernel with BTF", what), code});
  }
  return fail_errno(code, "{} (GPUTRACE_DEBUG=1 shows more)", what);
}

Result<Link> attach(const bpf_program* program) {
  Link link(bpf_program__attach(program));
  if (link) return link;
  const int code = errno;
  return explain(code, fmt::format("cannot attach {}", bpf_program__section_name(program)));
}

Result<Ring> Ring::open(const bpf_map* map, Reader reader) {
  Ring ring;
  ring.state_ = std::make_unique<State>(State{std::move(reader)});
  const auto on_record = [](void* context, void* data, std::size_t size) {
    auto& state = *static_cast<State*>(context);
    state.reader({static_cast<const std::byte*>(data), size});
    return --state.left > 0 ? 0 : -EAGAIN;
  };
  ring.ring_.reset(ring_buffer__new(bpf_map__fd(map), on_record, ring.state_.get(), nullptr));
  if (!ring.ring_) return explain(errno, "cannot open a ring buffer");
  return ring;
}

void Ring::drain() {
  constexpr int kMostRecords = 1 << 16;
  state_->left = kMostRecords;
  ring_buffer__consume(ring_.get());
}

}  // namespace gputrace::ebpf
