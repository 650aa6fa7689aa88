#!/usr/bin/env python3
"""The agent's memory and CPU beside eight stand-in ranks, then over many short-lived processes.

The ranks take about 50 steps a second, and the agent is scraped every 5 s.

Needs root and the build target `standins`. It runs in a pid namespace of its own, so the agent
sees only these processes.
"""

from __future__ import annotations

import argparse
import collections
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from jobs import STANDINS, Job, standin_environment
from tracers import ROOT, Agent

RANKS = 8
SCRAPE_EVERY_S = 5


def footprint(agent: Agent) -> str:
    resident, peak = agent.megabytes("VmRSS"), agent.megabytes("VmHWM")
    descriptors = len(os.listdir(f"/proc/{agent.process.pid}/fd"))
    return f"{resident:.1f} MB resident (peak {peak:.1f}), {descriptors} descriptors"


def measure_steady(agent: Agent, seconds: int) -> None:
    started = time.monotonic()
    while agent.scrape("job_ranks") != [RANKS]:
        time.sleep(0.2)
    print(f"found {RANKS} ranks {time.monotonic() - started:.1f} s after they were started")
    time.sleep(10)
    began, cpu_before = time.monotonic(), agent.cpu_seconds()
    for _ in range(max(seconds // SCRAPE_EVERY_S, 1)):
        time.sleep(SCRAPE_EVERY_S)
        if min(agent.scrape("communicator_idle_seconds")) > SCRAPE_EVERY_S:
            raise SystemExit("the agent does not see the job advance")
    share = (agent.cpu_seconds() - cpu_before) / (time.monotonic() - began)
    print(f"{RANKS} ranks, scraped: {share:.2%} of a core, {footprint(agent)}")


def measure_churn(agent: Agent, folder: Path, processes: int) -> None:
    """Most live for milliseconds. One in ten lives long enough for the agent to attach to it."""
    running: collections.deque[subprocess.Popen[bytes]] = collections.deque()
    seen = 0.0
    for number in range(1, processes + 1):
        lives = "kernel=2500" if number % 10 == 0 else "kernel=1"
        env = {**standin_environment(folder, f"short-{number}"), "RANK": "0", "WORLD_SIZE": "1"}
        running.append(subprocess.Popen([STANDINS / "standin_job", lives, "sync"], env=env))
        if len(running) > 250 and running.popleft().wait() != 0:
            raise SystemExit("a short-lived process failed")
        if number % 100 == 0:
            seen = max(seen, sum(agent.scrape("job_ranks")) - RANKS)
        if number % max(processes // 5, 1) == 0:
            print(f"after {number:,} short-lived processes: {footprint(agent)}", flush=True)
    for process in running:
        process.wait()
    if seen == 0:
        raise SystemExit("the agent saw none of them")
    while len(agent.scrape("job_ranks")) > 1:
        time.sleep(SCRAPE_EVERY_S)
    time.sleep(2 * SCRAPE_EVERY_S)
    print(f"once it has forgotten them (it watched up to {seen:.0f} at once): {footprint(agent)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--processes", type=int, default=10_000)
    options = parser.parse_args()
    if os.getpid() != 1:
        # When this script ends there, so does all that it started.
        os.execvp(
            "unshare",
            ["unshare", "--pid", "--kill-child", "--mount-proc", sys.executable, *sys.argv],
        )
    with tempfile.TemporaryDirectory() as name, Agent(Path(name) / "agent") as agent:
        print(f"no job: {footprint(agent)}")
        with Job(ROOT / "bench/standin_workload.py", ranks=RANKS, standin=True):
            measure_steady(agent, options.seconds)
            if options.processes:
                measure_churn(agent, Path(name), options.processes)


if __name__ == "__main__":
    main()
