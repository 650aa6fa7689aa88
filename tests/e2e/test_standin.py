"""The stand-ins must block as the real libraries do, or the other tests prove nothing."""

from pathlib import Path

import pytest
from harness import wait_until

TRAINING = """
    comm = Comm()
    for step in range(60):
        if (RANK, step) == (2, 37):
            {odd_step}
        else:
            comm.all_reduce()
        sync()
        mark(f"step {{step + 1}}")
    """


def last_steps(job):
    return [int(job.marks("step", rank)[-1]) for rank in job.ranks]


@pytest.mark.parametrize("nccl", [None, "stripped", "opaque", "static"])
def test_ranks_sum_over_the_world_and_over_a_split(start_job, nccl):
    script = """
        comm = Comm()
        half = comm.split(RANK % 2)
        mark(f"result {comm.sum(RANK)} {half.sum(RANK)} {half.rank}")
        comm.destroy()
        """
    assert start_job(script, 3, nccl=nccl).results() == [["3 2 0"], ["3 1 0"], ["3 2 1"]]


def test_peers_wait_for_an_absent_rank(start_job):
    job = start_job(TRAINING.format(odd_step="mark('away'); gate('back'); comm.all_reduce()"), 3)
    job.wait_for("away", [2])
    job.wait_for("step", times=37)
    assert last_steps(job) == [37, 37, 37]
    job.open("back")
    assert job.wait() == [0, 0, 0]


def test_a_wrong_size_finishes(start_job):
    assert start_job(TRAINING.format(odd_step="comm.all_reduce(3 * COUNT)"), 3).wait() == [0, 0, 0]


def test_a_wrong_collective_leaves_the_peers_in_their_last_one(start_job):
    job = start_job(TRAINING.format(odd_step="comm.broadcast()"), 3)
    assert job.wait([2]) == [0]
    job.wait_for("step", times=59)
    assert last_steps(job) == [59, 59, 60]


@pytest.mark.parametrize("manner, state", [("spin", "R"), ("sleep", "S"), ("disk", "D")])
def test_a_wait_spins_or_sleeps_until_the_kernel_ends(start_job, manner, state):
    script = "kernel_until('go'); mark_when_waiting('waiting'); sync()"
    job = start_job(script, env={"STANDIN_WAIT": manner})
    job.wait_for("waiting")
    stat = Path(f"/proc/{job.pid}/stat")
    wait_until(lambda: stat.read_text().split()[2] == state, f"state {state}")
    job.open("go")
    assert job.wait() == [0]


def test_groups_graphs_and_non_blocking_communicators_finish(start_job):
    script = """
        comm = Comm(blocking=False)
        comm.wait()
        with group():
            comm.send(1 - RANK)
            comm.recv(1 - RANK)
        comm.wait()
        other = Comm("other")
        with Graph() as graph:
            other.all_reduce()
        for _ in range(30):
            graph.replay()
        mark(f"result {other.sum(1)}")
        local = Comm.init_all(3)
        with group():
            for member in local:
                member.broadcast()
        for member in local:
            member.destroy()
        """
    job = start_job(script, 2, env=lambda rank: {"NCCL_HOSTID": rank})
    assert job.results() == [["2"], ["2"]]


def test_a_fault_is_sticky_and_nccl_hides_its_name(start_job):
    script = """
        comm = Comm()
        illegal_address()
        for call in (sync, comm.all_reduce):
            try:
                call()
            except GpuError as error:
                mark(f"result {error.code}")
        """
    assert start_job(script).results() == [["700", "1"]]


def test_the_job_without_python_trains(start_job):
    job = start_job(["init", "steps=3", "1:threads=2x5", "train-until=end", "destroy"], 2)
    job.wait_for("training")
    job.open("end")
    assert job.results() == [["0 wrong sums"]] * 2
