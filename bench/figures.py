"""Medians with confidence intervals, and rows of results."""

from __future__ import annotations

import random
import statistics
from collections.abc import Sequence


def median_with_interval(values: Sequence[float], unit: str, digits: int = 2) -> str:
    """The interval holds the median of 95% of resamples."""
    chooser = random.Random(0)
    medians = sorted(statistics.median(chooser.choices(values, k=len(values))) for _ in range(2000))
    low, middle, high = medians[50], statistics.median(values), medians[-51]
    return f"{middle:.{digits}f}{unit} [{low:.{digits}f}, {high:.{digits}f}]"


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
