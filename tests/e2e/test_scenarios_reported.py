"""Hangs that people have reported in public, rebuilt on the stand-in libraries."""

import functools
import os
import signal
from pathlib import Path

import pytest
from harness import HAS_UPROBES, wait_until
from harness.agent import Host, children_of
from scenarios import LATE_WATCH, STUCK_AFTER, Hang, culprits, expect, program

STRICT = {"STANDIN_STRICT": 1}
EXCLUSIVE = {"STANDIN_EXCLUSIVE": 1}


@pytest.fixture
def hang(start_job, gputrace):
    return functools.partial(Hang, start_job, gputrace)


# Ranks issue different collectives


def test_uneven_shards_leave_one_rank_waiting_for_those_that_finished(hang):
    body = """
        steps(comm, 5)
        if RANK == 0:
            comm.all_reduce()
            wait()
        away()
        """
    run = hang(body, 3, before="comm = Comm()", then=lambda job: job.wait([1, 2]) and [1, 2])
    run.expect("rank_dead", [1, 2])
    assert "status 0" in run.early.findings[0]["summary"]


def test_only_rank_0_validates(hang):
    body = """
        comm = Comm()
        steps(comm, 5)
        if RANK == 0:
            comm.broadcast()
        comm.all_reduce(1)
        wait()
        """
    hang(body, 3, env=STRICT).expect("collective_mismatch", [0], "#6", "Broadcast")


def test_a_wrong_collective_hangs_the_others_much_later(hang):
    body = """
        comm = Comm()
        steps(comm, 37)
        comm.broadcast() if RANK == 2 else comm.all_reduce()
        steps(comm, 21)
        comm.all_reduce()
        if RANK == 2:
            sync(); away(); hang()
        wait()
        """
    run = hang(body, 3)
    run.expect("collective_mismatch", [2], "Broadcast")
    assert run.early.findings[0]["position"] == (38 if HAS_UPROBES else None)


def test_a_wrong_size_is_reported_although_the_job_finishes(start_job, gputrace):
    body = """
        comm = Comm()
        steps(comm, 37)
        comm.all_reduce(3 * COUNT if RANK == 2 else COUNT)
        steps(comm, 200)
        comm.destroy()
        """
    report = gputrace.follow(start_job(program(body), 3))
    if HAS_UPROBES:
        assert expect(report, "collective_mismatch", [2], "12 MiB")["position"] == 38
    else:
        # NCCL's memory has only the last few, so it takes a lucky reading.
        assert all(culprits(finding) == {2} for finding in report.findings)
        assert not report.coverage("uprobes")["available"]


def test_a_rank_skips_an_expert(hang):
    body = """
        comm = Comm()
        for expert in range(4):
            if (RANK, expert) != (1, 1):
                comm.reduce_scatter()
        comm.all_reduce()
        wait()
        """
    hang(body, 3, env=STRICT).expect("collective_mismatch", [1], "#4", "ReduceScatter")


def test_gathering_predictions_of_different_lengths(hang):
    body = """
        comm = Comm()
        steps(comm, 3)
        comm.all_gather(658 if RANK == 1 else 350)
        wait(to_host)
        """
    hang(body, 3, env=STRICT).expect("collective_mismatch", [1], "size", "#4")


def test_batched_sends_pair_with_the_wrong_receives(hang):
    body = """
        comm = Comm()
        with group():
            for count in (100, 200) if RANK == 0 else (200, 100):
                comm.send(1, count) if RANK == 0 else comm.recv(0, count)
        wait()
        """
    run = hang(body, 2, env=STRICT)
    run.expect_by_history("collective_mismatch", [0, 1], "400 B", "800 B")


def test_one_rank_of_a_ring_sends_to_the_wrong_peer(hang):
    body = """
        comm = Comm()
        for step in range(5):
            with group():
                comm.send(0 if (RANK, step) == (1, 3) else (RANK + 1) % 3)
                comm.recv((RANK - 1) % 3)
            if step == (4 if RANK == 0 else 3):
                wait()
            sync()
        """
    run = hang(body, 3)
    run.expect_by_history("collective_mismatch", [1], "peer")


def test_a_barrier_on_a_guessed_device_starts_a_second_communicator(hang):
    body = """
        comm = Comm()
        steps(comm, 1)
        if RANK == 1:
            wait(Comm, "second")
        comm.all_reduce()
        wait()
        """
    hang(body, 3).expect("init_incomplete", [1])


# Concurrency

THREAD_A_GPU = """
    comms = Comm.init_all({size})
    arrived = threading.Barrier({size})

    def train(comm):
        set_device(comm.rank)
        buffer = alloc_host(4096)
        steps(comm, 5)
        arrived.wait()
        if comm.rank == {odd}:
            {odd_step}  # odd
        comm.all_reduce()
        mark_when_waiting("launched")
        sync()

    for comm in comms:
        spawn(train, comm)
    away()
    hang()
    """


