"""Calls that stay open, whether they began before or after we attached."""

import pytest
from harness import HAS_UPROBES, frames

SECOND = 10**9
STATES = {"spin": "running", "sleep": "sleeping", "disk": "disk_sleep"}

COPY_BEHIND_A_KERNEL = """
    def load_batch():
        to_device(12345)  # stuck here
    for _ in range(300):
        load_batch()
    mark("ready"); gate("go")
    kernel_until("release"); mark_when_waiting("waiting")
    load_batch()
    mark("released"); hang()
    """


def start_hung(start_job, **options):
    job = start_job(COPY_BEHIND_A_KERNEL, **options)
    job.open("go")
    job.wait_for("waiting")
    return job


def assert_stuck_in_the_copy(report, job):
    (thread,) = report.stuck_threads(job.pid)
    assert (thread["tid"], thread["call"]["function"]) == (job.pid, "cuMemcpyHtoDAsync_v2")
    assert thread["call"]["age_ns"] >= SECOND // 2
    native = frames(thread["native_stack"])
    assert native.index("cuMemcpyHtoDAsync_v2") < native.index("Py_BytesMain")
    assert not thread["native_stack_truncated"]
    (caller,) = [frame for frame in thread["python_stack"] if frame["function"] == "load_batch"]
    assert caller["line"] == job.line_of("# stuck here")
    assert report.finding("stuck_call")["severity"] == "error"
    assert report.status == 1
    return thread


@pytest.mark.parametrize("manner", STATES)
def test_stuck_after_we_attached(start_job, gputrace, manner):
    job = start_job(COPY_BEHIND_A_KERNEL, env={"STANDIN_WAIT": manner})
    job.wait_for("ready")
    tracer = gputrace.attach(job, "--stuck-after", "500ms")
    job.open("go")
    tracer.wait_for_line("cuMemcpyHtoDAsync_v2")
    thread = assert_stuck_in_the_copy(tracer.stop(), job)
    assert thread["state"] == STATES[manner]
    assert thread["call"]["age_is_lower_bound"] != HAS_UPROBES
    if HAS_UPROBES:
        assert thread["call"]["arguments"]["bytes"] == 12345
    assert any(
        str(name).startswith("standin::wait_until(") for name in frames(thread["native_stack"])
    )


@pytest.mark.parametrize("manner", STATES)
def test_stuck_before_we_attached_in_a_stripped_library(start_job, gputrace, manner):
    job = start_hung(start_job, env={"STANDIN_WAIT": manner}, cuda="stripped")
    tracer = gputrace.attach(job, "--stuck-after", "500ms")
    tracer.wait_for_line("cuMemcpyHtoDAsync_v2")
    thread = assert_stuck_in_the_copy(tracer.stop(), job)
    assert thread["state"] == STATES[manner]
    assert thread["call"]["age_is_lower_bound"]
    assert thread["call"]["confirmed_by_probe"] == HAS_UPROBES
    assert thread["call"]["arguments"] is None
    # A frame without a symbol must not borrow the name of the export before it.
    driver = [frame for frame in thread["native_stack"] if frame["module"] == "libcuda.so.1"]
    assert set(frames(driver)) == {None, "cuMemcpyHtoDAsync_v2"}


@pytest.mark.parametrize("manner", ["spin", "sleep"])
def test_stuck_calls_are_found_without_bpf(start_job, gputrace, manner):
    job = start_hung(start_job, env={"STANDIN_WAIT": manner})
    tracer = gputrace.attach(job, "--no-bpf", "--stuck-after", "500ms")
    tracer.wait_for_line("cuMemcpyHtoDAsync_v2")
    report = tracer.stop()
    assert not assert_stuck_in_the_copy(report, job)["call"]["confirmed_by_probe"]
    assert report.finding("stuck_call")["confidence"] != "certain"
    assert report.calls(job.pid) == {}
    absent = [entry for entry in report.host["coverage"] if not entry["available"]]
    assert any("--no-bpf" in entry["reason"] for entry in absent)


def test_a_spinning_thread_is_sampled_without_address_randomisation(start_job, gputrace):
    """Clusters often turn it off. The main stack then ends where the address space does."""
    job = start_hung(start_job, prefix=["setarch", "--addr-no-randomize"])
    assert_stuck_in_the_copy(gputrace.snapshot(job, "--no-bpf", "--duration", "2s"), job)


def test_snapshot_finds_a_hang_and_is_not_certain(start_job, gputrace):
    job = start_hung(start_job)
    report = gputrace.snapshot(job)
    assert_stuck_in_the_copy(report, job)
    assert all(finding["confidence"] != "certain" for finding in report.errors)


