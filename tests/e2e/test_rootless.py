"""gputrace as the job's owner, with no flag, on the stand-in libraries."""

import signal
from pathlib import Path

import pytest
from harness import IS_ARM64, frames, require_bpf
from harness.owner import AS_OWNER, without

ABSENT_RANK = """
    comm = Comm()
    for _ in range(5):
        comm.all_reduce()
        sync()
    if RANK == 2:
        mark("hung")
        hang()  # odd
    comm.all_reduce()
    mark_when_waiting("hung")
    sync()  # waits
    """


def setting(name):
    path = Path("/proc/sys/kernel", name)
    return int(path.read_text()) if path.exists() else 0


not_under_yama = pytest.mark.skipif(setting("yama/ptrace_scope") > 0, reason="Yama forbids it")


@pytest.fixture
def hung_job(start_job):
    """Its waiters spin, as they do in NVIDIA's driver."""
    job = start_job(ABSENT_RANK, 3, prefix=AS_OWNER, env={"STANDIN_WAIT": None})
    job.wait_for("hung")
    return job


def look(gputrace, job, *arguments, prefix=AS_OWNER):
    pids = ",".join(map(str, job.pids))
    return gputrace.run("snapshot", "--pid", pids, "-d", "1s", *arguments, prefix=prefix)


def assert_names_rank_2(report, job):
    verdict = report.findings[0]
    assert (report.status, verdict["kind"], verdict["waiting_ranks"]) == (1, "rank_absent", [0, 1])
    (culprit,) = verdict["culprits"]
    assert culprit["rank"] == 2
    assert f"train.py:{job.line_of('# odd')}" in str(verdict)


@not_under_yama
def test_the_owner_gets_the_rank_and_one_line_on_root(hung_job, gputrace):
    report = look(gputrace, hung_job, "--json")
    assert_names_rank_2(report, hung_job)
    if setting("perf_event_paranoid") <= 2:
        assert report.thread(hung_job.pid)["call"]["function"] == "cuStreamSynchronize"
    text = look(gputrace, hung_job)
    for said in report.stderr, text.stdout + text.stderr:
        (line,) = [line for line in said.splitlines() if "root " in line]
        assert "would add: " in line and ("call latencies" in line) != IS_ARM64


@not_under_yama
def test_without_perf_a_spinning_thread_has_its_line_and_its_history(hung_job, gputrace):
    report = look(gputrace, hung_job, "--json", prefix=[*AS_OWNER, *without("perf")])
    assert_names_rank_2(report, hung_job)
    assert "native stacks of spinning threads" in report.stderr
    for pid in hung_job.pids[:2]:
        lines = [frame["line"] for frame in report.thread(pid)["python_stack"]]
        assert lines[-1] == hung_job.line_of("# waits")
    (group,) = report.document["jobs"][0]["groups"]
    assert [member["progress"]["launched"] for member in group["members"]] == [6, 6, 5]


@not_under_yama
def test_the_system_calls_of_linux_4_18_are_enough(hung_job, gputrace):
    prefix = [*AS_OWNER, *without("bpf", "calls_since_4.18")]
    report = look(gputrace, hung_job, "--json", prefix=prefix)
    assert_names_rank_2(report, hung_job)
    assert "Py_BytesMain" in frames(report.thread(hung_job.pids[2])["native_stack"])


@not_under_yama
def test_a_live_trace_tells_how_a_rank_died(hung_job, gputrace):
    tracer = gputrace.start("--job", hung_job.id, "--json", prefix=AS_OWNER)
    tracer.wait_for_line("attached to 3")
    hung_job.signal(2, signal.SIGKILL)
    tracer.wait_for_line("was killed by SIGKILL")
    report = tracer.stop()
    assert [one["rank"] for one in report.finding("rank_dead")["culprits"]] == [2]
    assert "other users' jobs" in report.stderr


def test_another_users_job_is_named_as_such(start_job, gputrace):
    require_bpf()
    job = start_job(["sync", "mark=ready", "hang"])
    job.wait_for("ready")
    report = look(gputrace, job)
    assert report.status == 3
    assert "it belongs to uid 0; run gputrace as that user, or run with sudo" in report.stdout
    unseen = gputrace.run("snapshot", "--job", job.id, prefix=AS_OWNER)
    assert unseen.status == 3
    assert "only your own processes can be seen" in unseen.stderr


def test_a_filter_that_forbids_reading_memory_is_named(start_job, gputrace):
    job = start_job(["sync", "mark=ready", "hang"], prefix=AS_OWNER)
    job.wait_for("ready")
    report = look(gputrace, job, prefix=[*AS_OWNER, *without("process_vm_readv")])
    assert report.status == 3
    assert "a seccomp filter forbids process_vm_readv" in report.stdout
