#include "ebpf/features.h"

#include <algorithm>
#include <array>

#include "base/file.h"
#include "base/privilege.h"
#include "base/text.h"
#include "base/unique_fd.h"
#include "ebpf/libbpf.h"

namespace gputrace::ebpf {
namespace {

struct Helper {
  bpf_func_id id;
  std::string_view name;
  std::string_view since;
};

constexpr auto kHelpers = std::to_array<Helper>({
    {BPF_FUNC_ringbuf_reserve, "BPF ring buffers", "5.8"},
    {BPF_FUNC_get_attach_cookie, "bpf_get_attach_cookie", "5.15"},
    {BPF_FUNC_task_pt_regs, "bpf_task_pt_regs", "5.15"},
});

// The errno with which a program of these instructions is refused, or 0.
int try_program(bpf_prog_type type, bpf_insn first) {
  const std::array<bpf_insn, 2> code{{first, {.code = BPF_JMP | BPF_EXIT}}};
  const UniqueFd program(bpf_prog_load(type, nullptr, "GPL", code.data(), code.size(), nullptr));
  return program ? 0 : errno;
}

// The wrong arguments to a helper that exists give EACCES. libbpf 1.1's own trial goes by the
// verifier's wording, which has changed since.
bool has_helper(bpf_func_id helper) {
  return try_program(BPF_PROG_TYPE_KPROBE, {.code = BPF_JMP | BPF_CALL, .imm = helper}) != EINVAL;
}

// A container seldom has securityfs. Lockdown then shows in that it hides one of two helpers which
// came together (bpf_base_func_proto in Linux's kernel/bpf/helpers.c).
bool is_locked_down() {
  return contains(read_file("/sys/kernel/security/lockdown").value_or(""), "[confidentiality]") ||
         (has_helper(BPF_FUNC_probe_read_user) && !has_helper(BPF_FUNC_probe_read_kernel));
}

std::optional<Error> find_obstacle() {
  // First, since root would be no help.
  if (::access("/sys/kernel/btf/vmlinux", R_OK) != 0) {
    return Error{"this kernel has no BTF (/sys/kernel/btf/vmlinux, from CONFIG_DEBUG_INFO_BTF)",
                 ENOENT};
  }
  prepare();
  const int code = try_program(BPF_PROG_TYPE_RAW_TRACEPOINT, {.code = BPF_ALU64 | BPF_MOV});
  if (code == EPERM || code == EACCES) return Error{needs_root("CAP_SYS_ADMIN"), code};
  if (code != 0) return fail_errno(code, "this kernel loads no BPF program for tracing").value();
  if (is_locked_down()) {
    return Error{
        "the kernel is in lockdown (confidentiality), which forbids BPF to read its memory; boot "
        "with lockdown=integrity to allow that",
        EPERM};
  }
  return std::nullopt;
}

}  // namespace

const std::optional<Error>& obstacle() {
  static const std::optional<Error> found = find_obstacle();
  return found;
}

std::optional<std::string> missing_helper(bpf_func_id helper) {
  const auto* known = std::ranges::find(kHelpers, helper, &Helper::id);
  if (known == kHelpers.end() || has_helper(helper)) return std::nullopt;
  return fmt::format("this kernel lacks {}, which came with Linux {}", known->name, known->since);
}

}  // namespace gputrace::ebpf
