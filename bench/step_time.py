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
SETTLE_SECONDS = 0.5  # from the attach, whose own cost is paid once


class Twins:
    def __init__(self, model: str, stack: contextlib.ExitStack) -> None:
        self.workload = WORKLOADS[model]
        self.pipes = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for side in 0, 1:
            for rank in range(self.workload.ranks):
                os.mkfifo(self.pipes / f"{side}.{rank}")
        program = [ROOT / "bench/twin.py", model, str(self.workload.steps_a_turn), self.pipes]
        self.jobs = [
            stack.enter_context(Job(*program, side, ranks=self.workload.ranks)) for side in "01"
        ]

    def start(self) -> None:
        for job in self.jobs:
            job.wait_for("ready")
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
    began: float
    ended: float


def run_block(way: Way, twins: Twins, side: int, seconds: float) -> Block:
    with way(twins.jobs[side]):
        time.sleep(SETTLE_SECONDS)
        began = time.monotonic()
        time.sleep(seconds)
        return Block(side, began, time.monotonic())


def log_ratio(turns: list[list[tuple[float, float]]], block: Block) -> float:
    """Of the traced job's time to its twin's. Sums, since a median would hide the few slow steps."""
    first, end = (bisect.bisect(turns[0], (moment,)) for moment in (block.began, block.ended))
    sums = [sum(took for _, took in side[first : end - 1]) for side in turns]
    return math.log(sums[block.side] / sums[1 - block.side])
