import pytest

JOB = """
import time
comm = Comm()
mark("ready"); gate("go")
for step in range(14):
    time.sleep(0.1 if RANK == 2 else 0)
    comm.all_reduce(); sync()
mark("done"); gate("end")
"""


@pytest.mark.uprobes
def test_names_the_rank_that_is_always_last(start_job, gputrace):
    job = start_job(JOB, 3, env={"STANDIN_WAIT": "sleep"})
    job.wait_for("ready")
    tracer = gputrace.attach(job)
    job.open("go")
    job.wait_for("done")
    report = tracer.stop()
    assert report.kinds.count("straggler") == 1
    assert [culprit["rank"] for culprit in report.finding("straggler")["culprits"]] == [2]
    assert report.status == 0
