"""Runs a scenario once, and gets two verdicts: from before the hang, and from after it."""

import functools
import textwrap

from harness import HAS_UPROBES

STUCK_AFTER = "600ms"
LATE_WATCH = "1300ms"

_PRELUDE = """
import ctypes, os, threading, time

def steps(comm, count):
    for _ in range(count):
        comm.all_reduce()
        sync()

def wait(call=sync, *arguments):
    mark_when_waiting("hung")
    call(*arguments)

def away():
    mark("hung")

# Loaded before the attach, as in a job that has been running for a while.
libnccl()
ctypes.CDLL("libextension.so")
"""


def program(body, before=""):
    """Every rank prints "hung" once it is where it will stay. `before` precedes the attach."""
    return f'{_PRELUDE}{before}\nmark("ready")\ngate("go")\n{textwrap.dedent(body)}'


def culprits(finding):
    return {culprit["rank"] for culprit in finding["culprits"]}


def own_host(rank):
    """Ranks on different hosts talk through NCCL's proxy, which has step counters."""
    return {"NCCL_HOSTID": rank}


class Hang:
    """A job that has reached its hang under one tracer, and was then found by a second.

    `then` acts on the job in between, and returns the ranks that have ended.
    """

    def __init__(
        self, start_job, gputrace, body, ranks, env=None, then=None, flags=(), before="", **options
    ):
        def environment(rank):
            return {"STANDIN_WAIT": "sleep", **(env(rank) if callable(env) else env or {})}

        self.job = start_job(program(body, before), ranks, env=environment, **options)
        self.job.wait_for("ready")
        tracer = gputrace.attach(self.job, "--stuck-after", STUCK_AFTER, *flags)
        self.job.open("go")
        self.job.wait_for("hung")
        gone = (then and then(self.job)) or []
        alive = [child.pid for rank, child in self.job.ranks.items() if rank not in gone]
        self.look_again = functools.partial(
            gputrace.watch, duration=LATE_WATCH, stuck_after=STUCK_AFTER
        )
        self.late = self.look_again(alive)
        self.early = tracer.stop()
        self.reports = [self.early, self.late]

    def line(self, text):
        return f"train.py:{self.job.line_of(text)}"

    def expect(self, kind, ranks, *words, reports=None):
        for report in reports or self.reports:
            expect(report, kind, ranks, *words)

    def expect_by_history(self, kind, ranks, *words):
        """Within one host, and without PyTorch, only probes from before the hang can show it."""
        if HAS_UPROBES:
            expect(self.early, kind, ranks, *words)
        for report in [self.late] if HAS_UPROBES else self.reports:
            finding = expect(report, "unexplained_stall", [])
            assert any("uprobes from before the hang" in line for line in finding["evidence"])


def expect(report, kind, ranks, *words):
    """The first finding is this one, and no finding blames any other rank."""
    said = "\n".join(f"{f['kind']}: {f['summary']} {f['evidence']}" for f in report.findings)
    assert report.kinds[:1] == [kind], said
    first = report.findings[0]
    assert culprits(first) == set(ranks), said
    for error in report.errors:
        assert culprits(error) <= set(ranks), said
    for word in words:
        assert word in first["summary"], said
    assert first["evidence"] and first["advice"]
    assert report.status == (1 if first["severity"] == "error" else 0), said
    return first
