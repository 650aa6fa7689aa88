"""Counts, errors, bytes and latencies, against what the job is known to have done."""

import json
import re
import signal
import statistics

import pytest

pytestmark = pytest.mark.uprobes

READY = ["mark=ready", "gate=go"]
# Each perf uprobe takes the kernel some 50 ms to remove.
PERF_UPROBES = ["--perf-uprobes", "--drop", "nccl*,cuCtx*,cuMem[!c]*,cuModule*"]
ROUND_TRIP = [
    "cuMemcpyHtoDAsync_v2",
    "cuLaunchKernel",
    "cuMemcpyDtoHAsync_v2",
    "cuStreamSynchronize",
]


@pytest.mark.parametrize(
    "cuda, flags",
    [(None, []), ("push", []), ("stripped", []), (None, PERF_UPROBES), (None, ["--uretprobes"])],
    ids=["endbr64", "push", "stripped", "perf-uprobes", "uretprobes"],
)
def test_counts_are_exact_under_many_threads(start_job, gputrace, cuda, flags):
    job = start_job([*READY, "threads=24x200"], cuda=cuda)
    report = gputrace.follow(job, *flags)
    assert report.counts(job.pid) == dict.fromkeys(ROUND_TRIP, 4800)
    for function in ROUND_TRIP:
        call = report.calls(job.pid)[function]
        assert sum(bucket["count"] for bucket in call["histogram"]) == 4800
        assert (call["entered"], call["errors"], call["sampled"]) == (4800, 0, 1.0)
    assert not any(report.host["losses"].values())
    assert (report.status, report.errors) == (0, [])


def test_ranks_on_perf_uprobes_keep_their_own_returns(start_job, gputrace):
    job = start_job(["init", *READY, "steps=5"], 2)
    report = gputrace.follow(job, "--perf-uprobes", "--uretprobes", "--drop", "cu[!L]*,nccl[!A]*")
    expected = {"ncclAllReduce": 5, "cuLaunchKernelEx": 5}
    assert [report.counts(pid) for pid in job.pids] == [expected] * 2


def test_nested_calls_each_count_once(start_job, gputrace):
    job = start_job(["init", *READY, "nest=cuStreamSynchronize", "nest=ncclAllReduce"])
    expected = {"cuStreamSynchronize": 500, "ncclAllReduce": 500, "cuLaunchKernelEx": 500}
    assert gputrace.follow(job).counts(job.pid) == expected


def test_each_form_of_a_function_counts_under_its_exported_name(start_job, gputrace):
    job = start_job("""
        from ctypes import *
        comm, memory, four = Comm(), create_string_buffer(4), c_size_t(4)
        mark("ready"); gate("go")
        cuda("cuStreamSynchronize_ptsz", None)
        cuda("cuCtxSynchronize_v2", None)
        cuda("cuMemcpyHtoD_v2_ptds", memory, memory, four)
        cuda("cuMemcpyDtoHAsync_v2_ptsz", memory, memory, four, None)
        cuda("cuCtxGetDevice", byref(c_int()))
        nccl("pncclAllReduce", None, None, four, FLOAT32, SUM, comm.handle, c_void_p())
        nccl("ncclBcast", None, four, FLOAT32, 0, comm.handle, None)
        """)
    assert gputrace.follow(job).counts(job.pid) == {
        "cuStreamSynchronize_ptsz": 1,
        "cuCtxSynchronize_v2": 1,
        "cuMemcpyHtoD_v2_ptds": 1,
        "cuMemcpyDtoHAsync_v2_ptsz": 1,
        "ncclAllReduce": 1,
        "ncclBroadcast": 1,
        "cuLaunchKernelEx": 2,
    }


def test_a_return_without_its_entry_is_not_counted(start_job, gputrace):
    job = start_job("""
        kernel_until("go"); mark_when_waiting("ready"); sync()
        for _ in range(10):
            sync()
        """)
    call = gputrace.follow(job).calls(job.pid)["cuStreamSynchronize"]
    assert (call["entered"], call["count"]) == (10, 10)


