#!/usr/bin/env python3
"""What each tracer adds to the step of real PyTorch jobs, on the GPU if there is one.

A host's speed drifts by far more than a tracer costs. So two equal jobs take turns of a few
milliseconds on the same cores and GPU, and only the ratio of their times is used. Each is traced
for one block of a round, which cancels what sets them apart. The control traces neither.

What is still too small to see is multiplied: `agent*20` runs twenty agents and gives a twentieth.
"""

from __future__ import annotations

import argparse
import collections
import contextlib
import math
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from figures import row
from jobs import Job
from rounds import Round, Rounds
from tracers import DIES_WITH_US, Agent, Tracer, wait_until
from twins import WORKLOADS, Block, Turns, Twins

# A block is as long as the time between two windows of the live trace.
PLANS = [
    "mlp:control=6x6,agent=8x6,agent*20=4x6,live=8x6",
    "transformer:control=4x6,agent=4x6,agent*20=4x6,live=6x6",
    "ddp-mlp:control=4x6,agent=4x6,agent*20=4x6,live=7x6",
    "ddp:control=3x6,agent*20=3x6,live=3x6",
]
PROFILER_SECONDS = 2
SETTLE_SECONDS = 0.25  # from the attach, whose own cost is paid once
PROFILER = "torch.profiler"
MOST_FAILURES = 3

Way = Callable[[Job, Path], contextlib.AbstractContextManager[None]]


class Effort(NamedTuple):
    rounds: int
    seconds: float  # of a block
    tracer: Way
    copies: int


Plan = dict[str, Effort]  # for each way


def has_gpu(job: Job) -> bool:
    return (job.folder / "device").read_text() != "the CPU"


@contextlib.contextmanager
def control(job: Job, stem: Path) -> Iterator[None]:
    yield


@contextlib.contextmanager
def agent(job: Job, stem: Path) -> Iterator[None]:
    with Agent(stem, "--pid", job.pids) as running:
        yield
        if running.scrape("job_ranks") != [len(job.ranks)]:
            raise RuntimeError("the agent does not see the job")
        if has_gpu(job):
            running.check_launches_seen()


@contextlib.contextmanager
def live(job: Job, stem: Path) -> Iterator[None]:
    tracer = Tracer(stem, "--pid", job.pids)
    yield
    process = tracer.finish(interrupt=True)["hosts"][0]["processes"][0]
    launches = sum(call["count"] for call in process["calls"] if "Launch" in call["function"])
    if has_gpu(job) and not launches:
        raise RuntimeError("the probes did not fire")
    if not process["steps"]["profile"]:
        raise RuntimeError("no stack was sampled")


@contextlib.contextmanager
def py_spy(job: Job, stem: Path) -> Iterator[None]:
    outputs = {rank.pid: stem.with_suffix(f".{rank.pid}") for rank in job.ranks}
    for path in outputs.values():
        path.write_text("")  # or an earlier block's would pass for this one's
    record = [*DIES_WITH_US, "py-spy", "record", "--rate", "100", "--format", "raw"]
    spies = [
        subprocess.Popen([*record, "--pid", str(pid), "-o", path], stdout=subprocess.DEVNULL)
        for pid, path in outputs.items()
    ]
    yield
    for spy in spies:
        spy.send_signal(signal.SIGINT)
        spy.wait()
    if not all("twin.py" in path.read_text() for path in outputs.values()):
        raise RuntimeError("py-spy saw no stack")


@contextlib.contextmanager
def profiler(job: Job, stem: Path) -> Iterator[None]:
    """It stays on, since CUPTI would leave its hooks in the process anyway."""
    job.open("profile")
    wait_until((job.folder / "profiling.0").exists, "the profiler")
    yield


WAYS: dict[str, Way] = {
    "control": control,
    "agent": agent,
    "live": live,
    "py-spy": py_spy,
}


def run_block(way: Way, twins: Twins, side: int, seconds: float, copies: int = 1) -> Block:
    started, job = time.monotonic(), twins.jobs[side]
    with contextlib.ExitStack() as tracers:
        for copy in range(copies):  # one by one, or they would share the traps of their starts
            tracers.enter_context(way(job, job.folder / f"tracer-{copy}"))
        time.sleep(SETTLE_SECONDS)
        began = time.monotonic()
        time.sleep(seconds)
        return Block(side, started, began, time.monotonic())


