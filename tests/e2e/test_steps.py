"""Step time, where it goes and who is late: on real PyTorch over Gloo, and on the stand-ins."""

import copy
import itertools
import json
import os
import statistics
from pathlib import Path

import pytest
from harness import Child

JOB = Path(__file__).with_name("stepping_job.py")
SLEEPS = {"STANDIN_WAIT": "sleep"}


def line_of(comment):
    (number,) = [
        n for n, line in enumerate(JOB.read_text().splitlines(), 1) if f"# {comment}" in line
    ]
    return number


def step_ends(folder, rank=0):
    return [int(word) for word in Path(folder, f"steps.{rank}").read_text().split("\n")[:-1]]


class SteppingJob(Child):
    def __init__(self, python, folder, arguments):
        self.folder = folder
        env = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "PYTHONDONTWRITEBYTECODE": "1"}
        command = [python, JOB, *arguments.split()]
        super().__init__(command, folder / "job", cwd=folder, env={**os.environ, **env})
        self.wait_for((folder / "ready.0").exists, "the first steps")

    def ends(self, rank=0):
        return step_ends(self.folder, rank)

    def trace(self, gputrace, steps, *arguments, **options):
        """Watches for so many more steps."""
        tracer = gputrace.attach(self.pid, *arguments, **options)
        wanted = len(self.ends()) + steps
        self.wait_for(lambda: len(self.ends()) >= wanted, f"step {wanted}")
        return tracer.stop()


@pytest.fixture
def stepping_job(torch_python, tmp_path):
    jobs = []

    def start(arguments):
        jobs.append(SteppingJob(torch_python, tmp_path, arguments))
        return jobs[-1]

    yield start
    for job in jobs:
        job.close()


def ranks_of(report):
    return [process for process in report.processes if process["role"] == "rank"]


def own_times(ends, steps):
    """The job's own, of the steps that the report has."""
    begin = steps["recent_time_ns"]
    end = begin + 1000 * sum(steps["recent_us"])
    return [b - a for a, b in itertools.pairwise(ends) if begin < (a + b) / 2 <= end]


def agrees_with_own_times(name, steps, own):
    deciles = statistics.quantiles(own, n=10)
    error = steps["mean_ns"] / statistics.mean(own) - 1
    print(f"{name}: p50 {steps['p50_ns'] / deciles[4] - 1:+.2%}, mean {error:+.2%}", flush=True)
    # On a busy host the median depends on where in the step the clock is read.
    is_middling = deciles[3] * 0.98 < steps["p50_ns"] < deciles[5] * 1.02
    return steps["by_optimizer"] and abs(error) < 0.02 and is_middling


def stragglers(report):
    found = [finding for finding in report.findings if finding["kind"] == "straggler"]
    return [
        (one["rank"], one["place"] and one["place"]["line"]) for f in found for one in f["culprits"]
    ]


def on_hosts_of_their_own(document, path):
    """One host for each rank, with clocks that are seconds apart."""
    (host,) = document["hosts"]
    hosts = []
    for process in copy.deepcopy(host["processes"]):
        if process["role"] != "rank":
            continue
        skew = [7, -3, -11][process["rank"]] * 10**9
        process["job"], process["steps"]["recent_time_ns"] = (
            "7",
            process["steps"]["recent_time_ns"] + skew,
        )
        for calls in process["steps"]["collectives"]:
            calls["first_time_ns"] += skew
        name = f"node{process['rank']}"
        hosts.append({**host, "name": name, "host_id": name, "processes": [process]})
    path.write_text(json.dumps({**document, "hosts": hosts}))
    return path


