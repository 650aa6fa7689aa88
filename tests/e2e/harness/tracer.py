import os
import signal

import pytest

from .job import Job
from .paths import GPUTRACE
from .process import Child
from .report import Report

# For every trace and snapshot, such as --uprobes where they are off by default.
FLAGS = os.environ.get("GPUTRACE_TEST_FLAGS", "").split()
IS_ARM64 = os.uname().machine == "aarch64"
HAS_UPROBES = "--uprobes" in FLAGS if IS_ARM64 else "--no-uprobes" not in FLAGS


def skip_or_fail(reason):
    """In CI, a test that cannot run is a failure."""
    if os.environ.get("CI", "").lower() in ("true", "1"):
        pytest.fail(f"this test may not be skipped in CI: {reason}")
    pytest.skip(reason)


def require_bpf():
    if os.geteuid() != 0:
        skip_or_fail("loading BPF programs needs root")
    if HAS_UPROBES and not os.path.exists("/sys/kernel/btf/vmlinux"):
        skip_or_fail("this kernel has no BTF")


def _select(target):
    """A job, a pid or a list of either becomes --pid. None selects nothing."""
    if target is None:
        return []
    parts = target if isinstance(target, (list, tuple)) else [target]
    pids = [pid for part in parts for pid in (part.pids if isinstance(part, Job) else [part])]
    return ["--pid", ",".join(map(str, pids))]


def _with_flags(arguments):
    """Before the test's own options, which then outrank them."""
    first = str(arguments[0]) if arguments else "-"
    if first in ("snapshot", "agent"):
        return [first, *FLAGS, *arguments[1:]]
    return [*FLAGS, *arguments] if first.startswith("-") else arguments


class Tracer(Child):
    """A running gputrace."""

    def wait_for_line(self, *words, times=1):
        """Waits for a line of standard error that has all the words, and returns it."""

        def find():
            lines = [line for line in self.stderr.splitlines() if all(w in line for w in words)]
            return lines[times - 1 :]

        return self.wait_for(find, f"a line with {words}")[0]

    def finish(self):
        """Waits for it to end by itself."""
        return Report(self.reap(), self.stdout, self.stderr)

    def stop(self):
        """Ctrl-C."""
        self.signal(signal.SIGINT)
        return self.finish()


class Gputrace:
    """Runs the binary, and ends what is still running when the test does."""

    def __init__(self, folder):
        assert GPUTRACE.exists(), f"{GPUTRACE} is missing: run scripts/build, or set $GPUTRACE"
        self._folder, self._started = folder, []

    def start(self, *arguments, prefix=(), **popen):
        stem = self._folder / f"gputrace{len(self._started)}"
        self._started.append(Tracer([*prefix, GPUTRACE, *_with_flags(arguments)], stem, **popen))
        return self._started[-1]

    def run(self, *arguments, **options):
        """Any command, to its end."""
        return self.start(*arguments, **options).finish()

    def attach(self, target, *arguments, json=True, **options):
        """Starts a live trace, and returns once it is attached."""
        require_bpf()
        tracer = self.start(*_select(target), *["--json"] * json, *arguments, **options)
        tracer.wait_for_line("attached")
        return tracer

    def follow(self, job, *arguments, **options):
        """Counts every call of a job that is `ready` at the gate `go`, until the job ends."""
        job.wait_for("ready")
        tracer = self.attach(job, "--budget", "off", *arguments, **options)
        job.open("go")
        return tracer.finish()

    def watch(self, target, *arguments, duration="1500ms", stuck_after="500ms", **options):
        """A short live trace of a job that is already in the state of interest."""
        timing = ["--duration", duration, "--stuck-after", stuck_after]
        return self.attach(target, *timing, *arguments, **options).finish()

    def snapshot(self, target, *arguments, json=True, **options):
        require_bpf()
        return self.run("snapshot", *_select(target), *["--json"] * json, *arguments, **options)

    def close(self):
        for tracer in self._started:
            tracer.close()
