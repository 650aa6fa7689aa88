"""A thread that polls its GPU is seen to, once its process has stopped."""

import pytest

pytestmark = pytest.mark.uprobes


def polls(report, job):
    threads = report.process(job.pid)["threads"]
    return {thread["tid"]: thread["polls"] for thread in threads if thread["polls"]}


@pytest.mark.parametrize(
    "query, handle, pause",
    [
        ("cuEventQuery", "pending", "time.sleep(0.01)"),
        ("cuStreamQuery", "None", "time.sleep(0.01)"),
        ("cuEventQuery", "pending", "libcuda().cuEventQuery(finished)"),
    ],
    ids=["event", "stream", "spinning"],
)
def test_a_query_that_is_never_ready(start_job, gputrace, query, handle, pause):
    job = start_job(f"""
        import time
        finished = record_event(); sync()
        kernel_until("never"); pending = record_event(); mark("ready")
        while libcuda().{query}({handle}):
            {pause}
        """)
    job.wait_for("ready")
    report = gputrace.watch(job, duration="2s")
    assert polls(report, job) == {job.pid: query}
    process = report.process(job.pid)
    assert (process["calls"], process["idle_ns"]) == ([], process["observed_ns"])


def test_a_query_that_is_ready_is_no_wait(start_job, gputrace):
    job = start_job("""
        import time
        finished = record_event(); sync(); mark("ready")
        while libcuda().cuEventQuery(finished) == 0:
            time.sleep(0.01)
        """)
    job.wait_for("ready")
    assert polls(gputrace.watch(job), job) == {}


def test_queries_are_not_probed_while_the_job_advances(start_job, gputrace):
    job = start_job("""
        import time
        other = new_stream(); kernel_until("never", other); pending = record_event(other)
        mark("ready")
        while libcuda().cuEventQuery(pending):
            kernel(); time.sleep(0.01)
        """)
    job.wait_for("ready")
    assert polls(gputrace.watch(job, stuck_after="3s"), job) == {}
