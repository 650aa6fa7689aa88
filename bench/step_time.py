#!/usr/bin/env python3
"""Step time of real PyTorch jobs under each tracer. Needs a GPU. Usage: step_time.py [ROUNDS]

One job runs throughout, in stretches of equal length. A traced one begins as the tracer attaches,
and is compared with the untraced ones before and after its round. Within a stretch the mean
counts, since a median would hide the few steps that a window hits.
"""

from __future__ import annotations

import statistics
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

from figures import median_with_interval, row
from jobs import Job
from tracers import ROOT, Agent, Tracer, wait_until

WORKLOADS = [("transformer", "transformer", 1), ("MLP", "mlp", 1), ("DDP, 3 ranks", "ddp", 3)]
STRETCH_SECONDS = 10  # two windows of either tracer


class Stretch(NamedTuple):
    mean: float
    # The mean over the lower quartile. Windows raise it, and a host whose speed drifts does not.
    unevenness: float
    own_account: float = 0  # the tracer's: hits times their measured cost


def watch_steps(job: Job, seconds: float = STRETCH_SECONDS) -> Stretch:
    began = time.monotonic()
    time.sleep(seconds)
    lines = (job.folder / "steps.0").read_text().split("\n")[:-1]
    ends = [end for end in map(float, lines) if end >= began]
    steps = [later - earlier for earlier, later in zip(ends, ends[1:])]
    return Stretch(statistics.mean(steps), statistics.mean(steps) / statistics.quantiles(steps)[0])


def live(job: Job, seconds: float, *arguments: str) -> Stretch:
    tracer = Tracer(job.folder / "live", "--pid", job.pids, *arguments)
    steps = watch_steps(job, seconds)
    process = tracer.finish(interrupt=True)["hosts"][0]["processes"][0]
    if not any(call["count"] for call in process["calls"] if "Launch" in call["function"]):
        raise RuntimeError("the probes did not fire")
    return steps._replace(own_account=process["overhead"])


def agent(job: Job) -> Stretch:
    with Agent(job.folder / "agent", "--pid", job.pids) as running:
        steps = watch_steps(job)
        running.check_launches_seen()
        return steps._replace(own_account=max(running.scrape(r"\w*overhead\w*")))


def profiler(job: Job) -> Stretch:
    job.open("profile")
    wait_until((job.folder / "profiling.0").exists, "the profiler")
    time.sleep(0.5)
    return watch_steps(job, 2)


def added(traced: list[float], untraced: list[float]) -> str:
    around = map(statistics.mean, zip(untraced, untraced[1:]))
    return median_with_interval([100 * (a / b - 1) for a, b in zip(traced, around)], "%")


def measure(title: str, job: Job, rounds: int) -> None:
    tracers: dict[str, Callable[[], Stretch]] = {
        "agent": lambda: agent(job),
        "live, default budget": lambda: live(job, STRETCH_SECONDS),
    }
    stretches: dict[str, list[Stretch]] = {name: [] for name in tracers}
    baselines = [watch_steps(job)]
    for _ in range(rounds):
        for name, tracer in tracers.items():
            stretches[name].append(tracer())
        baselines.append(watch_steps(job))
        tracers = dict(reversed(tracers.items()))
    means = [each.mean for each in baselines]
    usual = statistics.median(means)
    spread = 100 * statistics.stdev(means) / usual
    row(title, "untraced", f"{usual * 1000:.2f} ms a step, standard deviation {spread:.2f}%")
    for name, traced in stretches.items():
        row(
            title,
            name,
            added([each.mean for each in traced], means),
            added([each.unevenness for each in traced], [each.unevenness for each in baselines]),
            f"{100 * statistics.median(each.own_account for each in traced):.3f}%",
        )
    # The profiler comes last, since CUPTI leaves its hooks in the process.
    every_symbol = live(job, 2, "--budget", "off", "--add", "cu*")
    for name, steps in (("every symbol", every_symbol), ("torch.profiler", profiler(job))):
        row(title, f"{name}, one run", f"{100 * (steps.mean / usual - 1):.0f}%")


def main() -> None:
    row("Job", "Tracer", "Added to a step [95%]", "In bursts", "Hits times cost")
    for title, model, ranks in WORKLOADS:
        with Job(ROOT / "bench/workload.py", model, ranks=ranks) as job:
            job.wait_for("ready")
            time.sleep(2)
            measure(title, job, int(sys.argv[1]) if len(sys.argv) > 1 else 5)


if __name__ == "__main__":
    main()
