"""PyTorch's process groups, read from real ranks over Gloo.

$GPUTRACE_TORCH_PYTHON names another interpreter, to try another release.
"""

import json
import os
import subprocess
from pathlib import Path

import pytest
from harness import Child
from pytorch_dump import assert_matches_dump

JOB = Path(__file__).with_name("pytorch_job.py")
RECORDER = "_ZZN4c10d14FlightRecorderIN3c105EventEE3getEvE8instance"


class TorchJob(Child):
    def __init__(self, python, folder, scenario, size, variables):
        self.folder, self.size = folder, size
        env = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "PYTHONDONTWRITEBYTECODE": "1"}
        env = {**os.environ, **env, **variables}
        super().__init__([python, JOB, scenario, size], folder / "job", cwd=folder, env=env)

    def wait_for_ranks(self, marker="ready"):
        files = [self.folder / f"{marker}.{rank}" for rank in range(self.size)]
        self.wait_for(lambda: all(file.exists() for file in files), marker)
        return [json.loads(file.read_text() or "null") for file in files]


@pytest.fixture
def python(torch_python):
    return os.environ.get("GPUTRACE_TORCH_PYTHON", torch_python)


@pytest.fixture
def torch_job(python, tmp_path):
    jobs = []

    def start(scenario, size=3, **variables):
        jobs.append(TorchJob(python, tmp_path, scenario, size, variables))
        return jobs[-1]

    yield start
    for job in jobs:
        job.close()


def groups_of(report, rank):
    return {group["description"]: group for group in report.process(rank["pid"])["process_groups"]}


def assert_members_are_known(report, ranks):
    for number, rank in enumerate(ranks):
        process, groups = report.process(rank["pid"]), groups_of(report, rank)
        assert (process["role"], process["rank"], process["world_size"]) == ("rank", number, 3)
        world = groups["default_pg"]
        assert (world["backend"], world["rank"], world["size"]) == ("gloo", number, 3)
        assert world["global_ranks"] == [{"first": 0, "count": 3, "stride": 1}]
        assert ("mesh_tp" in groups) == (number != 1)
        worker = report.process(rank["worker"])
        assert (worker["role"], worker["process_groups"]) == ("worker", [])
    pair = groups_of(report, ranks[2])["mesh_tp"]
    assert (pair["rank"], pair["size"], pair["called"], pair["finished"]) == (1, 2, 1, 1)
    assert pair["global_ranks"] == [{"first": 0, "count": 2, "stride": 2}]


@pytest.mark.parametrize("capacity", ["2000", "50"], ids=["whole", "wrapped"])
def test_the_recorder_is_read_as_pytorch_dumps_it(torch_job, gputrace, capacity):
    job = torch_job("variety", TORCH_FR_BUFFER_SIZE=capacity)
    ranks = job.wait_for_ranks()
    report = gputrace.snapshot(job.pid)
    assert report.coverage("flight_recorder")["available"]
    for rank in ranks:
        assert assert_matches_dump(report.process(rank["pid"]), rank["entries"]) >= 50
    assert_members_are_known(report, ranks)
    (pending,) = groups_of(report, ranks[0])["default_pg"]["pending"]
    assert pending["call"]["tid"] == ranks[0]["pid"]


def test_with_the_recorder_off_the_groups_tell_what_is_pending(torch_job, gputrace):
    job = torch_job("variety", TORCH_FR_BUFFER_SIZE="0")
    ranks = job.wait_for_ranks()
    report = gputrace.snapshot(job.pid)
    first, second = (groups_of(report, rank)["default_pg"] for rank in ranks[:2])
    assert (first["source"], first["called"], first["finished"]) == ("group", 92, 91)
    assert [(one["sequence"], one["call"]["operation"]) for one in first["pending"]] == [
        (92, "all_reduce")
    ]
    assert (second["called"], second["finished"], second["pending"]) == (91, 91, [])
    assert "TORCH_FR_BUFFER_SIZE=2000" in report.coverage("flight_recorder")["reason"]
    assert_members_are_known(report, ranks)


