#!/usr/bin/env python3
"""Time that a thread with 50,000 launches a second loses to probes. Usage: budget.py [ROUNDS]"""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path

from call_cost import Caller
from figures import median_with_interval, row
from tracers import Agent, Tracer

SETTLE_SECONDS, SECONDS = 2, 12


def lost(caller: Caller) -> list[float]:
    """In percent, inside calls and elsewhere, once the first burst is over."""
    print(SETTLE_SECONDS, SECONDS, file=caller.process.stdin, flush=True)
    caller.answer()
    return [100 * float(share) for share in caller.answer().split()]


def under_live_trace(caller: Caller) -> list[float]:
    tracer = Tracer(caller.folder / "trace", "--pid", str(caller.process.pid))
    shares = lost(caller)
    if not tracer.finish(interrupt=True)["hosts"][0]["processes"][0]["calls"][0]["count"]:
        raise RuntimeError("the probes did not fire")
    return shares


def under_agent(caller: Caller) -> list[float]:
    with Agent(caller.folder / "agent", "--pid", str(caller.process.pid)) as agent:
        shares = lost(caller)
        agent.check_launches_seen()
    return shares


def main() -> None:
    ways = {"untraced": lost, "agent": under_agent, "live, default budget": under_live_trace}
    shares: dict[str, list[list[float]]] = {name: [] for name in ways}
    with tempfile.TemporaryDirectory() as folder:
        caller = Caller(Path(folder), "cuLaunchKernel", "push", "libcuda.so.1", "paced_caller.c")
        for _ in range(int(sys.argv[1]) if len(sys.argv) > 1 else 5):
            for name, measure in ways.items():
                shares[name].append(measure(caller))
        caller.close()
    row("Tracer", "Lost in calls [95%]", "Lost elsewhere")
    for name, values in shares.items():
        row(name, *(median_with_interval(column, "%", 3) for column in zip(*values)))


if __name__ == "__main__":
    main()
