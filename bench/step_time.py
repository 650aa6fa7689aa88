#!/usr/bin/env python3
"""Step time of real PyTorch jobs under each tracer. Needs a GPU. Usage: step_time.py [ROUNDS]

One job runs throughout, in stretches of equal length. Each is compared with the untraced ones
before and after its round. Within a stretch the mean counts, since a median would hide the few
steps that a window hits.
"""

from __future__ import annotations

import statistics
import sys
import time
from collections.abc import Callable

from figures import median_with_interval, row
from jobs import Job
from tracers import ROOT, Agent, Tracer, wait_until

WORKLOADS = [("transformer", "transformer", 1), ("MLP", "mlp", 1), ("DDP, 3 ranks", "ddp", 3)]
STRETCH_SECONDS = 6  # the agent's cycle of windows

# A stretch's mean step time, and the tracer's own figure: hits times their measured cost.
Stretch = tuple[float, "float | None"]


def mean_step(job: Job, seconds: float) -> float:
    began = time.monotonic()
    time.sleep(seconds)
    lines = (job.folder / "steps.0").read_text().split("\n")[:-1]
    ends = [end for end in map(float, lines) if end >= began]
    return (ends[-1] - ends[0]) / (len(ends) - 1)


def live(job: Job, seconds: float, *arguments: str) -> Stretch:
    tracer = Tracer(job.folder / "live", "--pid", job.pids, *arguments)
    time.sleep(0.5)
    step = mean_step(job, seconds)
    process = tracer.finish(interrupt=True)["hosts"][0]["processes"][0]
    if not any(call["count"] for call in process["calls"] if "Launch" in call["function"]):
        raise RuntimeError("the probes did not fire")
    return step, process["overhead"]


def agent(job: Job) -> Stretch:
    with Agent(job.folder / "agent", "--pid", job.pids) as running:
        time.sleep(1)  # it sorts out the hot functions
        step = mean_step(job, STRETCH_SECONDS)
        running.check_launches_seen()
        return step, max(running.scrape(r"\w*overhead\w*"))


def profiler(job: Job) -> Stretch:
    job.open("profile")
    wait_until((job.folder / "profiling.0").exists, "the profiler")
    time.sleep(0.5)
    return mean_step(job, 2), None


def measure(title: str, job: Job, rounds: int) -> None:
    tracers: dict[str, Callable[[], Stretch]] = {
        "agent": lambda: agent(job),
        "live, default budget": lambda: live(job, STRETCH_SECONDS),
    }
    stretches: dict[str, list[Stretch]] = {name: [] for name in tracers}
    baselines = [mean_step(job, STRETCH_SECONDS)]
    for _ in range(rounds):
        results = {name: tracer() for name, tracer in tracers.items()}
        baselines.append(mean_step(job, STRETCH_SECONDS))
        for name, (step, estimate) in results.items():
            stretches[name].append((step / statistics.mean(baselines[-2:]) - 1, estimate))
        tracers = dict(reversed(tracers.items()))
    usual = statistics.median(baselines)
    spread = 100 * statistics.stdev(baselines) / usual
    row(title, "untraced", f"{usual * 1000:.2f} ms a step, standard deviation {spread:.2f}%", "")
    for name, shares in stretches.items():
        estimate = statistics.median(estimate or 0 for _, estimate in shares)
        added = median_with_interval([100 * share for share, _ in shares], "%")
        row(title, name, added, f"{100 * estimate:.3f}%")
    # The profiler comes last, since CUPTI leaves its hooks in the process.
    every_symbol, _ = live(job, 2, "--budget", "off", "--add", "cu*")
    for name, step in (("every symbol", every_symbol), ("torch.profiler", profiler(job)[0])):
        row(title, f"{name}, one run", f"{100 * (step / usual - 1):.0f}%", "")


def main() -> None:
    row("Job", "Tracer", "Added to a step [95%]", "Hits times cost")
    for title, model, ranks in WORKLOADS:
        with Job(ROOT / "bench/workload.py", model, ranks=ranks) as job:
            job.wait_for("ready")
            time.sleep(2)
            measure(title, job, int(sys.argv[1]) if len(sys.argv) > 1 else 5)


if __name__ == "__main__":
    main()
