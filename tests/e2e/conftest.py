import pytest
from harness import HAS_UPROBES, Gputrace, Job, skip_or_fail
from harness.paths import TORCH_VENV


def pytest_runtest_setup(item):
    if item.get_closest_marker("uprobes") and not HAS_UPROBES:
        pytest.skip("it tests the probes, which are off")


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


@pytest.fixture(scope="session")
def torch_python():
    """The interpreter that has real PyTorch, Lightning, Transformers, Accelerate and JAX."""
    if not (TORCH_VENV / "requirements.txt").exists():
        skip_or_fail(f"{TORCH_VENV} is not installed: run scripts/install-torch")
    return TORCH_VENV / "bin/python"
