"""The verdict needs no probe. That is arm64's default, so its virtual machine runs these too."""

import os
import signal
import struct
import subprocess
import sys

import pytest
from harness import IS_ARM64, ROOT, frames, patched_bytes
from scenarios import STUCK_AFTER, expect, own_host, program

OFF = [] if IS_ARM64 else ["--no-uprobes"]

ABSENT = """
    comm = Comm()
    steps(comm, 3)
    if RANK == 1:
        away(); time.sleep(600)  # odd
    comm.all_reduce()
    wait()
    """


def test_a_hung_job_gets_its_verdict_and_no_breakpoint(start_job, gputrace):
    job = start_job(program(ABSENT), 2, env={"STANDIN_WAIT": "sleep"})
    job.open("go")
    job.wait_for("hung")
    tracer = gputrace.attach(job, *OFF, "--stuck-after", "1s")
    tracer.wait_for_line("cuStreamSynchronize")
    assert [patched_bytes(pid) for pid in job.pids] == [0, 0]
    report = tracer.stop()
    expect(report, "rank_absent", [1], "AllReduce #4", f"train.py:{job.line_of('# odd')}")
    assert "uprobes" in report.coverage("uprobes")["reason"]
    for feature in "task_iterator", "exits", "crashes", "nccl_memory", "python_stacks":
        assert report.coverage(feature)["available"], report.coverage(feature)
    for pid in job.pids:
        assert report.calls(pid) == {}
        assert not report.thread(pid)["native_stack_truncated"]
        assert "Py_BytesMain" in frames(report.thread(pid)["native_stack"])


@pytest.fixture
def verdict(start_job, gputrace):
    """The report on a scenario whose ranks have a communicator when we come."""

    def run(body, ranks, kind, env=lambda rank: {}):
        source = program(body, before="comm = Comm()")
        job = start_job(source, ranks, env=lambda rank: {"STANDIN_WAIT": "sleep", **env(rank)})
        job.wait_for("ready")
        tracer = gputrace.attach(job, *OFF, "--stuck-after", STUCK_AFTER)
        job.open("go")
        job.wait_for("hung")
        tracer.wait_for_line(f"{kind}:")
        return tracer.stop()

    return run


def test_nccls_last_warning_names_the_cuda_error(verdict):
    body = """
        steps(comm, 5)
        try:
            if RANK == 1:
                illegal_address(); sync()
        except GpuError:
            pass
        try:
            comm.all_reduce()
        except GpuError:
            away(); hang()
        wait()
        """
    report = verdict(body, 3, "gpu_error")
    expect(report, "gpu_error", [1], "CUDA_ERROR_ILLEGAL_ADDRESS", "unhandled cuda error")


def test_a_rank_that_ends_between_two_readings_missed_the_open_collective(verdict):
    body = """
        steps(comm, 20)
        if RANK == 1:
            away(); os._exit(0)
        comm.all_reduce()
        wait()
        """
    report = verdict(body, 2, "rank_dead", own_host)
    expect(report, "rank_dead", [1], "status 0", "never launched AllReduce #21")


@pytest.mark.slow
def test_the_network_shows_a_send_to_the_wrong_peer(verdict):
    body = """
        steps(comm, 3)
        comm.send(1) if RANK == 0 else comm.send(2) if RANK == 1 else comm.recv(0)
        wait()
        """
    expect(verdict(body, 3, "order_deadlock", own_host), "order_deadlock", [0, 1, 2])


@pytest.mark.slow
def test_the_network_shows_launches_in_opposite_orders(verdict):
    body = """
        comms = [comm, Comm("other")]
        for one in comms[::-1] if RANK else comms:
            one.all_reduce(stream=new_stream())
        wait(sync_device)
        """
    report = verdict(body, 2, "order_deadlock", lambda r: {"STANDIN_EXCLUSIVE": 1, **own_host(r)})
    expect(report, "order_deadlock", [0, 1], "opposite orders")


@pytest.mark.slow
@pytest.mark.skipif(IS_ARM64, reason="there, that is how they run anyway")
@pytest.mark.parametrize("subject", ["scenarios", "scenarios_reported", "wait_verdicts"])
def test_every_scenario(subject):
    command = [sys.executable, "-B", "-m", "pytest", "-p", "no:cacheprovider"]
    env = {**os.environ, "GPUTRACE_TEST_FLAGS": "--no-uprobes"}
    subprocess.run([*command, f"tests/e2e/test_{subject}.py"], cwd=ROOT, env=env, check=True)


# On arm64 the program and the driver sign their return addresses.
@pytest.mark.parametrize("flags", [OFF, ["--no-bpf"]], ids=["iterator", "procfs"])
@pytest.mark.parametrize("manner", ["spin", "sleep", "disk"])
def test_a_waiting_thread_has_its_whole_stack(start_job, gputrace, manner, flags):
    verbs = ["init", "kernel=600000", "mark-when-waiting=hung", "sync"]
    job = start_job(verbs, env={"STANDIN_WAIT": manner})
    job.wait_for("hung")
    tracer = gputrace.attach(job, *flags, "--stuck-after", "500ms")
    tracer.wait_for_line("cuStreamSynchronize")
    (thread,) = tracer.stop().stuck_threads(job.pid)
    names = [str(name).split("(")[0] for name in frames(thread["native_stack"])]
    landmarks = ["standin::wait_until", "cuStreamSynchronize", "main", "_start"]
    assert [name for name in names if name in landmarks] == landmarks, names
    assert not thread["native_stack_truncated"]


@pytest.mark.skipif(not IS_ARM64, reason="only arm64 signs return addresses")
def test_the_return_addresses_of_such_a_thread_are_signed(start_job):
    verbs = ["init", "kernel=600000", "mark-when-waiting=hung", "sync"]
    job = start_job(verbs, env={"STANDIN_WAIT": "sleep"})
    job.wait_for("hung")
    with open(f"/proc/{job.pid}/maps") as maps:
        rows = [line.split() for line in maps]
    ranges = [(range(*(int(end, 16) for end in row[0].split("-"))), row) for row in rows]
    (stack,) = [span for span, row in ranges if row[-1] == "[stack]"]
    code = [span for span, row in ranges if "x" in row[1] and "/standin" in row[-1]]
    with open(f"/proc/{job.pid}/mem", "rb", buffering=0) as memory:
        words = struct.iter_unpack("Q", os.pread(memory.fileno(), len(stack), stack.start))
    signed = [word for (word,) in words if word >> 48]
    assert any(word % (1 << 48) in span for word in signed for span in code)


@pytest.mark.parametrize("flags", [OFF, ["--no-bpf"]], ids=["iterator", "procfs"])
def test_a_thread_in_a_signal_handler_shows_what_it_interrupted(start_job, gputrace, flags):
    body = """
        import ctypes, signal
        libc = ctypes.CDLL(None)
        handler = ctypes.CFUNCTYPE(None, ctypes.c_int)(lambda _: (mark("inside"), hang()))
        libc.signal(signal.SIGUSR1, handler)
        kernel_until("never"); mark_when_waiting("waiting")
        sync()
        """
    job = start_job(body, env={"STANDIN_WAIT": "sleep"})
    job.wait_for("waiting")
    job.signal(0, signal.SIGUSR1)
    job.wait_for("inside")
    thread = gputrace.snapshot(job, *flags).thread(job.pid)
    assert "cuStreamSynchronize" in frames(thread["native_stack"])
    assert not thread["native_stack_truncated"]