def test_a_running_job_is_followed_without_a_gap(torch_job, gputrace):
    job = torch_job("keeps_going", 2, TORCH_FR_BUFFER_SIZE="2000")
    ranks = job.wait_for_ranks()
    report = gputrace.watch(job.pid, stuck_after="60s")
    assert report.errors == []
    for rank in ranks:
        world = groups_of(report, rank)["default_pg"]
        assert not world["idle_is_lower_bound"]
        assert sum(run["count"] for run in world["collectives"]) >= min(world["called"], 1900)
        assert sorted(call["operation"] for call in world["calls"]) == ["all_reduce", "broadcast"]


def test_a_recorder_full_of_cycles_and_absurd_sizes(torch_job, gputrace, python):
    find = "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
    library = Path(subprocess.check_output([python, "-c", find], text=True).strip(), "lib")
    symbols = subprocess.check_output(["nm", "-p", library / "libtorch_cpu.so"], text=True)
    address = symbols[symbols.index(f" b {RECORDER}\n") - 16 :][:16]
    job = torch_job("overwrite_recorder", 2, RECORDER_SYMBOL=address, TORCH_FR_BUFFER_SIZE="2000")
    ranks = job.wait_for_ranks()
    job.wait_for_ranks("overwritten")
    report = gputrace.snapshot(job.pid)
    assert "does not know" in report.coverage("flight_recorder")["reason"]
    assert [groups_of(report, rank)["default_pg"]["calls"] for rank in ranks] == [[], []]
    assert report.errors == []


def line_of(scenario, comment):
    lines = JOB.read_text().splitlines()
    start = lines.index(f"def {scenario}(rank, size):")
    return next(n + 1 for n in range(start, len(lines)) if lines[n].endswith(f"# {comment}"))


@pytest.mark.parametrize(
    ("scenario", "odd", "usual"),
    [
        ("extra_collective", "the extra one", "the loss"),
        ("other_datatype", "the odd one", "the usual one"),
        ("other_operation", "the odd one", "the usual one"),
    ],
)
def test_the_verdict_has_each_sides_line(torch_job, gputrace, scenario, odd, usual):
    job = torch_job(scenario, TORCH_FR_BUFFER_SIZE="2000")
    job.wait_for_ranks()
    report = gputrace.snapshot(job.pid)
    assert "rank_absent" not in report.kinds
    verdict = report.findings[0]
    assert (verdict["kind"], verdict["position"]) == ("collective_mismatch", 21)
    assert [(one["rank"], one["place"]["line"]) for one in verdict["culprits"]] == [
        (1, line_of(scenario, odd))
    ]
    for comment in (odd, usual):
        assert f"{JOB.name}:{line_of(scenario, comment)}" in verdict["summary"]


def test_ranks_that_differ_as_they_may_are_no_error(torch_job, gputrace):
    job = torch_job("healthy", TORCH_FR_BUFFER_SIZE="2000")
    ranks = job.wait_for_ranks()
    report = gputrace.snapshot(job.pid)
    assert groups_of(report, ranks[0])["default_pg"]["finished"] == 210
    assert report.errors == []


def test_two_ranks_that_receive_from_each_other(torch_job, gputrace):
    job = torch_job(
        "both_receive", LAUNCHER_THREADS="1000", TORCHELASTIC_RUN_ID=f"job-{os.getpid()}"
    )
    ranks = job.wait_for_ranks()
    report = gputrace.snapshot(job.pid)
    pending = [groups_of(report, rank)["default_pg"]["pending"] for rank in ranks]
    calls = [[(one["call"]["operation"], one["call"]["peer"]) for one in each] for each in pending]
    assert calls == [[("recv", 1)], [("recv", 0)], []]
    assert [one["rank"] for one in report.finding("order_deadlock")["culprits"]] == [0, 1]

    # Forked ranks are read after their launcher, whose threads make that slow. Until then, their
    # stacks would blame rank 2.
    tracer = gputrace.attach(job.pid, "--no-uprobes", "--stuck-after", "1s")
    tracer.wait_for_line("order_deadlock:")
    assert "rank_absent" not in tracer.stop().stderr
