"""Runs gputrace, its agent and bpftrace, and waits until each has attached."""

from __future__ import annotations

import json
import os
import re
import signal
import socket
import subprocess
import time
import urllib.request
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
GPUTRACE = os.environ.get("GPUTRACE", str(ROOT / "build/gputrace"))
# So that nothing runs on, and spoils the next measurement, when a script is killed.
DIES_WITH_US = ["setpriv", "--pdeathsig", "KILL"]

HISTOGRAM = (
    "uprobe:PROBE { @start[tid] = nsecs; } "
    "uretprobe:PROBE /@start[tid]/ { @ns = hist(nsecs - @start[tid]); delete(@start[tid]); } "
)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def wait_until(condition: Callable[[], object], what: str, seconds: float = 30) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(0.02)


class Running:
    """A command that has printed `ready`. Its output goes to STEM.txt and STEM.log."""

    def __init__(self, stem: Path, command: Sequence[str], ready: str) -> None:
        self.output, self.log = stem.with_suffix(".txt"), stem.with_suffix(".log")
        with open(self.output, "w") as out, open(self.log, "w") as log:
            self.process = subprocess.Popen([*DIES_WITH_US, *command], stdout=out, stderr=log)
        try:
            self.wait_for_line(ready)
        except TimeoutError:
            self.process.kill()
            raise

    def wait_for_line(self, word: str) -> None:
        def printed() -> bool:
            return word in self.log.read_text() + self.output.read_text()

        wait_until(printed, f"{word!r} in {self.log}", 25)

    def stop(self) -> None:
        self.process.send_signal(signal.SIGINT)
        self.process.wait()

    def megabytes(self, key: str) -> float:
        """A line of /proc/PID/status."""
        lines = Path(f"/proc/{self.process.pid}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(key)) / 1000

    def cpu_seconds(self) -> float:
        """With the threads that have ended. This is how Linux numbers a process's CPU clock."""
        return time.clock_gettime(~self.process.pid << 3 | 2)


class Tracer(Running):
    def __init__(self, stem: Path, *arguments: str) -> None:
        self.report = stem.with_suffix(".json")
        super().__init__(stem, [GPUTRACE, *arguments, "-o", str(self.report)], "attached")

    def finish(self, interrupt: bool = False) -> Any:
        if interrupt:
            self.process.send_signal(signal.SIGINT)
        try:
            self.process.wait(30)
        finally:
            self.process.kill()
        return json.loads(self.report.read_text())


class Agent(Running):
    def __init__(self, stem: Path, *arguments: str) -> None:
        self.listen, self.state = f"127.0.0.1:{free_port()}", stem.with_suffix(".state")
        options = ["--listen", self.listen, "--state-dir", str(self.state)]
        super().__init__(stem, [GPUTRACE, "agent", *options, *arguments], "attached")

    def __enter__(self) -> Agent:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def scrape(self, series: str) -> list[float]:
        """The values whose line begins with `gputrace_` and this pattern."""
        text = urllib.request.urlopen(f"http://{self.listen}/metrics").read().decode()
        return [float(value) for value in re.findall(rf"^gputrace_{series}\b.* (\S+)$", text, re.M)]

    def check_launches_seen(self) -> None:
        if not any(self.scrape("calls_entered_total.*cuLaunchKernel")):
            raise RuntimeError("the probes did not fire")


class Bpftrace(Running):
    def __init__(self, stem: Path, script: str, *arguments: str) -> None:
        # It prints its first interval only once every probe is attached.
        script += ' interval:ms:20 /!@said/ { @said = 1; printf("ready\\n"); }'
        super().__init__(stem, ["bpftrace", "-B", "none", *arguments, "-e", script], "ready\n")