def test_nine_gpus_with_a_thread_each_and_one_never_launches(hang):
    body = THREAD_A_GPU.format(size=9, odd=4, odd_step="time.sleep(600)")
    run = hang(body, 1, then=lambda job: job.wait_for("launched", times=8) and None)
    run.expect("rank_absent", [4], "AllReduce #6", run.line("# odd"))


def test_freeing_pinned_memory_while_the_other_threads_wait(hang):
    def let_it_free(job):
        job.wait_for("launched", times=2)
        job.open("free")
        job.wait_for("freeing")

    odd_step = "gate('free'); mark_when_waiting('freeing'); free_host(buffer)"
    run = hang(THREAD_A_GPU.format(size=3, odd=1, odd_step=odd_step), 1, then=let_it_free)
    run.expect("hidden_sync", [1], "cuMemFreeHost")


def test_nine_gpus_on_one_thread_and_the_idle_root_of_grouped_broadcasts(hang):
    body = """
        comms = Comm.init_all(9)
        for device in range(1, 9):
            set_device(device)
            kernel_until("never")
        with group():
            for comm in comms:
                comm.broadcast(root=0)
        set_device(0); sync()
        set_device(1); wait()
        """
    hang(body, 1).expect("unexplained_stall", [])


def test_nine_gpus_on_one_thread_and_the_idle_sender_of_peer_copies(hang):
    body = """
        block_peer_copies()
        for device in range(1, 9):
            set_device(device)
            enable_peer_access(0)
            peer_copy(device, 0)
        wait()
        """
    hang(body, 1).expect("unexplained_stall", [], "cuStreamSynchronize")


def test_lazy_loading_waits_behind_a_kernel_that_spins(hang):
    body = """
        kernel_until("never")
        spawn(wait, to_device)
        wait(load_module)
        """
    run = hang(body, 1, then=lambda job: job.wait_for("hung", times=2) and None)
    run.expect("hidden_sync", [0], "cuModuleLoadData")


def test_two_communicators_are_waited_for_in_opposite_orders(hang):
    body = """
        comms = [Comm("x"), Comm("y")]
        comms[RANK].all_reduce()
        wait()
        """
    hang(body, 2).expect("order_deadlock", [0, 1])


def test_two_threads_launch_in_opposite_orders(hang):
    body = """
        comms = [Comm("x"), Comm("y")]
        for comm in comms[::-1] if RANK else comms:
            spawn(comm.all_reduce, COUNT, FLOAT32, SUM, new_stream()).join()
        wait(sync_device)
        """
    run = hang(body, 2, env=EXCLUSIVE)
    run.expect_by_history("order_deadlock", [0, 1], "opposite orders")


def test_two_jobs_share_gpus_and_launch_in_opposite_orders(hang):
    def launch_the_rest(job):
        job.open("second")
        job.wait_for("stuck")

    def two_jobs(rank):
        numbers = {"RANK": rank % 2, "LOCAL_RANK": rank % 2, "WORLD_SIZE": 2}
        return {**EXCLUSIVE, **numbers, "TORCHELASTIC_RUN_ID": f"job-{os.getpid()}-{rank // 2}"}

    body = """
        name = os.environ["TORCHELASTIC_RUN_ID"]
        comm = Comm(name)
        if int(name[-1]) != RANK:
            away(); gate("second")
            mark_when_waiting("stuck")
            comm.all_reduce()
        else:
            comm.all_reduce()
            time.sleep(0.1); away(); mark("stuck")
        sync()
        """
    run = hang(body, 4, env=two_jobs, then=launch_the_rest)
    run.expect_by_history("order_deadlock", [0, 1], "another job")
    for report in run.reports:
        sharers = {culprit["pid"] for culprit in report.finding("shared_gpu")["culprits"]}
        assert sharers == set(run.job.pids)


# Dead and stalled on the host

WITH_A_WORKER = """
    comm = Comm()
    steps(comm, 5)
    if RANK == 1:
        lock = threading.Lock()
        lock.acquire()
        batches, _ = os.pipe()
        def load():
            mark(f"worker {os.getpid()}")
            lock.acquire()  # inherited
        fork(load)
        away()
        os.read(batches, 1)
    comm.all_reduce()
    wait()
    """


def test_a_worker_inherits_a_held_lock_and_is_then_killed(hang, gputrace):
    run = hang(WITH_A_WORKER, 2, then=lambda job: job.wait_for("worker", [1]) and None)
    worker = int(run.job.marks("worker", 1)[0])
    run.expect("rank_absent", [1], f"(pid {worker}) is blocked on a lock", run.line("# inherited"))
    tracer = gputrace.attach(run.job, "--stuck-after", STUCK_AFTER)
    tracer.wait_for_line("stuck")
    os.kill(worker, signal.SIGKILL)
    wait_until(lambda: Path(f"/proc/{worker}/stat").read_text().split()[2] == "Z", "its end")
    for report in (tracer.stop(), run.look_again(run.job)):
        expect(report, "rank_absent", [1], f"(pid {worker}) was killed by SIGKILL")


