"""Starts two equal jobs of twin.py, which take turns, and compares their times."""

from __future__ import annotations

import bisect
import contextlib
import os
import statistics
import tempfile
from pathlib import Path
from typing import NamedTuple

from jobs import TORCH_PYTHON, Job
from tracers import ROOT


class Workload(NamedTuple):
    steps_a_turn: int
    ranks: int

    @property
    def cores_a_rank(self) -> int:
        """The forward and the backward thread take turns, but NCCL's proxy runs beside them.

        One core is left for the tracer, whose own work would else slow the untraced twin too.
        """
        return min(1 if self.ranks == 1 else 3, (len(os.sched_getaffinity(0)) - 1) // self.ranks)


WORKLOADS = {
    "mlp": Workload(2, 1),
    "transformer": Workload(1, 1),
    "ddp": Workload(1, 2),
    "ddp-mlp": Workload(1, 2),
}


class Block(NamedTuple):
    """A time for which one side was traced."""

    side: int
    started: float  # the tracer
    began: float
    ended: float


class Twins:
    def __init__(self, model: str, stack: contextlib.ExitStack) -> None:
        self.workload = WORKLOADS[model]
        self.pipes = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for side in 0, 1:
            for rank in range(self.workload.ranks):
                os.mkfifo(self.pipes / f"{side}.{rank}")
        sizes = self.workload.steps_a_turn, self.workload.cores_a_rank
        program = [f"{ROOT}/bench/twin.py", model, *map(str, sizes), str(self.pipes)]
        self.jobs = [
            stack.enter_context(Job(*program, side, ranks=self.workload.ranks, python=TORCH_PYTHON))
            for side in "01"
        ]

    def wait_until_ready(self) -> None:
        for job in self.jobs:
            job.wait_for("ready", seconds=120)

    @property
    def device(self) -> str:
        return (self.jobs[0].folder / "device").read_text()

    def start(self) -> None:
        for rank in range(self.workload.ranks):
            (self.pipes / f"0.{rank}").write_text(".")

    def turns(self, side: int) -> list[tuple[float, float]]:
        """When each began, and how long it took."""
        lines = (self.jobs[side].folder / "turns.0").read_text().split("\n")[:-1]
        return [(float(began), float(took)) for began, took in map(str.split, lines)]


class Turns:
    """Times are summed, since a median would hide the few steps that a window hits."""

    def __init__(self, twins: Twins) -> None:
        self.sides = [twins.turns(side) for side in (0, 1)]
        self.steps_a_turn = twins.workload.steps_a_turn

    def between(self, side: int, began: float, ended: float) -> tuple[list[float], list[float]]:
        """What the turns of this side took, and as many of its twin's."""
        first, end = (bisect.bisect(self.sides[0], (moment,)) for moment in (began, ended))
        times = [[took for _, took in turns[first : max(end - 1, 0)]] for turns in self.sides]
        return times[side], times[1 - side]

    def untraced_step(self, block: Block) -> float:
        _, twin = self.between(block.side, block.began, block.ended)
        return statistics.median(twin) / self.steps_a_turn

    def ratio(self, block: Block) -> float:
        traced, twin = self.between(block.side, block.began, block.ended)
        if not traced:
            raise RuntimeError("the jobs took no whole turn in a block")
        return sum(traced) / sum(twin)

    def cost_of_start(self, block: Block) -> float:
        traced, twin = self.between(block.side, block.started, block.began)
        return sum(traced) - sum(twin) * self.ratio(block)
