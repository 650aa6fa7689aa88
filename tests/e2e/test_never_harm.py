"""Whatever the job or gputrace does, the job's results are those of an untraced run."""

import functools
import os
import random
import signal
import socket
import time
from pathlib import Path

import pytest
from harness import await_patch, bpf_objects, existing, patched_bytes, require_bpf, wait_until

READY = ["init", "mark=ready", "gate=go"]
TRAINING = ["init", "train-until=end", "destroy"]
WAITS = ["ncclAllReduce", "cuStreamSynchronize", "cuMemcpyHtoDAsync_v2"]
# Perf uprobes, which a process without its main thread also gets, are slow to remove.
FEW_PROBES = ["--drop", "cu[!L]*,nccl[!A]*"]


def untraced(start_job, program, ranks=1, gate="go", **options):
    job = start_job(program, ranks, **options)
    job.open(gate)
    results = job.results()
    assert all(results)
    return results


def assert_unharmed(start_job, gputrace, program, *flags, **options):
    """Returns what was counted, for the test to show that the probes were in the way."""
    job = start_job(program, **options)
    report = gputrace.follow(job, *flags)
    assert job.results() == untraced(start_job, program, **options)
    return {name: call["entered"] for name, call in report.calls(job.pid).items()}


@pytest.fixture
def training(start_job):
    """Two ranks that check every sum. Afterwards, their code must be as it was."""
    require_bpf()
    job = start_job(TRAINING, 2)
    job.wait_for("training")
    yield job
    assert [patched_bytes(pid) for pid in job.pids] == [0, 0]
    job.open("end")
    assert job.results() == untraced(start_job, TRAINING, 2, gate="end")


def assert_released(objects):
    # The kernel frees them some time after their last descriptor closes.
    wait_until(lambda: not existing(objects), lambda: f"the release of {existing(objects)}")


def assert_unpatched(job):
    # A helper that is adding or removing probes outlives a killed gputrace for that long.
    wait_until(lambda: not any(map(patched_bytes, job.pids)), "the last breakpoint to go")


@pytest.mark.parametrize("moment", ["attach", "detach"])
@pytest.mark.uprobes
def test_sigkill_while_the_kernel_patches_the_code(start_job, gputrace, moment):
    require_bpf()
    program = [*READY, "threads=2x50", "throw=ncclAllReduce"]
    job = start_job(program)
    job.wait_for("ready")
    for _ in range(3):
        if moment == "attach":
            tracer = await_patch(job.pid, lambda: gputrace.start("--pid", job.pid))
        else:
            tracer = gputrace.attach(job)
            await_patch(job.pid, functools.partial(tracer.signal, signal.SIGINT))
        os.killpg(tracer.pid, signal.SIGKILL)
        tracer.reap()
        assert_unpatched(job)
    job.open("go")
    assert job.results() == untraced(start_job, program)


@pytest.mark.parametrize("rounds", [6, pytest.param(100, marks=pytest.mark.slow)])
@pytest.mark.uprobes
def test_sigkill_at_random_moments(training, gputrace, rounds):
    began = time.monotonic()
    tracer = gputrace.attach(training, "--budget", "off")
    attach_time = time.monotonic() - began
    assert all(patched_bytes(pid) for pid in training.pids)
    held, moments = set(), random.Random(rounds)
    for round in range(rounds):
        if round > 0:
            budget = moments.choice(["off", "1%"])
            tracer = gputrace.start("--pid", ",".join(map(str, training.pids)), "--budget", budget)
            time.sleep(moments.uniform(0, 1.5 * attach_time))
        if round % 3 == 2:
            tracer.signal(signal.SIGINT)  # so that the kill lands while it detaches
            time.sleep(moments.uniform(0, 0.05))
        held |= bpf_objects(tracer.pid)
        tracer.signal(signal.SIGKILL)
        tracer.reap()
        assert_unpatched(training)
    assert {kind for kind, _ in held} == {"prog", "map", "link"}
    assert_released(held)


@pytest.mark.parametrize("cycles", [4, pytest.param(1000, marks=pytest.mark.slow)])
@pytest.mark.uprobes
def test_attach_and_detach_under_load(training, gputrace, cycles):
    held = set()
    for cycle in range(cycles):
        tracer = gputrace.attach(training, "--budget", "off" if cycle % 2 else "1%")
        held |= bpf_objects(tracer.pid)
        report = tracer.stop()
        assert (report.status, report.errors) == (0, []), f"cycle {cycle}"
        assert report.coverage("uprobes")["available"], f"cycle {cycle}"
        assert [patched_bytes(pid) for pid in training.pids] == [0, 0]
    assert_released(held)


