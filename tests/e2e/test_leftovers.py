"""Breakpoints that a killed tracer left in a job are cleared by the next gputrace."""

import os
import signal
import subprocess
import sys

import pytest
from harness import patched_bytes, wait_until
from harness.leftovers import patches
from harness.vm import is_guest

pytestmark = pytest.mark.uprobes

PROGRAM = ["init", "mark=ready", "gate=go", "threads=2x20", "steps=3"]
# One function of the table and one that only --add brings.
KILLED = ["--add", "cuEventRecord", "--drop", "cu[!CE]*,cuCtx[!S]*,cuEvent[SQ]*,nccl*"]
OTHERS = ["--drop", "cu[!L]*,nccl*"]

# A kill of a whole cgroup must land within a detach to leave a breakpoint. This has it land there
# every time: it takes over the tracer's links, and closes them together with a pipe whose closing
# sends it SIGKILL.
DIE_WHILE_DETACHING = """
import ctypes, fcntl, os, select, signal, sys
from pathlib import Path

PIDFD_GETFD, FIRST = 438, 500
tracer = int(sys.argv[1])
handle = os.pidfd_open(tracer)
infos = Path(f"/proc/{tracer}/fdinfo").iterdir()
links = [int(info.name) for info in infos if "link_type" in info.read_text()]
# The kernel's order of closing has changed between releases, so there is a pipe at either end.
pipes = [os.pipe(), os.pipe()]
taken = [ctypes.CDLL(None).syscall(PIDFD_GETFD, handle, link, 0) for link in links]
for place, fd in enumerate([pipes[0][1], *taken, pipes[1][1]], FIRST):
    os.dup2(fd, place)
    os.close(fd)
for reader, _ in pipes:
    fcntl.fcntl(reader, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(reader, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(reader, fcntl.F_SETFL, os.O_ASYNC)
signal.pidfd_send_signal(handle, signal.SIGKILL)
select.select([handle], [], [])
os.closerange(FIRST, place + 1)
"""


@pytest.fixture
def job(start_job):
    job = start_job(PROGRAM)
    job.wait_for("ready")
    yield job
    assert patched_bytes(job.pid) == 0
    job.open("go")
    assert job.wait() == [0]


def leave_by_a_kill(gputrace, job):
    tracer = gputrace.attach(job, "--budget", "off", *KILLED)
    heir = subprocess.run([sys.executable, "-c", DIE_WHILE_DETACHING, str(tracer.pid)])
    assert heir.returncode == tracer.reap() == -signal.SIGKILL


def leave_by_writing(gputrace, job):
    """Puts the tracer's bytes back once it has gone. The job would die on any that stayed."""
    tracer = gputrace.attach(job, "--budget", "off", *KILLED)
    breakpoints = patches(job.pid)
    tracer.stop()
    with open(f"/proc/{job.pid}/mem", "r+b", buffering=0) as memory:
        for address, byte in breakpoints.items():
            os.pwrite(memory.fileno(), bytes([byte]), address)


@pytest.fixture
def leave_breakpoints(gputrace, job):
    """Really, on the VM's kernels, which log it. Not every host's kernel leaves any."""

    def leave():
        before = patched_bytes(job.pid)
        (leave_by_a_kill if is_guest() else leave_by_writing)(gputrace, job)
        assert patched_bytes(job.pid) > before

    return leave


def start_agent(gputrace, job, folder, *flags):
    words = ["agent", "--pid", job.pid, "--listen", "127.0.0.1:0", "--state-dir", folder / "state"]
    agent = gputrace.start(*words, *flags)
    agent.wait_for_line("attached")
    return agent


@pytest.mark.parametrize("flags", [[], ["--perf-uprobes", *OTHERS]], ids=["default", "perf"])
def test_a_snapshot_clears_them(job, gputrace, leave_breakpoints, flags):
    leave_breakpoints()
    gputrace.snapshot(job, "--duration", "100ms", *flags)


def test_the_agent_clears_them_at_its_start_and_later(job, gputrace, leave_breakpoints, tmp_path):
    tracer = gputrace.attach(job, "--budget", "0.1%", *OTHERS)
    own = patched_bytes(job.pid)
    tracer.stop()
    leave_breakpoints()
    agent = start_agent(gputrace, job, tmp_path, "--stuck-after", "500ms", *OTHERS)
    wait_until(lambda: patched_bytes(job.pid) == own, "the agent to clear those that it found")
    agent.signal(signal.SIGSTOP)
    leave_breakpoints()
    agent.signal(signal.SIGCONT)
    wait_until(lambda: patched_bytes(job.pid) == own, "the agent to clear the later ones")
    assert agent.stop().status == 0


def test_a_live_tracer_keeps_its_probes(job, gputrace):
    tracer = gputrace.attach(job, "--budget", "off", *KILLED)
    theirs = patched_bytes(job.pid)
    gputrace.snapshot(job, "--duration", "100ms", *OTHERS)
    assert patched_bytes(job.pid) == theirs > 0
    tracer.stop()
