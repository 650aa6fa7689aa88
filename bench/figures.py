"""Medians and means with confidence intervals, and rows of results."""

from __future__ import annotations

import math
import random
import statistics
from collections.abc import Sequence


def median_with_interval(values: Sequence[float], unit: str, digits: int = 2) -> str:
    """The interval holds the median of 95% of resamples."""
    chooser = random.Random(0)
    medians = sorted(statistics.median(chooser.choices(values, k=len(values))) for _ in range(2000))
    low, middle, high = medians[50], statistics.median(values), medians[-51]
    return f"{middle:.{digits}f}{unit} [{low:.{digits}f}, {high:.{digits}f}]"


def t_quantile(freedom: int) -> float:
    """Student's t at 97.5%, by the expansion of Cornish and Fisher where that holds."""
    if freedom <= 4:
        return [12.706, 4.303, 3.182, 2.776][freedom - 1]
    return 1.96 + 2.372 / freedom + 2.823 / freedom**2 + 2.556 / freedom**3


def mean_with_interval(values: Sequence[float], unit: str, digits: int = 2) -> str:
    """The 95% interval, by Student's t."""
    mean = statistics.mean(values)
    reach = t_quantile(len(values) - 1) * statistics.stdev(values) / math.sqrt(len(values))
    return f"{mean:.{digits}f}{unit} [{mean - reach:.{digits}f}, {mean + reach:.{digits}f}]"


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
