import pytest
from harness import Gputrace, Job


@pytest.fixture
def start_job(tmp_path):
    """Takes the arguments of `Job` after its folder. The job is killed when the test ends."""
    jobs = []

    def start(program, ranks=1, **options):
        jobs.append(Job(tmp_path / f"job{len(jobs)}", program, ranks, **options))
        return jobs[-1]

    yield start
    for job in jobs:
        job.close()


@pytest.fixture
def gputrace(tmp_path):
    runner = Gputrace(tmp_path)
    yield runner
    runner.close()