def run_round(model: str, way: str, twins: Twins, first: int, effort: Effort) -> Round:
    _, seconds, tracer, copies = effort
    a, b = (run_block(tracer, twins, side, seconds, copies) for side in (first, 1 - first))
    turns = Turns(twins)
    added = (math.sqrt(turns.ratio(a) * turns.ratio(b)) - 1) / copies
    start = (turns.cost_of_start(a) + turns.cost_of_start(b)) / 2 / copies
    return Round(model, way, seconds, 1000 * turns.untraced_step(a), 100 * added, 1000 * start)


def run_profiler(model: str, twins: Twins) -> Round:
    """It comes last, and is compared with the block before it."""
    seconds = PROFILER_SECONDS
    before, profiled = (run_block(way, twins, 0, seconds) for way in (control, profiler))
    turns = Turns(twins)
    added = turns.ratio(profiled) / turns.ratio(before) - 1
    return Round(model, PROFILER, seconds, 1000 * turns.untraced_step(before), 100 * added, None)


def measure(model: str, plan: Plan, twins: Twins, rounds: Rounds) -> int:
    """Runs the rounds that are still missing, and gives how many failed."""
    # Each way's rounds are spread over the whole run.
    order = sorted(
        ((n + 0.5) / most, n, way)
        for way, (most, seconds, *_) in plan.items()
        for n in range(len(rounds.of(model, way, seconds)), most)
    )
    if not rounds.of(model, PROFILER, PROFILER_SECONDS):
        order.append((1, 0, PROFILER))
    failures: collections.Counter[str] = collections.Counter()
    twins.start()
    for _, number, way in order:
        if failures[way] == MOST_FAILURES:
            continue
        try:
            rounds.add(
                run_profiler(model, twins)
                if way == PROFILER
                else run_round(model, way, twins, number % 2, plan[way])
            )
        except (RuntimeError, OSError, subprocess.TimeoutExpired) as error:
            print(f"A round of {model} under {way} failed: {error}", file=sys.stderr)
            failures[way] += 1
    return failures.total()


def parse_plan(text: str) -> tuple[str, Plan]:
    model, _, ways = text.partition(":")
    plan = {}
    for way, effort in (one.split("=") for one in ways.split(",")):
        rounds, seconds = effort.split("x")
        name, _, copies = way.partition("*")
        if name not in WAYS or int(rounds) < 2 or int(copies or 1) < 1:
            raise ValueError
        plan[way] = Effort(int(rounds), float(seconds), WAYS[name], int(copies or 1))
    if model not in WORKLOADS:
        raise ValueError
    return model, plan


def main() -> None:
    spy = ",py-spy=3x2" if shutil.which("py-spy") else ""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--rounds", type=Path, help="keep each round in this file, and run only those that it lacks"
    )
    parser.add_argument(
        "plans",
        nargs="*",
        type=parse_plan,
        default=[parse_plan(plan + spy) for plan in PLANS],
        help=f"one of {', '.join(WORKLOADS)}, and for each way two rounds or more and the seconds "
        f"of a block: {PLANS[0]}",
    )
    options = parser.parse_args()
    plans = []
    for model, plan in options.plans:
        if WORKLOADS[model].cores_a_rank:
            plans.append((model, plan))
        else:
            cores = WORKLOADS[model].ranks + 1
            print(f"{model} is left out: it needs a host with {cores} cores.", file=sys.stderr)
    if not plans:
        raise SystemExit(1)
    failed = 0
    with contextlib.ExitStack() as stack:
        all_twins = [Twins(model, stack) for model, _ in plans]
        for twins in all_twins:
            twins.wait_until_ready()
        path = options.rounds or Path(tempfile.mkstemp(".jsonl", "gputrace-rounds-")[1])
        rounds = Rounds(path, all_twins[0].device)
        print(f"Rounds of {rounds.setting}. To go on later, pass --rounds {path}", flush=True)
        row("Job", "Tracer", "Rounds", "Added to a step [95%]", "Its start, once")
        for (model, plan), twins in zip(plans, all_twins):
            failed += measure(model, plan, twins, rounds)
            blocks = {way: effort.seconds for way, effort in plan.items()}
            rounds.print_rows(model, {**blocks, PROFILER: PROFILER_SECONDS})
            for job in twins.jobs:
                job.kill()
    if failed:
        raise SystemExit(f"{failed} rounds failed, and are not in the table")


if __name__ == "__main__":
    main()
