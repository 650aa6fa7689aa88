"""Step time against a job's own clock, and what makes a step slow."""

import os
import signal
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from expected import first_finding
from jobs import ONE_GPU
from test_steps import JOB, agrees_with_own_times, line_of, own_times, step_ends
from tracers import DIES_WITH_US, Tracer, wait_until


def trace(stem, arguments, count):
    """Gives the report of so many steps, and when each rank says that its steps ended."""
    with tempfile.TemporaryDirectory() as folder, open(f"{stem}.job", "w") as log:
        ends = partial(step_ends, folder)
        command = [*DIES_WITH_US, sys.executable, JOB, "--device=cuda", *arguments.split()]
        options = {"env": {**os.environ, **ONE_GPU}, "stderr": log, "start_new_session": True}
        job = subprocess.Popen(command, cwd=folder, **options)
        try:
            wait_until(Path(folder, "ready.0").exists, "the first steps", 45)
            live, wanted = Tracer(stem, "--pid", str(job.pid)), len(ends()) + count
            wait_until(lambda: len(ends()) >= wanted, f"step {wanted}")
            report = live.finish(interrupt=True)
        finally:
            os.killpg(job.pid, signal.SIGKILL)
            job.wait()
        return report, [ends(rank) for rank in range(len(list(Path(folder).glob("steps.*"))))]


def step_time(arguments, stem):
    report, ends = trace(stem, arguments, 40)
    ranks = [p for p in report["hosts"][0]["processes"] if p["role"] == "rank"]
    agreed = len(ranks) == len(ends)
    for process in ranks:
        steps = process["steps"]
        own = own_times(ends[process["rank"] or 0], steps)
        agreed &= agrees_with_own_times(f"{stem.name}, by {steps['source']}", steps, own)
    return agreed


def slow(arguments, comment, *words, stem):
    summary = first_finding(trace(stem, arguments, 30)[0])["summary"]
    print(f"{stem.name}: {summary}", flush=True)
    return all(word in summary for word in (*words, f"{JOB.name}:{line_of(comment)}"))


TIMED = {
    "lone": "--wrap none --work 0.1 --optimizer adamw",
    "lone_accumulating": "--wrap none --accumulate 4",
    "ddp": "--ranks 2 --work 0.1 --log-every 4",
    "ddp_accumulating": "--ranks 2 --accumulate 4 --no-sync --optimizer foreach",
    "fsdp": "--ranks 2 --wrap fsdp --work 0.1 --optimizer adamw",
    "fsdp_accumulating": "--ranks 2 --wrap fsdp --accumulate 3 --work 0.02 --optimizer fused",
}
SLOW = {
    "loader": ("--wrap none --loader 0.16", "the loader", "waits for the loader"),
    "stall": ("--late-rank 2 --late 0.6", "the stall", "Rank 2"),
    "gpu": ("--late-rank 1 --every 1 --late 0.15 --late-in gpu", "the copy", "Rank 1", "GPU"),
}
STEPS = {
    **{f"step_{name}": partial(step_time, arguments) for name, arguments in TIMED.items()},
    **{f"slow_{name}": lambda stem, how=how: slow(*how, stem=stem) for name, how in SLOW.items()},
}
