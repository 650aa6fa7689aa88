"""A kernel that never ends is named, with the line that launched it."""

import sys
import textwrap

import pytest
from harness import ROOT, await_patch
from harness.paths import PYTHONS

pytestmark = pytest.mark.uprobes
each_python = pytest.mark.parametrize("python", [sys.executable, *PYTHONS])


def stall(start_job, gputrace, body, *arguments, before="", ranks=1, **options):
    """Attaches, lets the job run into its hang, and returns the report and the job."""
    program = textwrap.dedent(before) + 'sync(); mark("ready"); gate("go")\n'
    job = start_job(program + textwrap.dedent(body), ranks, **options)
    job.wait_for("ready")
    # With a budget, perf uprobes would not see the first syncs return.
    tracer = gputrace.attach(job, "--stuck-after", "500ms", "--budget", "off", *arguments)
    job.open("go")
    tracer.wait_for_line("has been stuck in", times=ranks)
    return tracer.stop(), job


def launches(report, job):
    return report.process(job.pid)["launches"]


@each_python
def test_a_lone_kernel_has_its_name_and_its_line(start_job, gputrace, tmp_path, python):
    library = tmp_path / "site-packages"  # so that the stand-in's own lines are not the user's
    library.symlink_to(ROOT / "tests/standin/job")
    body = """
        for step in range(3):
            kernel(); sync()
        kernel_until("never")
        sync()
        """
    report, job = stall(start_job, gputrace, body, env={"PYTHONPATH": library}, python=python)
    assert launches(report, job)["unfinished"] == 1
    line = job.line_of("never")
    assert f"last launched `wait_flag` at train.py:{line}" in report.findings[0]["summary"]


def test_among_many_the_new_one_is_pointed_out(start_job, gputrace):
    body = """
        for step in range(4):
            kernel()
            if step == 3:
                kernel_until("never")
            for layer in range(5):
                kernel()
            sync()
        """
    report, job = stall(start_job, gputrace, body)
    seen = launches(report, job)
    listed = [(each["number"], each["kernel"], each["is_new"]) for each in seen["listed"]]
    assert seen["unfinished"] == 7
    assert listed == [(1, "busy", False), (2, "wait_flag", True), (7, "busy", False)]
    summary = report.findings[0]["summary"]
    assert "any of 7 launches may be unfinished, of which only `wait_flag` at " in summary


def test_what_another_stream_has_finished_is_left_out(start_job, gputrace):
    body = """
        other = new_stream()
        kernel_until("never")
        kernel(stream=other); sync(other)
        sync()
        """
    report, job = stall(start_job, gputrace, body)
    assert [each["kernel"] for each in launches(report, job)["listed"]] == ["wait_flag"]


def test_a_stalled_gpu_gives_the_launch_ahead_of_its_collective(start_job, gputrace):
    body = """
        comm.all_reduce(); sync()
        if RANK == 1:
            kernel_until("never")
        comm.all_reduce()
        kernel()
        sync()
        """
    hosts = {"env": lambda rank: {"NCCL_HOSTID": f"host-{rank}"}}
    report, _ = stall(start_job, gputrace, body, before="comm = Comm()\n", ranks=2, **hosts)
    verdict = report.findings[0]
    assert (verdict["kind"], verdict["culprits"][0]["rank"]) == ("gpu_stalled", 1)
    assert "Rank 1 last launched `wait_flag` at " in verdict["summary"]
    assert "ahead of the collective" in verdict["summary"]


def test_a_kernel_looked_up_before_we_came_has_a_line_and_no_name(start_job, gputrace):
    report, job = stall(start_job, gputrace, "kernel(3600); sync()", before="kernel()\n")
    (launch,) = launches(report, job)["listed"]
    assert launch["kernel"] is None and launch["place"]["line"]
    assert "last launched a kernel at " in report.findings[0]["summary"]


@each_python
def test_a_triton_kernel_is_named_by_its_python_object(start_job, gputrace, python):
    before = """
        class JITFunction:
            def __init__(self):
                self.__name__ = "spin_on_flag"
            def run(self, seconds):
                kernel(seconds)
        spin = JITFunction(); spin.run(0)
        """
    report, _ = stall(start_job, gputrace, "spin.run(3600); sync()", before=before, python=python)
    assert "last launched `spin_on_flag` at " in report.findings[0]["summary"]


def test_nothing_is_called_the_last_while_a_kind_of_launch_is_dropped(start_job, gputrace):
    body = 'kernel(); kernel_until("never"); sync()'
    report, job = stall(start_job, gputrace, body, "--drop", "cuLaunchKernelEx")
    assert launches(report, job)["since_ns"] is None
    assert "last launched" not in report.findings[0]["summary"]


def test_sampled_launches_give_no_last_one_but_a_first_use(start_job, gputrace):
    program = """
        kernel(); sync(); mark("ready"); gate("go")
        while not is_open("hang"):
            for layer in range(100):
                kernel()
            sync()
        kernel_until("never"); sync()
        """
    job = start_job(program)
    job.wait_for("ready")
    tracer = gputrace.attach(job, "--stuck-after", "1s", "--budget", "0.01%")
    await_patch(job.pid, lambda: job.open("go"))
    job.open("hang")
    tracer.wait_for_line("has been stuck in")
    report = tracer.stop()
    verdict = report.findings[0]
    assert launches(report, job)["listed"] == []
    assert "Rank 0 used `wait_flag` at " in verdict["summary"]
    assert "last launched" not in verdict["summary"]
    assert any("--budget off" in line for line in verdict["advice"])