def test_an_illegal_address_behind_unhandled_cuda_error(start_job, gputrace):
    body = """
        comm = Comm()
        steps(comm, 5)
        if RANK == 1:
            illegal_address()
            try:
                sync()
            except GpuError:
                pass
        comm.all_reduce()
        wait()
        """
    job = start_job(program(body), 3, env={"STANDIN_WAIT": "sleep"})
    job.wait_for("ready")
    tracer = gputrace.attach(job, "--stuck-after", STUCK_AFTER)
    job.open("go")
    assert job.wait([1]) == [1]
    tracer.wait_for_line("stuck")
    report = tracer.stop()
    # Without probes it must outlive its error by one reading, which this rank seldom does.
    if HAS_UPROBES or report.kinds[0] == "gpu_error":
        expect(report, "gpu_error", [1], "CUDA_ERROR_ILLEGAL_ADDRESS", "unhandled cuda error")
    else:
        expect(report, "rank_dead", [1], "status 1")


def test_a_victim_whose_watchdog_aborts_is_not_the_culprit(start_job, gputrace):
    body = """
        comm = Comm()
        steps(comm, 5)
        if RANK == 1:
            hang()
        spawn(lambda: (gate("timeout"), os.abort()))
        comm.all_reduce()
        sync()
        """
    job = start_job(program(body), 2, env={"STANDIN_WAIT": "sleep"})
    job.wait_for("ready")
    tracer = gputrace.attach(job, "--stuck-after", STUCK_AFTER)
    job.open("go")
    tracer.wait_for_line("stuck")
    job.open("timeout")
    assert job.wait([0]) == [-signal.SIGABRT]
    job.signal(1, signal.SIGTERM)
    expect(tracer.finish(), "rank_absent", [1], "Rank 0 died waiting")


def test_a_background_thread_segfaults_and_its_handler_aborts(hang):
    body = """
        comm = Comm()
        steps(comm, 5)
        if RANK == 1:
            away(); crash_in_callback(); hang()
        comm.all_reduce()
        wait()
        """
    run = hang(body, 2, then=lambda job: job.wait([1]) and [1])
    run.expect("rank_dead", [1])
    finding = expect(run.early, "rank_dead", [1], "SIGSEGV", "faulty_callback")
    assert finding["culprits"][0]["tid"] != run.job.pids[1]
    assert any("SIGABRT" in line for line in finding["evidence"])


def test_two_ranks_hang_deep_into_training_and_the_platform_is_not_blamed(hang):
    body = """
        comm = Comm()
        for _ in range(10):
            for _ in range(200):
                comm.all_reduce()
            sync()
        comm.stall()
        comm.all_reduce()
        wait()
        """
    run = hang(body, 2)
    run.expect("unexplained_stall", [], "Every rank launched AllReduce #2001")
    for report in run.reports:
        assert {finding["kind"] for finding in report.errors} == {"unexplained_stall", "stuck_call"}


# Many hosts


@pytest.fixture
def hosts(tmp_path):
    """In each, gputrace sees only that host's ranks."""
    started = [Host(tmp_path, f"node-{number}") for number in range(4)]
    yield started
    for host in started:
        host.close()


def test_four_hosts_of_four_ranks_wait_in_a_copy_to_the_device(
    hosts, start_job, gputrace, tmp_path
):
    body = """
        comm = Comm()
        steps(comm, 20)
        if RANK == 9:
            away(); hang()
        comm.all_reduce()
        wait(to_device)
        """

    def place(rank):
        local = {"LOCAL_RANK": rank % 4, "LOCAL_WORLD_SIZE": 4, "NCCL_HOSTID": rank // 4}
        return {**local, "ENTER": " ".join(hosts[rank // 4].enter), "STANDIN_WAIT": "sleep"}

    def attach(when, *arguments):
        return [
            gputrace.attach(
                None,
                *("--job", job.id, "--node-name", host.name, "--stuck-after", STUCK_AFTER),
                *("-o", tmp_path / f"{when}-{host.name}.json", *arguments),
                prefix=host.enter,
            )
            for host in hosts
        ]

    job = start_job(program(body), 16, env=place, prefix=["sh", "-c", 'exec $ENTER "$@"', "sh"])
    job.wait_for("ready")
    early = attach("early")
    job.open("go")
    job.wait_for("hung")
    alone = [tracer.finish() for tracer in attach("late", "--duration", LATE_WATCH)]
    for tracer in early:
        os.kill(children_of(tracer.pid)[0], signal.SIGINT)
        tracer.finish()

    expect(alone[0], "unexplained_stall", [], "4 of 16 ranks")
    for when in ("early", "late"):
        files = sorted(tmp_path.glob(f"{when}-*.json"))
        merged = gputrace.run("diagnose", "--json", *files, files[0])
        finding = expect(merged, "rank_absent", [9], "node-2", "Ranks 0-8 and 10-15 wait")
        assert finding["culprits"][0]["host"] == "node-2"
        assert "cuMemcpyHtoDAsync" in merged.finding("stuck_call")["summary"]
        without_it = gputrace.run("diagnose", "--json", *files[:2], files[3])
        assert not any(culprits(finding) for finding in without_it.findings)