def test_a_rank_that_stalls_in_every_fifth_step_is_named_with_its_line(
    stepping_job, gputrace, tmp_path
):
    job = stepping_job("--late-rank 2 --late 0.6")
    files = {name: tmp_path / name for name in ("flame", "html", "perfetto")}
    report = job.trace(gputrace, 21, *(word for n, f in files.items() for word in (f"--{n}", f)))
    assert stragglers(report) == [(2, line_of("the stall"))]
    (status,) = report.document["jobs"]
    assert (report.status, status["state"], status["action"]["kind"]) == (0, "running", "none")
    assert status["steps"]["stragglers"][0]["cost"] > 0.3
    for row in status["steps"]["collectives"][:1]:
        assert row["late_us"][2] > 5 * max(row["late_us"][:2])
    assert [rank["steps"]["split"]["peers"] > 0.3 for rank in status["ranks"]] == [
        True,
        True,
        False,
    ]

    stacks = dict(line.rsplit(" ", 1) for line in files["flame"].read_text().splitlines())
    heaviest = max((s for s in stacks if s.startswith("rank 2;")), key=lambda s: int(stacks[s]))
    assert heaviest.endswith(f";be_late (stepping_job.py:{line_of('the stall')})")
    assert "Flame graph of rank 2" in files["html"].read_text()
    names = [event["name"] for event in json.loads(files["perfetto"].read_text())["traceEvents"]]
    assert names.count("step") > names.count("slow step") >= 9

    apart = gputrace.run(
        "diagnose", "--json", on_hosts_of_their_own(report.document, tmp_path / "apart")
    )
    assert stragglers(apart) == [(2, line_of("the stall"))]
    hidden = gputrace.run("diagnose", "--redact", "--flame", files["flame"], tmp_path / "apart")
    assert "straggler" in hidden.stdout
    assert str(JOB.parent) not in hidden.stdout + files["flame"].read_text()
    redacted = gputrace.run("diagnose", "--redact", "--json", tmp_path / "apart")
    assert str(JOB.parent) in report.stdout and str(JOB.parent) not in redacted.stdout


@pytest.mark.parametrize(
    "arguments",
    [
        "--wrap none",
        pytest.param("--ranks 2", marks=pytest.mark.slow),
        pytest.param("--ranks 2 --workers 1 --loader 0.2 --work 0.03", marks=pytest.mark.slow),
    ],
)
def test_a_slow_loader_is_told_with_its_share_and_line(stepping_job, gputrace, arguments):
    job = stepping_job(f"--loader 0.16 --work 0.035 {arguments}")
    report = job.trace(gputrace, 12, "--no-bpf")
    finding = report.finding("slow_loader")
    assert (
        f"of each step waits for the loader, at stepping_job.py:{line_of('the loader')}"
        in finding["summary"]
    )
    assert (finding["severity"], report.status, stragglers(report)) == ("warning", 0, [])
    assert 0.6 < report.document["jobs"][0]["steps"]["split"]["data"] < 0.9


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments, comment",
    [
        ("--every 1 --late 0.1", "the stall"),
        ("--every 8 --late 0.4 --late-in gc", "the collection"),
    ],
)
def test_other_ways_to_be_late(stepping_job, gputrace, tmp_path, arguments, comment):
    report = stepping_job(f"--late-rank 1 {arguments}").trace(gputrace, 50)
    apart = gputrace.run(
        "diagnose", "--json", on_hosts_of_their_own(report.document, tmp_path / "apart")
    )
    assert stragglers(report) == stragglers(apart) == [(1, line_of(comment))]


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [
        "--work 0.1 --log-every 4",
        "--accumulate 4 --optimizer fused",
        "--accumulate 4 --no-sync --optimizer foreach",
        "--wrap fsdp --work 0.1 --optimizer adamw",
        "--wrap fsdp --accumulate 3",
        "--wrap none --work 0.1 --optimizer adamw",
        "--wrap none --accumulate 4",
    ],
)
def test_a_healthy_job_has_its_own_step_time_and_no_finding(stepping_job, gputrace, arguments):
    job = stepping_job(arguments)
    report = job.trace(gputrace, 60)
    assert [f["summary"] for f in report.findings if f["severity"] != "info"] == []
    for process in ranks_of(report):
        steps = process["steps"]
        own = own_times(job.ends(process["rank"] or 0), steps)
        assert agrees_with_own_times(arguments, steps, own)


