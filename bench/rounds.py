"""The rounds of step_time.py, each saved as it ends, so that a run that is cut short can go on."""

from __future__ import annotations

import hashlib
import json
import statistics
from pathlib import Path
from typing import NamedTuple

from figures import mean_with_interval, row
from tracers import GPUTRACE


class Round(NamedTuple):
    model: str
    way: str
    seconds: float
    step_ms: float
    added_percent: float
    start_ms: float | None


class Rounds:
    """A file has a line for each, and holds one build's on one kind of device."""

    def __init__(self, path: Path, device: str) -> None:
        build = hashlib.sha256(Path(GPUTRACE).read_bytes()).hexdigest()[:12]
        self.path, self.setting = path, f"build {build} on {device}"
        self.all: list[Round] = []
        path.touch()
        for fields in map(json.loads, path.read_text().splitlines()):
            if (setting := fields.pop("setting")) != self.setting:
                raise SystemExit(f"{path} is of {setting}, not {self.setting}; name another file")
            self.all.append(Round(**fields))

    def add(self, one: Round) -> None:
        self.all.append(one)
        with open(self.path, "a") as file:
            print(json.dumps({"setting": self.setting, **one._asdict()}), file=file)

    def of(self, model: str, way: str, seconds: float) -> list[Round]:
        return [one for one in self.all if one[:3] == (model, way, seconds)]

    def print_rows(self, model: str, blocks: dict[str, float]) -> None:
        steps = [one.step_ms for one in self.all if one.model == model]
        for way, seconds in blocks.items():
            rounds = self.of(model, way, seconds)
            starts = [one.start_ms for one in rounds if one.start_ms is not None]
            added = [one.added_percent for one in rounds]
            title = f"{model}, {statistics.median(steps):.1f} ms" if steps else model
            count = f"{len(rounds)} of {seconds:g} s"
            row(title, way, count, cell(added, "%", 3), cell(starts, " ms", 1))


def cell(values: list[float], unit: str, digits: int) -> str:
    if len(values) > 1:
        return mean_with_interval(values, unit, digits)
    return f"{values[0]:.1f}{unit}" if values else ""