def test_an_entry_without_its_return_does_not_spoil_later_calls(start_job, gputrace):
    verbs = ["throw=ncclAllReduce", "longjmp=cuStreamSynchronize", "steps=7"]
    job = start_job(["init", *READY, *verbs])
    calls = gputrace.follow(job).calls(job.pid)
    for function in ("ncclAllReduce", "cuStreamSynchronize"):
        assert (calls[function]["entered"], calls[function]["count"]) == (107, 7)


JUMPS = """
    import ctypes, time
    driver = libcuda()
    nap = ctypes.CFUNCTYPE(ctypes.c_int)(lambda: time.sleep(0.002) or 0)
    mark("ready"); gate("go")
    """


def test_a_launch_is_timed_through_its_tail_calls_or_not_at_all(start_job, gputrace, tmp_path):
    calls = """for name in ["LaunchKernel", "LaunchKernelEx", "GraphLaunch", "StreamQuery"] * 5:
        getattr(driver, "cu" + name)(nap)
    """
    job = start_job(JUMPS + calls, cuda="jumps")
    calls = gputrace.follow(job, "-o", tmp_path / "saved.json").calls(job.pid)
    assert {name: (call["entered"], call["count"]) for name, call in calls.items()} == {
        "cuLaunchKernel": (10, 10),
        "cuLaunchKernelEx": (5, 5),
        "cuGraphLaunch": (5, 0),
    }
    assert min(calls[name]["p50_ns"] for name in ("cuLaunchKernel", "cuLaunchKernelEx")) > 1.8e6
    untimed = calls["cuGraphLaunch"]
    assert (untimed["p50_ns"], untimed["sampled"], untimed["counted"]) == (None, 0, 1)
    text = gputrace.run("diagnose", tmp_path / "saved.json").stdout
    assert re.search(r"cuGraphLaunch +5 .*not timed", text) and "Sampled" not in text


def test_a_shared_ret_does_not_end_an_abandoned_launch(start_job, gputrace):
    job = start_job(JUMPS + "driver.standinAbandonLaunchThenQuery()", cuda="jumps")
    call = gputrace.follow(job).calls(job.pid)["cuLaunchKernel"]
    assert (call["entered"], call["count"], call["max_ns"]) == (1, 0, None)


def test_percentiles_are_within_a_tenth_of_the_jobs_own(start_job, gputrace):
    script = """
        import json, time
        libcuda(); mark("ready"); gate("go")
        took = []
        for seconds in [0.008] * 30 + [0.2]:
            kernel(seconds)
            start = time.monotonic_ns()
            sync()
            took.append(time.monotonic_ns() - start)
        mark(f"result {json.dumps(took)}")
        """
    job = start_job(script, env={"STANDIN_WAIT": "sleep"})
    call = gputrace.follow(job).calls(job.pid)["cuStreamSynchronize"]
    took = json.loads(job.wait_for("result"))
    assert call["p50_ns"] == pytest.approx(statistics.median(took), rel=0.1)
    assert call["p99_ns"] == pytest.approx(max(took), rel=0.1)
    assert call["max_ns"] == pytest.approx(max(took), rel=0.1)
    assert 0.8 * sum(took) < call["total_ns"] <= sum(took)


