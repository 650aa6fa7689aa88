"""One scenario for each verdict, on the stand-in libraries, attached before and after the hang."""

import functools
import signal

import pytest
from harness import HAS_UPROBES
from scenarios import Hang, expect, own_host, program


@pytest.fixture
def hang(start_job, gputrace):
    return functools.partial(Hang, start_job, gputrace)


def without_rank_2(odd_step):
    return f"""
        comm = Comm()
        steps(comm, 37)
        if RANK == 2:
            {odd_step}  # odd
        comm.all_reduce()
        wait()
        """


def test_a_sleeping_rank_is_absent_and_its_saved_report_says_the_same(hang, gputrace, tmp_path):
    run = hang(without_rank_2("away(); time.sleep(600)"), 3, env={"STANDIN_WAIT": None})
    run.expect("rank_absent", [2], "AllReduce #38", f"sleeping at {run.line('# odd')}")
    assert "4 MiB, float32" in run.early.findings[0]["summary"]
    for report in run.reports:
        assert report.findings[0]["confidence"] == ("certain" if HAS_UPROBES else "likely")
        assert report.findings[0]["waiting_ranks"] == [0, 1]
        assert report.finding("stuck_call")["severity"] == "error"
        (tmp_path / "saved.json").write_text(report.stdout)
        again = gputrace.run("diagnose", "--json", tmp_path / "saved.json")
        assert again.findings == report.findings


def test_a_rank_that_computes_is_only_slow(hang):
    run = hang(without_rank_2("away(); compute()"), 3)
    run.expect("rank_slow", [2], "computing")
    assert run.early.errors == run.late.errors == []


def test_a_rank_that_writes_a_checkpoint_is_only_slow(hang):
    odd = (
        "away(); fd = os.open('ckpt.pt', os.O_WRONLY | os.O_CREAT); "
        "[(os.pwrite(fd, bytes(1 << 20), 0), time.sleep(0.01)) for _ in range(10**5)]"
    )
    run = hang(without_rank_2(odd), 3)
    run.expect("rank_slow", [2])
    assert run.early.errors == run.late.errors == []


def test_a_rank_that_writes_to_a_fifo_that_nobody_reads_is_absent(hang):
    odd = "os.mkfifo('ckpt.pt'); away(); os.write(os.open('ckpt.pt', os.O_RDWR), bytes(1 << 22))"
    run = hang(without_rank_2(odd), 3)
    run.expect("rank_absent", [2], str(run.job.folder / "ckpt.pt"))


def test_a_killed_rank_is_dead(hang):
    def kill(job):
        job.signal(2, signal.SIGKILL)
        job.wait([2])
        return [2]

    run = hang(without_rank_2("away(); hang()"), 3, then=kill)
    run.expect("rank_dead", [2])
    assert "SIGKILL" in run.early.findings[0]["summary"]


def test_a_stopped_rank(hang):
    run = hang(without_rank_2("away(); hang()"), 3, then=lambda job: job.signal(2, signal.SIGSTOP))
    run.expect("rank_stopped", [2])


def test_a_rank_in_teardown_after_running_out_of_memory(hang):
    body = """
        comm = Comm()
        steps(comm, 5)
        try:
            if RANK == 1:
                fail("cuMemAlloc_v2", 2)
            alloc(4096)
            comm.all_reduce()
            wait()
        finally:
            wait(comm.destroy)
        """
    # With a budget, perf uprobes would not see the result of a function's first call.
    run = hang(body, 3, flags=["--budget", "off"])
    run.expect("rank_in_teardown", [1], "AllReduce #6", "handling a GpuError")
    assert ("CUDA_ERROR_OUT_OF_MEMORY" in run.early.findings[0]["summary"]) == HAS_UPROBES


def test_a_rank_that_never_joins(hang):
    body = """
        if RANK == 1:
            away(); hang()
        wait(Comm)
        """
    hang(body, 3).expect("init_incomplete", [1])


def test_a_gpu_that_never_starts_the_collective(hang):
    run = hang(without_rank_2("kernel_until('never')"), 3, env=own_host)
    run.expect("gpu_stalled", [2], "AllReduce #38")


def test_a_stopped_transfer_and_not_the_rank_with_the_lowest_count(hang):
    body = """
        comm = Comm()
        steps(comm, 37)
        if RANK == 1:
            comm.stall()
        for _ in range(1 if RANK == 0 else 3):
            comm.all_reduce()
        wait(to_host)
        """
    hang(body, 3, env=own_host).expect("transfer_stalled", [1, 2], "AllReduce #38")