@pytest.mark.uprobes
def test_two_tracers_and_an_agent_at_once(start_job, gputrace, tmp_path):
    require_bpf()
    program = [*READY, "threads=4x200", "throw=ncclAllReduce", "mark=done", "gate=end"]
    job = start_job(program)
    job.wait_for("ready")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    agent = gputrace.start(
        "agent", "--pid", job.pid, "--listen", address, "--state-dir", tmp_path / "state"
    )
    agent.wait_for(lambda: patched_bytes(job.pid), "its probes")
    tracers = [gputrace.attach(job, "--budget", "off") for _ in range(2)]
    job.open("go")
    job.wait_for("done")
    held = set().union(*(bpf_objects(tracer.pid) for tracer in [agent, *tracers]))
    assert agent.stop().status == 0
    for tracer in tracers:
        assert patched_bytes(job.pid) > 0, "one tracer took another's probes away"
        counts = tracer.stop().counts(job.pid)
        assert (counts["cuLaunchKernel"], counts["cuStreamSynchronize"]) == (800, 800)
    assert patched_bytes(job.pid) == 0
    assert_released(held)
    job.open("end")
    assert job.results() == untraced(start_job, program[:-1])


@pytest.mark.parametrize(
    "verb, calls", [("throw", 100), ("longjmp", 100), ("cancel", 10), ("backtrace", 1)]
)
@pytest.mark.uprobes
def test_unwinding_through_nccl_and_the_drivers_waits(start_job, gputrace, verb, calls):
    program = [*READY, *(f"{verb}={function}" for function in WAITS)]
    entered = assert_unharmed(start_job, gputrace, program)
    assert [entered[function] for function in WAITS] == [calls] * 3


@pytest.mark.uprobes
def test_throwing_through_perf_uprobes(start_job, gputrace):
    flags = ["--perf-uprobes", *FEW_PROBES]
    entered = assert_unharmed(start_job, gputrace, [*READY, "throw=ncclAllReduce"], *flags)
    assert entered["ncclAllReduce"] == 100


@pytest.mark.uprobes
def test_jumping_out_of_a_launch(start_job, gputrace):
    program = [*READY, "longjmp=cuLaunchKernelEx", "steps=3"]
    assert assert_unharmed(start_job, gputrace, program)["cuLaunchKernelEx"] == 103


@pytest.mark.parametrize("command", ["live", "snapshot", "agent"])
@pytest.mark.uprobes
def test_unwinding_through_a_launch(start_job, gputrace, tmp_path, command):
    """Each goes first in one rank, while no budget has yet taken a probe away."""
    require_bpf()
    verbs = ["backtrace", "cancel", "throw"]
    program = [*READY, *(f"{rank}:{verb}=cuLaunchKernel" for rank, verb in enumerate(verbs))]
    job = start_job([*program, "mark=done", "gate=end"], 3)
    job.wait_for("ready")
    words = {
        "live": ["--json"],
        "snapshot": ["snapshot", "--json", "--duration", "10m"],
        "agent": ["agent", "--listen", "127.0.0.1:0", "--state-dir", tmp_path / "state"],
    }
    tracer = gputrace.start(*words[command], "--pid", ",".join(map(str, job.pids)))
    tracer.wait_for_line("attached")
    assert all(map(patched_bytes, job.pids))
    job.open("go")
    job.wait_for("done")
    report = tracer.stop()
    if command != "agent":
        assert all(report.calls(pid)["cuLaunchKernel"]["entered"] for pid in job.pids)
    job.open("end")
    (backtrace,), cancelled, thrown = results = job.results()
    assert "cuLaunchKernel" in backtrace and "__libc_start_main" in backtrace
    assert (cancelled, thrown) == (["cancelled, unwound 10"], ["caught 100 unwound 100"])
    assert results == untraced(start_job, program, 3)


@pytest.mark.parametrize(
    "flags, whole",
    [
        (["--add", "cu*,nccl*"], True),
        (["--perf-uprobes", *FEW_PROBES], True),
        (["--uretprobes", "--no-uretprobes"], True),
        (["--no-uretprobes", "--uretprobes"], False),
    ],
    ids=["added", "perf-uprobes", "opted-out", "opted-in"],
)
@pytest.mark.uprobes
def test_only_uretprobes_replace_a_return_address(start_job, gputrace, flags, whole):
    program = [*READY, "backtrace=cuLaunchKernel", "backtrace=cuCtxGetDevice"]
    job = start_job(program)
    report = gputrace.follow(job, *flags)
    assert report.counts(job.pid)["cuLaunchKernel"] == 1
    ((launch, added),), ((plain_launch, plain_added),) = job.results(), untraced(start_job, program)
    assert added == plain_added
    # Some kernels are refused return probes.
    assert (launch == plain_launch) == (not report.coverage("uretprobes")["available"])
    assert ("--uretprobes" in (report.coverage("uretprobes")["reason"] or "")) == whole


