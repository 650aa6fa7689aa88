#pragma once

#include <bpf/bpf.h>
#include <bpf/libbpf.h>

#include <functional>
#include <memory>
#include <span>
#include <string_view>

#include "base/handle.h"
#include "base/result.h"

namespace gputrace::ebpf {

using Link = Handle<bpf_link, bpf_link__destroy>;

// Call before opening a skeleton. Silences libbpf unless GPUTRACE_DEBUG is set.
void prepare();

// Says why loading or attaching `what` failed with `code`, an errno, and what to do about it.
Failure explain(int code, std::string_view what);

Result<Link> attach(const bpf_program* program);

// The reading end of a BPF ring buffer.
class Ring {
 public:
  using Reader = std::function<void(std::span<const std::byte>)>;
  static Result<Ring> open(const bpf_map* map, Reader reader);

  // Readable when a record was submitted with a wake-up.
  int fd() const { return ring_buffer__epoll_fd(ring_.get()); }
  // Hands the waiting records to the reader. It stops after a bounded number, so that a producer
  // which is faster than we are cannot hold us here.
  void drain();

 private:
  struct State {
    Reader reader;
    int left = 0;
  };
  std::unique_ptr<State> state_;
  Handle<ring_buffer, ring_buffer__free> ring_;
};

}  // namespace gputrace::ebpf
