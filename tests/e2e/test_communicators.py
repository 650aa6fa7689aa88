"""What the document says of communicators, from memory and from calls."""

import pytest
from harness import HAS_UPROBES, library_folder, wait_until

SLEEP = {"STANDIN_WAIT": "sleep"}

ABSENT = """
    libcuda(); libnccl()
    mark("ready"); gate("go")
    comm = Comm()
    for step in range(1, 39):
        if RANK == 1 and step == 38:
            mark("hung"); hang()
        comm.all_reduce(step)
        if step == 38:
            mark_when_waiting("hung")
        sync()
"""


def communicators(report, job):
    found = [report.process(pid)["communicators"] for pid in job.pids]
    assert all(len(each) == 1 for each in found), found
    return [each[0] for each in found]


def counts_by_position(communicator):
    return {op["position"]: op["count"] for op in communicator["operations"] if op["position"]}


def test_memory_shows_whose_gpu_has_not_begun(start_job, gputrace):
    program = """
        comm = Comm()
        for step in range(1, 39):
            if RANK == 1 and step == 38:
                kernel_until("never")
            comm.all_reduce(step)
            if step == 38:
                mark_when_waiting("hung")
            sync()
    """
    job = start_job(program, 2, env=lambda rank: {**SLEEP, "NCCL_HOSTID": rank})
    job.wait_for("hung")
    ranks = communicators(gputrace.watch(job, duration="500ms"), job)

    assert ranks[0]["id"] and ranks[0]["id"] == ranks[1]["id"]
    for rank, communicator in enumerate(ranks):
        assert (communicator["rank"], communicator["size"]) == (rank, 2)
        assert communicator["local_ranks"] == [rank]
        assert communicator["launched"] == {"AllReduce": 38}
        assert communicator["idle_is_lower_bound"]
        assert counts_by_position(communicator) == {step: step for step in range(34, 39)}
        (send,) = [each for each in communicator["transfers"] if each["direction"] == "send"]
        assert (send["position"], send["gpu_started"]) == (38, rank == 0)


@pytest.mark.parametrize(
    "build",
    [
        "opaque",
        pytest.param("stripped", marks=pytest.mark.slow),
        pytest.param(None, marks=pytest.mark.slow),
    ],
)
@pytest.mark.uprobes
def test_calls_since_init_give_identity_and_positions(start_job, gputrace, build):
    job = start_job(ABSENT, 2, nccl=build, env=SLEEP)
    job.wait_for("ready")
    tracer = gputrace.attach(job, "--budget", "off")
    job.open("go")
    job.wait_for("hung")
    ranks = communicators(tracer.stop(), job)

    assert ranks[0]["id"] and ranks[0]["id"] == ranks[1]["id"]
    assert [each["rank"] for each in ranks] == [0, 1]
    assert [each["launched"] for each in ranks] == [{"AllReduce": 38}, {"AllReduce": 37}]
    assert [each["finished_total"] for each in ranks] == [37, 37]
    assert counts_by_position(ranks[0]) == {step: step for step in range(7, 39)}


@pytest.mark.slow
def test_a_stripped_library_is_searched(start_job, gputrace):
    job = start_job(ABSENT, 2, nccl="stripped", env=SLEEP)
    job.open("go")
    job.wait_for("hung")
    ranks = communicators(gputrace.watch(job, duration="500ms"), job)

    assert ranks[0]["id"] and ranks[0]["id"] == ranks[1]["id"]
    assert [(each["rank"], each["launched_total"]) for each in ranks] == [(0, None), (1, None)]


@pytest.mark.slow
@pytest.mark.parametrize("blocking", [True, False])
@pytest.mark.uprobes
def test_a_finished_job_keeps_its_first_disagreement(start_job, gputrace, blocking):
    program = f"""
        comm = Comm(blocking={blocking}); comm.wait()
        mark("ready"); gate("go")
        for step in range(1, 3001):
            comm.all_reduce(step * (3 if RANK == 1 and step == 38 else 1)); comm.wait()
        sync()
        comm.destroy()
    """
    job = start_job(program, 2, env=SLEEP)
    ranks = communicators(gputrace.follow(job), job)

    assert [counts_by_position(each)[38] for each in ranks] == [38, 114]
    assert [counts_by_position(each)[3000] for each in ranks] == [3000, 3000]
    assert [each["launched_total"] for each in ranks] == [3000, 3000]


@pytest.mark.slow
@pytest.mark.uprobes
def test_positions_are_right_across_sampling_gaps(start_job, gputrace):
    program = """
        import itertools
        comm = Comm()
        mark("running")
        for step in itertools.count(1, 3):
            comm.all_reduce(step)
            with group():
                comm.all_reduce(step + 1)
                comm.all_gather(step + 2)
            sync()
    """
    job = start_job(program, 2, env=SLEEP)
    job.wait_for("running")

    def saw_numbered_calls():
        """A trace can end in a gap, with none of its last calls numbered."""
        report = gputrace.watch(job, "--budget", "0.1%", duration="3s")
        assert report.calls(job.pid)["ncclAllReduce"]["sampled"] < 1
        assert "collective_mismatch" not in report.kinds
        ranks = [each["operations"] for each in communicators(report, job)]
        assert all(op["position"] in (None, op["count"]) for rank in ranks for op in rank)
        return all(any(op["position"] and op["time_ns"] for op in rank) for rank in ranks)

    wait_until(saw_numbered_calls, "a probed call with a position on each rank")


@pytest.mark.parametrize("used", [0, 1], ids=["first-loaded", "last-loaded"])
def test_two_copies_of_nccl_are_read_and_probed(start_job, gputrace, used):
    """As under LD_PRELOAD. The copy that is not used has another layout, and no counter."""
    paths = [str(library_folder("nccl", "opaque") / "libnccl.so.2")]
    paths.insert(used, str(library_folder("nccl") / "libnccl.so.2"))
    script = f"""
        import ctypes
        libcuda(); copies = [ctypes.CDLL(path) for path in {paths}]
        comm = Comm(); comm.barrier(); comm.barrier()
        mark("ready"); gate("go")
        for _ in range(3):
            comm.all_reduce(77); sync()
        mark("done"); hang()
        """
    job = start_job(script, 2, env={"STANDIN_NCCL": paths[used]})
    job.wait_for("ready")
    tracer = gputrace.attach(job, "--budget", "off")
    job.open("go")
    job.wait_for("done")
    process = tracer.stop().process(job.pid)
    assert sorted(
        each["path"] for each in process["libraries"] if each["kind"] == "nccl"
    ) == sorted(paths)
    (communicator,) = process["communicators"]
    assert communicator["launched_total"] == 5
    probed = [each["position"] for each in communicator["operations"] if each["time_ns"]]
    assert probed == ([3, 4, 5] if HAS_UPROBES else [])
