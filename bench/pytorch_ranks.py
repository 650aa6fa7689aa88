#!/usr/bin/env python3
"""The cost of reading PyTorch's history: 8 real ranks over Gloo, each with 2,000 entries.

Needs root and scripts/install-torch.
"""

from __future__ import annotations

import json
import os
import subprocess
import tempfile
import time

from figures import median_with_interval, row
from jobs import VENV_PYTHON, Job
from tracers import GPUTRACE, ROOT, Agent

RANKS, ROUNDS, ENTRIES = 8, 5, 2000
SCRAPES, SCRAPE_EVERY_S = 6, 5


def measure_agent(title: str, agent: Agent) -> None:
    began, before = time.monotonic(), agent.cpu_seconds()
    for _ in range(SCRAPES):
        time.sleep(SCRAPE_EVERY_S)
        if agent.scrape("job_ranks") != [RANKS]:
            raise SystemExit("the agent does not see the job")
    share = (agent.cpu_seconds() - before) / (time.monotonic() - began)
    resident, peak = agent.megabytes("VmRSS"), agent.megabytes("VmHWM")
    row(f"agent, {title}", f"{resident:.0f} MB (peak {peak:.0f}), {share:.2%} of a core")


def read_once(job: Job) -> tuple[float, float]:
    """Seconds and peak megabytes. Fails unless every rank's whole history was read."""
    with tempfile.TemporaryFile() as output:
        began = time.monotonic()
        command = [GPUTRACE, "snapshot", "--pid", job.pids, "--duration", "1ms", "--json"]
        child = subprocess.Popen(command, stdout=output, stderr=subprocess.DEVNULL)
        _, _, usage = os.wait4(child.pid, 0)
        elapsed = time.monotonic() - began
        output.seek(0)
        processes = json.load(output)["hosts"][0]["processes"]
    groups = [group for process in processes for group in process["process_groups"]]
    if [sum(run["count"] for run in group["collectives"]) for group in groups] != [ENTRIES] * RANKS:
        raise SystemExit("some of the history is missing")
    return elapsed, usage.ru_maxrss / 1000


def main() -> None:
    row("On PyTorch over Gloo", "Median [95%]")
    with Job(ROOT / "bench/gloo_workload.py", ranks=RANKS, python=VENV_PYTHON) as job:
        job.wait_for("ready", seconds=300)
        with Agent(job.folder / "agent", "--pid", job.pids) as agent:
            time.sleep(8)
            measure_agent("training", agent)
        job.open("hang")
        time.sleep(1)
        seconds, megabytes = zip(*(read_once(job) for _ in range(ROUNDS)))
        row("hung: every stack and history", median_with_interval(seconds, " s"))
        row("hung: peak memory", median_with_interval(megabytes, " MB", 0))


if __name__ == "__main__":
    main()
