"""Output, exit statuses and error lines of `gputrace` and `gputrace snapshot`."""

import json
import os
import signal
import stat
import sys

import pytest
from harness import Child, require_bpf


def assert_one_line(status, stdout, stderr, expected_status, *words):
    assert (status, stdout) == (expected_status, ""), stderr
    (line,) = stderr.splitlines()
    assert all(word in line for word in words), line


@pytest.mark.parametrize("command", [[], ["snapshot"]], ids=["trace", "snapshot"])
def test_no_such_pid(gputrace, command):
    require_bpf()
    report = gputrace.run(*command, "--pid", "4194305", "--json")
    assert_one_line(report.status, report.stdout, report.stderr, 2, "4194305")


def test_no_cuda_in_the_process(start_job, gputrace):
    job = start_job("mark('ready'); hang()")
    job.wait_for("ready")
    report = gputrace.snapshot(job, json=False)
    assert_one_line(report.status, report.stdout, report.stderr, 3, str(job.pid), "libcuda")


@pytest.mark.parametrize(
    "option, value",
    [("--pid", "abc"), ("--duration", "soon"), ("--stuck-after", "-1"), ("--budget", "lots")],
)
def test_bad_usage_names_the_option(gputrace, option, value):
    report = gputrace.run("--pid", "4194305", f"{option}={value}")
    assert (report.status, report.stdout) == (2, "")
    assert option in report.stderr


def test_an_output_that_cannot_be_written_is_refused_before_attaching(
    start_job, gputrace, tmp_path
):
    job = start_job(["mark=ready", "hang"])
    job.wait_for("ready")
    report = gputrace.run("--pid", job.pid, "-o", tmp_path / "missing" / "report.json")
    assert_one_line(report.status, report.stdout, report.stderr, 2, "missing")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_trace_with_one_line_of_json_and_a_private_file(
    start_job, gputrace, tmp_path, number
):
    job = start_job(["init", "mark=ready", "hang"])
    job.wait_for("ready")
    saved = tmp_path / "report.json"
    tracer = gputrace.attach(job, "-o", saved)
    tracer.signal(number)
    report = tracer.finish()
    assert report.status == 0
    assert len(report.stdout.splitlines()) == 1
    assert (report.document["format"], report.document["version"]) == ("gputrace", 1)
    assert json.loads(saved.read_text()) == report.document
    assert stat.S_IMODE(os.stat(saved).st_mode) == 0o600


@pytest.mark.uprobes
def test_the_text_has_the_verdict_then_stuck_calls_then_latencies(start_job, gputrace):
    job = start_job(["init", "mark=ready", "gate=go", "steps=9", "kernel=999999", "sync"])
    job.wait_for("ready")
    tracer = gputrace.attach(job, "--stuck-after", "500ms", json=False)
    job.open("go")
    tracer.wait_for_line("cuStreamSynchronize")
    report = tracer.stop()
    order = [report.stdout.index(text) for text in ("cuStreamSynchronize", "wait_until", "p99")]
    assert order == sorted(order)
    assert report.status == 1


@pytest.mark.uprobes
def test_a_pipeline_goes_on_before_a_slow_detach(start_job, gputrace, tmp_path):
    job = start_job(["init", "mark=ready", "hang"])
    job.wait_for("ready")
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    reader = Child(["cat", pipe], tmp_path / "reader")
    into_pipe = ["sh", "-c", f'exec "$@" >{pipe}', "sh"]
    tracer = gputrace.attach(job, "--perf-uprobes", "--drop", "cu*", prefix=into_pipe)
    tracer.signal(signal.SIGINT)
    tracer.wait_for_line("detaching")
    tracer.signal(signal.SIGSTOP)
    assert reader.reap() == 0
    assert json.loads(reader.stdout)["format"] == "gputrace"
    tracer.signal(signal.SIGCONT)
    assert "detached in" in tracer.finish().stderr


def test_a_selected_job_is_not_shown_other_peoples_crashes(start_job, gputrace, tmp_path):
    job = start_job(["init", "mark=ready", "hang"])
    job.wait_for("ready")
    stranger = Child(
        [sys.executable, "-c", "import ctypes; ctypes.string_at(0)"], tmp_path / "other"
    )
    stranger.wait()

    def crashes(report):
        events = report.document["hosts"][0]["kernel_events"] if report.stdout else []
        return [event["pid"] for event in events if event["kind"] == "segfault"]

    if not crashes(gputrace.run("klog", "--json")):
        pytest.skip("this kernel's log cannot be read, or leaves segfaults out")
    assert crashes(gputrace.snapshot(job)) == []
