"""The tracing tests, on Debian's kernels. Linux 6.1 has only perf uprobes."""

import pytest
from harness import KERNELS, run_in_vm

PYTEST = ["env", "CI=true", "/usr/bin/python3", "-B", "-m", "pytest", "-p", "no:cacheprovider"]
SUBJECTS = (
    "communicators counts hostile_process launches leftovers never_harm scenarios stuck_calls "
    "targets trace_command"
)


def test_return_probes_that_ignore_their_pid_and_breakpoints_that_a_kill_leaves():
    tests = [
        "tests/e2e/test_counts.py::test_ranks_on_perf_uprobes_keep_their_own_returns",
        "tests/e2e/test_leftovers.py::test_a_snapshot_clears_them[perf]",
    ]
    assert "2 passed" in run_in_vm("6.1", *PYTEST, *tests)


@pytest.mark.slow
@pytest.mark.parametrize("subject", SUBJECTS.split())
@pytest.mark.parametrize("kernel", KERNELS)
def test_tracing(kernel, subject):
    assert " passed" in run_in_vm(kernel, *PYTEST, f"tests/e2e/test_{subject}.py")