def run_standin(start_job, gputrace, step, ranks=1, before="", steps=20):
    program = f"""
import random, time
{before}
mark("ready"); gate("go")
for step in range({steps}):
    {step}
"""
    return gputrace.follow(start_job(program, ranks, env=SLEEPS))


@pytest.mark.parametrize(
    "source, before, step",
    [
        ("syncs", "sync()", "kernel(0.01); sync(); kernel(0.04); sync()"),
        (
            "graph_launches",
            "with Graph(new_stream()) as graph: kernel(0.05, graph.stream)",
            "graph.replay(); sync_device()",
        ),
    ],
)
@pytest.mark.uprobes
def test_one_gpu_has_the_rhythm_of_its_calls(start_job, gputrace, source, before, step):
    report = run_standin(start_job, gputrace, step, before=before)
    (steps,) = [process["steps"] for process in ranks_of(report)]
    assert (steps["source"], steps["by_optimizer"]) == (source, False)
    assert steps["count"] in (18, 19)
    assert steps["p50_ns"] >= 50e6
    assert steps["profile"]["split"]["gpu"] > 0.5


@pytest.mark.uprobes
def test_syncs_give_the_steps_where_the_budget_has_no_room_for_their_returns(start_job, gputrace):
    program = """
mark("ready"); gate("go")
for step in range(300):
    for _ in range(50): kernel()
    time.sleep(0.01); sync()
"""
    job = start_job(program, env=SLEEPS)
    job.wait_for("ready")
    tracer = gputrace.attach(job)
    job.open("go")
    (process,) = ranks_of(tracer.finish())
    (syncs,) = [call for call in process["calls"] if call["function"] == "cuStreamSynchronize"]
    assert process["steps"]["count"] > syncs["entered"] / 2


@pytest.mark.uprobes
def test_calls_at_random_have_no_rhythm(start_job, gputrace, tmp_path):
    step = "time.sleep(0.002 * 1.5 ** order[step]); kernel(); sync()"
    before = "sync(); order = list(range(12)) * 2; random.Random(1).shuffle(order)"
    report = run_standin(start_job, gputrace, step, before=before, steps=24)
    (steps,) = [process["steps"] for process in ranks_of(report)]
    assert (steps["count"], steps["p50_ns"], steps["source"]) == (0, None, "none")
    (tmp_path / "saved").write_text(report.stdout)
    assert "No rhythm was found" in gputrace.run("diagnose", tmp_path / "saved").stdout


def test_a_job_with_no_rhythm_still_has_its_time_split(start_job, gputrace):
    program = """
def get_batch(): time.sleep(0.04)
kernel(); mark("ready")
while True:
    batch = get_batch()
    time.sleep(0.01)
"""
    job = start_job(program)
    job.wait_for("ready")
    text = gputrace.run("--pid", job.pid, "--no-bpf", "--duration", "2s").stdout
    assert "No rhythm was found" in text
    assert f"time watched waits for the loader, at train.py:{job.line_of('batch =')}" in text


@pytest.mark.uprobes
def test_a_slower_gpu_is_named_and_latencies_show_by_rank(start_job, gputrace, tmp_path):
    step = "kernel(0.1 if RANK == 1 else 0.01); sync()\n    comm.all_reduce(); sync()"
    report = run_standin(start_job, gputrace, step, 3, "comm = Comm()", steps=16)
    assert [rank for rank, _ in stragglers(report)] == [1]
    assert "its GPU is slower" in report.finding("straggler")["summary"]
    (tmp_path / "saved").write_text(report.stdout)
    lines = gputrace.run("diagnose", "--by-rank", tmp_path / "saved").stdout.splitlines()
    rows = [line.split()[1:4] for line in lines if line.startswith("  cuStreamSynchronize")]
    assert rows == [["rank", str(rank), "32"] for rank in range(3)]