def test_errors_have_names_and_bytes_add_up(start_job, gputrace):
    job = start_job("""
        from contextlib import suppress
        comm = Comm()
        mark("ready"); gate("go")
        for size in (1000, 24, 1 << 40, 1 << 41):
            with suppress(GpuError):
                alloc(size)
        to_device(4096); to_device(4); to_host(100)
        comm.all_reduce(1000, FLOAT32); comm.all_reduce(10, BFLOAT16)
        fail("cuStreamSynchronize", 719, times=3)
        for _ in range(5):
            with suppress(GpuError):
                sync()
        illegal_address()
        for call in (sync, comm.broadcast):
            with suppress(GpuError):
                call()
        """)
    calls = gputrace.follow(job).calls(job.pid)
    assert {name: call["errors_by_name"] for name, call in calls.items() if call["errors"]} == {
        "cuMemAlloc_v2": {"CUDA_ERROR_OUT_OF_MEMORY": 2},
        "cuStreamSynchronize": {"CUDA_ERROR_LAUNCH_FAILED": 3, "CUDA_ERROR_ILLEGAL_ADDRESS": 1},
        "cuLaunchKernelEx": {"CUDA_ERROR_ILLEGAL_ADDRESS": 1},
        "ncclBroadcast": {"ncclUnhandledCudaError": 1},
    }
    assert (calls["cuStreamSynchronize"]["count"], calls["cuStreamSynchronize"]["errors"]) == (6, 4)
    assert calls["cuMemAlloc_v2"]["bytes"] == 1024
    assert calls["cuMemcpyHtoDAsync_v2"]["bytes"] == 4100
    assert calls["cuMemcpyDtoHAsync_v2"]["bytes"] == 100
    assert calls["ncclAllReduce"]["bytes"] == 4020
    assert calls["cuStreamSynchronize"]["bytes"] is None


def test_in_progress_is_not_an_error(start_job, gputrace):
    job = start_job("""
        comm = Comm(blocking=False); comm.wait()
        mark("ready"); gate("go")
        comm.all_reduce(); comm.wait()
        """)
    call = gputrace.follow(job).calls(job.pid)["ncclAllReduce"]
    assert (call["count"], call["errors"]) == (1, 0)


def test_functions_are_added_and_dropped_by_glob(start_job, gputrace):
    job = start_job("""
        libcuda(); mark("ready"); gate("go")
        cuda("cuEventQuery", record_event())
        to_device(); to_host(); sync()
        """)
    report = gputrace.follow(job, "--add", "cuEvent[QR]*", "--drop", "cuMemcpy*")
    expected = {"cuEventRecord": 1, "cuEventQuery": 1, "cuStreamSynchronize": 1}
    assert report.counts(job.pid) == expected


def test_another_job_on_the_same_library_is_not_counted(start_job, gputrace):
    other = start_job(["init", "train-until=end"])
    other.wait_for("training")
    job = start_job(["init", *READY, "steps=5"])
    report = gputrace.follow(job)
    assert [process["pid"] for process in report.processes] == [job.pid]
    assert report.counts(job.pid)["cuStreamSynchronize"] == 5


def test_the_budget_sheds_probes_and_a_stuck_call_is_still_caught(start_job, gputrace):
    job = start_job("""
        import time
        sync(); call = libcuda().cuStreamSynchronize
        mark("ready"); gate("go")
        made, end = 0, time.thread_time() + 1
        while time.thread_time() < end:
            for _ in range(1000):
                call(None)
            made += 1000
        mark(f"made {made}")
        kernel_until("never"); sync()
        """)
    job.wait_for("ready")
    tracer = gputrace.attach(job, "--budget", "1%", "--stuck-after", "500ms")
    job.open("go")
    made = int(job.wait_for("made"))
    tracer.wait_for_line("cuStreamSynchronize")
    report = tracer.stop()

    # A probe costs more than this whole call, so 1% of the time pays for few of them.
    call = report.calls(job.pid)["cuStreamSynchronize"]
    assert 0 < call["count"] <= call["entered"] < 0.1 * made
    assert call["sampled"] < 1 and call["counted"] < 1
    (thread,) = report.stuck_threads(job.pid)
    assert thread["call"]["function"] == "cuStreamSynchronize"
    assert report.status == 1


def test_a_stopped_tracer_holds_nothing_up_and_counts_what_it_lost(start_job, gputrace):
    job = start_job(["init", *READY, "steps=30000", "mark=done", "hang"])
    job.wait_for("ready")
    tracer = gputrace.attach(job, "--budget", "off", "--drop", "cu*")
    tracer.signal(signal.SIGSTOP)
    job.open("go")
    job.wait_for("done")
    tracer.signal(signal.SIGCONT)
    report = tracer.stop()
    assert report.counts(job.pid) == {"ncclAllReduce": 30000}
    assert any(report.host["losses"].values())
