#!/usr/bin/env python3
"""Attaching to 8 ranks and taking their stacks, beside bpftrace, gdb and py-spy where installed.

The ranks are real PyTorch where there is a GPU, and on the stand-in libraries elsewhere.
"""

from __future__ import annotations

import json
import shutil
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from figures import median_with_interval, row
from jobs import Job
from tracers import GPUTRACE, HISTOGRAM, ROOT, Agent, Bpftrace, Running, Tracer

RANKS, ROUNDS = 8, 5
BPFTRACE_FUNCTIONS = [
    ("libcuda", "cuLaunchKernel"),
    ("libcuda", "cuStreamSynchronize"),
    ("libnccl", "ncclAllReduce"),
]


def six_probes(job: Job) -> Bpftrace:
    """In every process that maps the libraries, since bpftrace takes only one pid."""
    maps = Path(f"/proc/{job.ranks[0].pid}/maps").read_text().split()
    script = ""
    for library, function in BPFTRACE_FUNCTIONS:
        path = next(word for word in maps if f"/{library}.so" in word)
        script += HISTOGRAM.replace("PROBE", f"{path}:{function}")
    return Bpftrace(job.folder / "bpftrace", script)


def attach_and_detach(title: str, rounds: int, start: Callable[[], Running]) -> None:
    attach, detach, peak = [], [], []
    for _ in range(rounds):
        began = time.monotonic()
        tracer = start()
        attach.append(time.monotonic() - began)
        time.sleep(1.5)
        peak.append(tracer.megabytes("VmHWM"))
        began = time.monotonic()
        tracer.stop()
        detach.append(time.monotonic() - began)
    row(f"start to attached, {title}", median_with_interval(attach, " s"))
    row(f"Ctrl-C to gone, {title}", median_with_interval(detach, " s"))
    row(f"peak memory, {title}", median_with_interval(peak, " MB", 0))


def agent_footprint(job: Job) -> None:
    with Agent(job.folder / "agent", "--pid", job.pids) as agent:
        time.sleep(8)
        before = agent.cpu_seconds()
        time.sleep(20)
        share = (agent.cpu_seconds() - before) / 20
        row("agent, training", f"{agent.megabytes('VmRSS'):.0f} MB, {100 * share:.2f}% of a core")


def our_stacks(job: Job) -> float:
    began = time.monotonic()
    command = [GPUTRACE, "snapshot", "--pid", job.pids, "--duration", "1ms", "--json"]
    output = subprocess.run(command, capture_output=True, check=False).stdout
    elapsed = time.monotonic() - began
    threads = [t for p in json.loads(output)["hosts"][0]["processes"] for t in p["threads"]]
    if sum(bool(t["python_stack"]) for t in threads) < RANKS or not all(
        t["native_stack"] for t in threads
    ):
        raise RuntimeError("some stacks are missing")
    return elapsed


def peer_stacks(job: Job, command: list[str], proof: str) -> str:
    """One for each rank, all at once, which is the fastest way to use them."""
    began = time.monotonic()
    logs = {pid: job.folder / f"peer.{pid}" for pid in job.pids.split(",")}
    runs = []
    for pid, log in logs.items():
        with open(log, "w") as out:
            runs.append(subprocess.Popen(["timeout", "20", *command, pid], stdout=out, stderr=out))
    for run in runs:
        run.wait()
    shown = sum(proof in log.read_text(errors="replace") for log in logs.values())
    return f"{time.monotonic() - began:.2f} s, one run; stacks for {shown} of {RANKS} ranks"


def main() -> None:
    standin = not shutil.which("nvidia-smi")
    workload = ["standin_workload.py"] if standin else ["workload.py", "one-layer"]
    row("On STAND-IN libraries" if standin else "On PyTorch", "Median [95%]")
    with Job(ROOT / "bench" / workload[0], *workload[1:], ranks=RANKS, standin=standin) as job:

        def live(*arguments: str) -> Tracer:
            return Tracer(job.folder / "live", "--pid", job.pids, *arguments)

        job.wait_for("ready")
        attach_and_detach("training", ROUNDS, live)
        if shutil.which("bpftrace"):
            attach_and_detach("training, bpftrace", ROUNDS, lambda: six_probes(job))
        attach_and_detach("training, --perf-uprobes", 1, lambda: live("--perf-uprobes"))
        agent_footprint(job)
        job.open("hang", hangs=True)
        time.sleep(1)
        attach_and_detach("hung", 3, live)
        row(
            "every stack: gputrace",
            median_with_interval([our_stacks(job) for _ in range(ROUNDS)], " s"),
        )
        if spy := shutil.which("py-spy"):
            row(
                "py-spy dump --native",
                peer_stacks(job, [spy, "dump", "--native", "--pid"], "workload.py:"),
            )
        if gdb := shutil.which("gdb") or shutil.which("cuda-gdb"):
            command = [gdb, "-batch", "-ex", "thread apply all bt", "-p"]
            row(f"{Path(gdb).name} -batch", peer_stacks(job, command, "Py_RunMain"))


if __name__ == "__main__":
    main()