@pytest.mark.uprobes
def test_a_seccomp_filter_that_kills_on_the_probes_system_calls(start_job, gputrace):
    program = ["seccomp", *READY, "threads=2x50", "throw=ncclAllReduce"]
    assert assert_unharmed(start_job, gputrace, program)["cuLaunchKernel"] == 100


@pytest.mark.uprobes
def test_the_main_thread_has_exited(start_job, gputrace):
    program = ["init", "leave-main-thread", *READY[1:], "threads=2x50", "throw=ncclAllReduce"]
    assert assert_unharmed(start_job, gputrace, program, *FEW_PROBES)["cuLaunchKernel"] == 100


@pytest.mark.uprobes
def test_the_main_thread_exits_under_the_probes(start_job, gputrace):
    """Perf uprobes end with it, so gputrace attaches anew."""
    leave = [*READY, "leave-main-thread", "throw=ncclAllReduce"]
    job = start_job([*leave, "gate=again", "threads=2x50"])
    job.wait_for("ready")
    tracer = gputrace.attach(job, "--budget", "off", *FEW_PROBES)
    job.open("go")
    tracer.wait_for_line("attached", times=2)
    job.open("again")
    assert tracer.finish().calls(job.pid)["cuLaunchKernel"]["entered"] == 100
    assert job.results() == untraced(start_job, [*leave, "threads=2x50"])


@pytest.mark.uprobes
def test_forked_workers_keep_no_breakpoint(start_job, gputrace):
    script = """
        import os
        def work():
            for _ in range(50):
                kernel(); sync()
            mark(f"forked {os.getpid()}"); gate("end"); kernel(); sync()
        comm = Comm(); mark("ready"); gate("go")
        workers = [fork(work) for _ in range(3)]
        mark(f"result {[os.waitpid(pid, 0)[1] for pid in workers]} {comm.sum(5)}")
        """
    job = start_job(script)
    job.wait_for("ready")
    tracer = gputrace.attach(job, "--budget", "off")
    job.open("go")
    job.wait_for("forked", times=3)
    assert patched_bytes(job.pid) > 0
    tracer.stop()
    assert [patched_bytes(int(pid)) for pid in job.marks("forked")] == [0, 0, 0]
    job.open("end")
    plain = start_job(script)
    plain.open("go")
    plain.open("end")
    assert job.results() == plain.results() == [["[0, 0, 0] 5"]]


def test_exec(start_job, gputrace):
    script = """
        import os, sys
        comm, left = Comm(str(sys.argv)), 5 - len(sys.argv)
        mark("ready"); gate("go")
        mark(f"result {comm.sum(left)}")
        if left:
            os.execv(sys.executable, [sys.executable, "-S", *sys.argv, "again"])
        """
    assert_unharmed(start_job, gputrace, script)


@pytest.mark.uprobes
def test_unloading_and_loading_the_library(start_job, gputrace):
    script = """
        import _ctypes
        sync(); mark("ready"); gate("go")
        for _ in range(30):
            kernel(0.002); sync()
            _ctypes.dlclose(libcuda()._handle); libcuda.cache_clear()
            assert "libcuda" not in open("/proc/self/maps").read()
        mark("result unloaded")
        """
    assert assert_unharmed(start_job, gputrace, script)["cuStreamSynchronize"] >= 1


def test_the_job_is_never_signalled_stopped_or_ptraced(start_job, gputrace):
    """A stop, by signal or by ptrace, would end its epoll_wait with EINTR."""
    job = start_job("""
        import ctypes, select, signal
        every = signal.valid_signals()
        signal.pthread_sigmask(signal.SIG_BLOCK, every)
        def wait():
            poller = select.epoll(); mark("polling")
            ctypes.CDLL(None).epoll_wait(poller.fileno(), ctypes.create_string_buffer(12), 1, -1)
        waiter = spawn(wait)
        kernel_until("end"); mark_when_waiting("waiting"); sync()
        mark(f"result {waiter.is_alive()} {list(signal.sigpending())}")
        """)
    job.wait_for("polling")
    job.wait_for("waiting")
    tracer = gputrace.attach(job, "--stuck-after", "300ms")
    tracer.wait_for_line("cuStreamSynchronize")
    assert all(thread["native_stack"] for thread in tracer.stop().process(job.pid)["threads"])
    job.open("end")
    assert job.results() == [["True []"]]


def test_a_stopped_job_stays_stopped_and_resumes(training, gputrace):
    training.signal(0, signal.SIGSTOP)
    stat = Path(f"/proc/{training.pid}/stat")
    wait_until(lambda: stat.read_text().split()[2] == "T", "the stop")
    report = gputrace.attach(training).stop()
    assert report.process(training.pid)["state"] == "stopped"
    assert stat.read_text().split()[2] == "T"
    training.signal(0, signal.SIGCONT)