@pytest.mark.parametrize("before", [False, True], ids=["seen-to-begin", "stuck-before"])
def test_a_stuck_call_that_returns_after_all(start_job, gputrace, before):
    job = start_hung(start_job) if before else start_job(COPY_BEHIND_A_KERNEL)
    job.wait_for("ready")
    tracer = gputrace.attach(job, "--stuck-after", "500ms")
    job.open("go")
    tracer.wait_for_line("cuMemcpyHtoDAsync_v2")
    job.open("release")
    tracer.wait_for_line("cuMemcpyHtoDAsync_v2", "returned")
    report = tracer.stop()
    assert report.stuck_threads(job.pid) == []
    (call,) = report.process(job.pid)["returned_calls"]
    # Perf uprobes time a function only from its second call.
    untimed = before or not HAS_UPROBES or not report.coverage("uprobe_multi")["available"]
    assert (call["function"], call["duration_is_lower_bound"]) == ("cuMemcpyHtoDAsync_v2", untimed)
    assert call["duration_ns"] >= SECOND // 2
    assert (report.status, report.errors) == (0, [])


@pytest.mark.uprobes
def test_the_stack_is_whole_under_a_return_probe(start_job, gputrace):
    job = start_job("""
        comm = Comm(); mark("ready"); gate("go")
        kernel_until("never")
        while True:
            comm.all_reduce(77)
        """)
    job.wait_for("ready")
    tracer = gputrace.attach(job, "--uretprobes", "--budget", "off", "--stuck-after", "500ms")
    job.open("go")
    tracer.wait_for_line("ncclAllReduce")
    (thread,) = tracer.stop().stuck_threads(job.pid)
    call, native = thread["call"], frames(thread["native_stack"])
    assert (call["function"], call["inner_function"]) == ("ncclAllReduce", "cuLaunchKernelEx")
    assert (call["arguments"]["count"], call["arguments"]["datatype"]) == (77, "float32")
    order = [native.index(name) for name in ("cuLaunchKernelEx", "ncclAllReduce", "Py_BytesMain")]
    assert order == sorted(order)


@pytest.mark.uprobes
def test_a_call_left_by_an_exception_or_a_jump_is_not_stuck(start_job, gputrace):
    leave = ["throw=ncclAllReduce", "longjmp=cuStreamSynchronize"]
    job = start_job(["init", "mark=ready", "gate=go", *leave, "hang"])
    job.wait_for("ready")
    tracer = gputrace.attach(job, "--budget", "off", "--stuck-after", "300ms", "--duration", "2s")
    job.open("go")
    report = tracer.finish()
    assert report.calls(job.pid)["cuStreamSynchronize"]["entered"] == 100
    assert report.thread(job.pid)["call"] is None
    assert report.status == 0


@pytest.mark.parametrize("budget", ["1%", "0.001%"])
def test_a_job_that_is_nearly_always_in_one_sync_is_not_stuck(start_job, gputrace, budget):
    job = start_job("""
        sync(); mark("ready")
        while True:
            kernel(0.02); sync()
        """)
    job.wait_for("ready")
    report = gputrace.watch(job, "--budget", budget, duration="3s", stuck_after="1s")
    if HAS_UPROBES:
        assert report.calls(job.pid)["cuStreamSynchronize"]["entered"] > 0
    assert report.stuck_threads(job.pid) == report.process(job.pid)["returned_calls"] == []
    assert (report.status, report.errors) == (0, [])


@pytest.mark.parametrize(
    "function", ["ncclCommWindowRegister", "ncclDevCommCreate", "ncclCommRegister"]
)
def test_any_function_of_nccl_is_a_call_to_be_stuck_in(start_job, gputrace, function):
    script = f"""
        comm = Comm(); comm.barrier()
        if RANK == 1:
            mark("ready"); hang()
        mark_when_waiting("ready"); nccl("{function}", comm.handle, None, None, None, 0)
        """
    job = start_job(script, 2)
    job.wait_for("ready")
    tracer = gputrace.attach(job, "--stuck-after", "500ms")
    tracer.wait_for_line("stuck in", function)
    report = tracer.stop()
    (thread,) = report.stuck_threads(job.pids[0])
    assert thread["call"]["function"] == function
    assert thread["call"]["confirmed_by_probe"] == (HAS_UPROBES and function != "ncclCommRegister")
    assert report.stuck_threads(job.pids[1]) == []
    assert report.status == 1
