"""Yama, lockdown and an old kernel, none of which may be set on the host.

The first test starts the guests, in which the others run.
"""

import subprocess
from pathlib import Path

import pytest
from harness import frames, run_in_vm
from harness.owner import AS_OWNER
from harness.vm import is_guest
from test_rootless import ABSENT_RANK, assert_names_rank_2, look
from test_run import launch, saved_verdict  # noqa: F401
from test_vm_tracing import PYTEST

pytestmark = pytest.mark.slow
in_guest = pytest.mark.skipif(not is_guest(), reason="it changes the kernel's settings")


@pytest.mark.parametrize(
    "kernel, subjects", [("5.10", ["linux_5_10", "yama"]), ("6.12", ["lockdown"])]
)
def test_in_vm(kernel, subjects):
    tests = [f"tests/e2e/test_vm_kernels.py::test_{subject}" for subject in subjects]
    assert f"{len(tests)} passed" in run_in_vm(kernel, *PYTEST, "-m", "slow", *tests)


def trace(gputrace, job, prefix=()):
    """Live, since an emulated guest may not get through its first look within a snapshot."""
    options = ["--pid", ",".join(map(str, job.pids)), "--json", "--stuck-after", "2s"]
    tracer = gputrace.start(*options, prefix=prefix)
    tracer.wait_for_line("rank_absent: Rank 2")
    return tracer.stop()


def hang(start_job, prefix=()):
    job = start_job(ABSENT_RANK, 3, prefix=prefix, env={"STANDIN_WAIT": "sleep"})
    job.wait_for("hung")
    return job


@in_guest
def test_yama(start_job, gputrace, launch):  # noqa: F811
    scope = Path("/proc/sys/kernel/yama/ptrace_scope")
    scope.write_text("1")
    job = hang(start_job, AS_OWNER)
    refused = look(gputrace, job)
    assert refused.status == 3 and "OK" not in refused.stdout
    assert "Yama lets only an ancestor" in refused.stdout and "gputrace run --" in refused.stdout

    launched = launch("hang()")
    assert saved_verdict(launched, gputrace)["culprits"][0]["place"]["function"] == "hang"
    launched.close()

    scope.write_text("2")
    assert "Yama lets only root" in look(gputrace, job).stdout
    launched = launch("hang()").ranks[0]
    launched.wait_for(lambda: "Yama lets only root" in launched.stderr, "a warning")
    scope.write_text("3")
    assert "Yama lets nobody" in look(gputrace, job, prefix=()).stdout


@in_guest
def test_linux_5_10(start_job, gputrace):
    """RHEL 8.10's kernel has the same features."""
    Path("/proc/sys/kernel/yama/ptrace_scope").write_text("0")
    job = hang(start_job, AS_OWNER)
    as_root, as_owner = (trace(gputrace, job, prefix=who) for who in ((), AS_OWNER))
    for report in as_root, as_owner:
        assert_names_rank_2(report, job)
        assert "Py_BytesMain" in frames(report.thread(job.pids[2])["native_stack"])
    assert as_root.coverage("task_iterator")["available"] and as_root.coverage("exits")["available"]
    assert "lacks bpf_get_attach_cookie" in as_root.coverage("uprobes")["reason"]
    assert "lacks bpf_task_pt_regs" in as_root.coverage("crashes")["reason"]
    assert as_root.thread(job.pids[2])["asleep_ns"] > 0


@in_guest
def test_lockdown(start_job, gputrace):
    job = hang(start_job)
    # In a mount namespace of its own, so that gputrace has to find out by trying.
    lock = "mount -t securityfs none $0 && echo confidentiality > $0/lockdown"
    subprocess.run(["unshare", "--mount", "sh", "-c", lock, "/sys/kernel/security"], check=True)
    report = trace(gputrace, job)
    assert_names_rank_2(report, job)
    assert "the kernel is in lockdown" in report.coverage("uprobes")["reason"]
