#!/usr/bin/env python3
"""What each tracer adds to the step of real PyTorch jobs. Needs a GPU.

A host's speed drifts by far more than a tracer costs. So two equal jobs take turns of a few
milliseconds on the same cores and GPU, and only the ratio of their times is used. Each is traced
for one block of a round, which cancels what sets them apart. The control traces neither.
"""

from __future__ import annotations

import argparse
import bisect
import contextlib
import math
import os
import shutil
import signal
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from figures import mean_with_interval, row
from jobs import Job
from tracers import DIES_WITH_US, ROOT, Agent, Tracer, wait_until


class Workload(NamedTuple):
    steps_a_turn: int
    ranks: int


WORKLOADS = {"mlp": Workload(2, 1), "transformer": Workload(1, 1), "ddp": Workload(1, 2)}
PLANS = [
    "mlp:control=6,agent=40,live=8",
    "transformer:control=3,agent=5,live=3",
    "ddp:control=3,agent=14,live=3",
]
SETTLE_SECONDS = 0.25  # from the attach, whose own cost is paid once


class Twins:
    def __init__(self, model: str, stack: contextlib.ExitStack) -> None:
        self.workload = WORKLOADS[model]
        self.pipes = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for side in 0, 1:
            for rank in range(self.workload.ranks):
                os.mkfifo(self.pipes / f"{side}.{rank}")
        program = [f"{ROOT}/bench/twin.py", model, str(self.workload.steps_a_turn), str(self.pipes)]
        self.jobs = [
            stack.enter_context(Job(*program, side, ranks=self.workload.ranks)) for side in "01"
        ]

    def wait_until_ready(self) -> None:
        for job in self.jobs:
            job.wait_for("ready")

    def start(self) -> None:
        for rank in range(self.workload.ranks):
            (self.pipes / f"0.{rank}").write_text(".")

    def turns(self, side: int) -> list[tuple[float, float]]:
        """When each began, and how long it took."""
        lines = (self.jobs[side].folder / "turns.0").read_text().split("\n")[:-1]
        return [(float(began), float(took)) for began, took in map(str.split, lines)]


@contextlib.contextmanager
def control(job: Job) -> Iterator[None]:
    yield


@contextlib.contextmanager
def agent(job: Job) -> Iterator[None]:
    with Agent(job.folder / "agent", "--pid", job.pids) as running:
        yield
        running.check_launches_seen()


@contextlib.contextmanager
def live(job: Job) -> Iterator[None]:
    tracer = Tracer(job.folder / "live", "--pid", job.pids)
    yield
    process = tracer.finish(interrupt=True)["hosts"][0]["processes"][0]
    if not any(call["count"] for call in process["calls"] if "Launch" in call["function"]):
        raise RuntimeError("the probes did not fire")
    if not process["steps"]["profile"]:
        raise RuntimeError("no stack was sampled")


@contextlib.contextmanager
def py_spy(job: Job) -> Iterator[None]:
    outputs = {rank.pid: job.folder / f"spy.{rank.pid}" for rank in job.ranks}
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
def profiler(job: Job) -> Iterator[None]:
    """It stays on, since CUPTI would leave its hooks in the process anyway."""
    job.open("profile")
    wait_until((job.folder / "profiling.0").exists, "the profiler")
    yield


Way = Callable[[Job], contextlib.AbstractContextManager[None]]
WAYS: dict[str, Way] = {"control": control, "agent": agent, "live": live, "py-spy": py_spy}


class Block(NamedTuple):
    side: int
    started: float  # the tracer
    began: float
    ended: float


def run_block(way: Way, twins: Twins, side: int, seconds: float) -> Block:
    started = time.monotonic()
    with way(twins.jobs[side]):
        time.sleep(SETTLE_SECONDS)
        began = time.monotonic()
        time.sleep(seconds)
        return Block(side, started, began, time.monotonic())


class Turns:
    """Times are summed, since a median would hide the few steps that a window hits."""

    def __init__(self, twins: Twins) -> None:
        self.sides = [twins.turns(side) for side in (0, 1)]

    def seconds(self, side: int, began: float, ended: float) -> tuple[float, float]:
        """That the job of this side took, and that its twin took for as many steps."""
        first, end = (bisect.bisect(self.sides[0], (moment,)) for moment in (began, ended))
        sums = [sum(took for _, took in turns[first : end - 1]) for turns in self.sides]
        return sums[side], sums[1 - side]

    def ratio(self, block: Block) -> float:
        traced, twin = self.seconds(block.side, block.began, block.ended)
        return traced / twin

    def cost_of_start(self, block: Block) -> float:
        traced, twin = self.seconds(block.side, block.started, block.began)
        return traced - twin * self.ratio(block)


def measure(model: str, twins: Twins, rounds: dict[str, int], seconds: float) -> None:
    # Each way's rounds are spread over the whole run.
    order = sorted(((n + 0.5) / most, n, way) for way, most in rounds.items() for n in range(most))
    blocks: dict[str, list[list[Block]]] = {way: [] for way in rounds}
    for _, number, way in order:
        sides = (0, 1) if number % 2 else (1, 0)
        blocks[way].append([run_block(WAYS[way], twins, side, seconds) for side in sides])
    # The profiler comes last, and is compared with the block before it.
    before, profiled = (run_block(way, twins, 0, 1.5) for way in (control, profiler))
    turns = Turns(twins)
    step = statistics.median(took for _, took in turns.sides[0]) / twins.workload.steps_a_turn
    title = f"{model}, {1000 * step:.1f} ms"
    for way, pairs in blocks.items():
        added = [100 * (math.sqrt(turns.ratio(a) * turns.ratio(b)) - 1) for a, b in pairs]
        starts = [500 * (turns.cost_of_start(a) + turns.cost_of_start(b)) for a, b in pairs]
        cells = mean_with_interval(added, "%", 3), mean_with_interval(starts, " ms", 1)
        row(title, way, len(pairs), *cells)
    slowed = turns.ratio(profiled) / turns.ratio(before)
    row(title, "torch.profiler", "", f"{100 * (slowed - 1):.1f}%", "")


def parse_rounds(text: str) -> tuple[str, dict[str, int]]:
    model, _, counts = text.partition(":")
    rounds = {way: int(count) for way, count in (one.split("=") for one in counts.split(","))}
    if model not in WORKLOADS or set(rounds) - set(WAYS) or min(rounds.values()) < 2:
        raise ValueError
    return model, rounds


def main() -> None:
    spy = ",py-spy=2" if shutil.which("py-spy") else ""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=2, help="of a block")
    parser.add_argument(
        "plans",
        nargs="*",
        type=parse_rounds,
        default=[parse_rounds(plan + spy) for plan in PLANS],
        help=f"one of {', '.join(WORKLOADS)}, with two rounds or more of each way: {PLANS[0]}",
    )
    options = parser.parse_args()
    row("Job", "Tracer", "Rounds", "Added to a step [95%]", "Its start, once")
    with contextlib.ExitStack() as stack:
        all_twins = [Twins(model, stack) for model, _ in options.plans]
        for twins in all_twins:
            twins.wait_until_ready()
        for (model, rounds), twins in zip(options.plans, all_twins):
            twins.start()
            measure(model, twins, rounds, options.seconds)
            for job in twins.jobs:
                job.kill()


if __name__ == "__main__":
    main()