def test_waits_are_followed_across_communicators(hang):
    body = """
        world = Comm()
        pair = world.split(RANK // 2)
        steps(world, 3)
        if RANK == 3:
            away(); hang()
        pair.all_gather()
        if RANK == 2:
            wait()
        world.all_reduce()
        wait()
        """
    run = hang(body, 4)
    run.expect("rank_absent", [3])
    assert run.late.findings[0]["waiting_ranks"] == [0, 1, 2]


def test_peers_that_wait_in_connection_set_up(hang):
    body = """
        comm = Comm()
        if RANK == 0:
            away(); hang()
        wait(comm.all_reduce)
        """
    hang(body, 3, env={"STANDIN_RUNTIME_CONNECT": 1}).expect("rank_absent", [0])


def test_peers_that_poll_show_no_stuck_call(hang):
    body = """
        comm = Comm()
        steps(comm, 3)
        if RANK != 1:
            comm.all_reduce()
        done = record_event()
        away()
        while RANK == 1 or libcuda().cuEventQuery(done):
            time.sleep(0.05)
        """
    hang(body, 3).expect("rank_absent", [1], "AllReduce #4")


def test_an_unknown_nccl_still_gets_its_stacks_compared(hang):
    run = hang(without_rank_2("away(); time.sleep(600)"), 3, nccl="opaque")
    run.expect("rank_absent", [2], run.line("# odd"))
    assert run.late.findings[0]["confidence"] == "possible"


# Ways to blame the wrong rank


def test_forked_workers_are_not_ranks_even_as_orphans(hang):
    body = """
        comm = Comm()
        steps(comm, 2)
        fork(os.read, os.pipe()[0], 1)
        steps(comm, 5)
        if RANK == 1:
            away(); hang()
        comm.all_reduce()
        wait()
        """
    run = hang(body, 2)
    run.expect("rank_absent", [1])
    for report in run.reports:
        assert [c["pid"] for c in report.findings[0]["culprits"]] == [run.job.pids[1]]
        assert report.document["reach"][0]["ranks_seen"] == 2
    run.job.signal(1, signal.SIGKILL)
    run.job.wait([1])
    expect(run.look_again(run.job.pids[0]), "rank_dead", [1])


def test_the_lowest_count_is_not_blamed_without_step_counters(hang):
    body = """
        comm = Comm()
        steps(comm, 5)
        if RANK == 1:
            kernel_until("never")
        for _ in range(1 if RANK == 0 else 3):
            comm.all_reduce()
        wait(to_host)
        """
    hang(body, 3).expect("unexplained_stall", [], "AllReduce #6")


def test_the_idle_root_of_a_broadcast_is_not_blamed(hang):
    body = """
        comm = Comm()
        steps(comm, 5)
        if RANK != 0:
            kernel_until("never")
        comm.broadcast(root=0)
        if RANK == 0:
            sync(); away(); hang()
        wait()
        """
    hang(body, 3).expect("unexplained_stall", [], "Broadcast #6")


def test_gaps_in_sampling_make_no_mismatch_and_no_stuck_call(start_job, gputrace):
    body = """
        comm = Comm()
        mark("training")
        while not comm.sum(is_open("end")):
            for size in range(1, 200):
                comm.all_reduce(size)
                comm.all_gather(size)
            sync()
        comm.destroy()
        """
    job = start_job(program(body), 2)
    job.open("go")
    job.wait_for("training")
    report = gputrace.watch(job, "--budget", "0.01%", duration="2500ms", stuck_after="2s")
    assert any(call["sampled"] < 1 for call in report.calls(job.pid).values()) == HAS_UPROBES
    assert (report.errors, report.status) == ([], 0)


# Healthy jobs


def test_a_healthy_pipeline_from_start_up_to_shut_down(start_job, gputrace):
    body = """
        comm = Comm()
        for step in range(5):
            for micro in range(3):
                if (RANK, step, micro) == (0, 3, 0):
                    compute(until="stage")
                if RANK == 0:
                    comm.send(1)
                elif RANK == 1:
                    comm.recv(0); comm.send(2, 64); comm.send(2, 32)
                else:
                    comm.recv(1, 64); comm.recv(1, 32)
                sync()
        comm.destroy()
        """
    job = start_job(program(body), 3, env={"STANDIN_WAIT": "sleep"})
    job.wait_for("ready")
    whole = gputrace.attach(job, "--stuck-after", "600ms")
    midway = gputrace.attach(job, "--stuck-after", "600ms")
    job.open("go")
    midway.wait_for_line("stuck", times=2)
    expect(midway.stop(), "rank_slow", [0], "the Send to rank 1" if HAS_UPROBES else "computing")
    job.open("stage")
    report = whole.finish()
    assert (report.errors, report.status) == ([], 0)
