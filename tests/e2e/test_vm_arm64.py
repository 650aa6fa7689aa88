"""The cross-built binary on Debian's arm64 kernels, with pointer authentication and an SMMU."""

import fcntl
import subprocess

import pytest
from harness import ROOT, run_in_vm, skip_or_fail
from harness.vm import is_guest
from test_vm_faults import EDU1, EDU2, events, run_scenarios, verdict
from test_vm_tracing import PYTEST, SUBJECTS

BUILD = ROOT / "build/arm64-tests"
SHIPPED = ROOT / "build/arm64/gputrace"
KERNELS = ["6.1-arm64", "6.12-arm64-16k"]
WITHOUT_UPROBES = (
    "communicators hostile_process never_harm rootless run scenarios scenarios_reported "
    "stuck_calls targets trace_command wait_verdicts waits"
)


@pytest.fixture(autouse=True)
def cross_build():
    """scripts/test builds it in the background, and holds this lock meanwhile."""
    if is_guest():
        pytest.skip("this is the guest")
    if (lock := BUILD.with_suffix(".lock")).exists():
        with lock.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH)
    if not (BUILD / "gputrace").exists():
        skip_or_fail(f"{BUILD} is missing: run scripts/build --arch arm64 --tests")


@pytest.fixture(autouse=True)
def shipped_binary(request, monkeypatch, cross_build):
    """For the slow tests. Unoptimised and emulated, gputrace falls behind a job's calls."""
    if not request.node.get_closest_marker("slow"):
        return
    if not SHIPPED.exists():
        skip_or_fail(f"{SHIPPED} is missing: run scripts/build --arch arm64")
    monkeypatch.setenv("GPUTRACE", str(SHIPPED))


def test_a_hung_job_on_16_kib_pages():
    test = "test_without_uprobes.py::test_a_hung_job_gets_its_verdict_and_no_breakpoint"
    assert "1 passed" in run_in_vm("6.12-arm64-16k", *PYTEST, f"tests/e2e/{test}")


@pytest.mark.slow
@pytest.mark.parametrize("kernel", KERNELS)
def test_writes_that_the_smmu_refuses_lead_the_report(kernel):
    reports = run_scenarios(kernel, ["iommu", "iommu_late"])
    assert verdict(reports["iommu"]) == ("iommu_fault", [(1, EDU2)])
    assert {event["target"] for event in events(reports["iommu"], "iommu_fault", EDU2)} == {EDU1}
    assert verdict(reports["iommu_late"]) == ("iommu_fault", [(0, EDU1)])


@pytest.mark.slow
@pytest.mark.parametrize("kernel", KERNELS)
def test_without_uprobes(kernel):
    assert " passed" in run_in_vm(kernel, *PYTEST, "tests/e2e/test_without_uprobes.py")


def run_subject(subject, *variables):
    """A test that fails may first wait out its patience, so a few failures end the run."""
    command = ["env", *variables, *PYTEST, "--maxfail=3", f"tests/e2e/test_{subject}.py"]
    command += ["-k", "not test_filelock"]  # the guest has no `filelock`
    assert " passed" in run_in_vm("6.12-arm64-16k", "--timeout=1200", *command)


@pytest.mark.slow
@pytest.mark.parametrize("subject", WITHOUT_UPROBES.split())
def test_tracing_by_default(subject):
    run_subject(subject)


@pytest.mark.slow
@pytest.mark.parametrize("subject", SUBJECTS.split())
def test_tracing_with_uprobes(subject):
    run_subject(subject, "GPUTRACE_TEST_FLAGS=--uprobes")


@pytest.mark.slow
@pytest.mark.parametrize("layer", sorted(path.name for path in ROOT.glob("tests/unit/*/")))
def test_unit_tests(layer):
    command = ["--timeout=1200", BUILD / f"tests/{layer}_test", "--gtest_brief=1"]
    # Emulated, that code is gone too soon. And the real library here is the host's, for x86-64.
    command.append("--gtest_filter=-*CodeThatComesAndGoes*:*RealLibrarysCode*")
    assert "[  PASSED  ]" in run_in_vm("6.12-arm64-16k", *command)


@pytest.fixture(scope="module")
def torch_venv():
    """The last of PyPI's aarch64 wheels that needs no CUDA, behind the guest's own Python."""
    venv = ROOT / "build/arm64/torch"
    wanted = "torch==2.10.0 numpy==2.4.6 typing-extensions==4.16.0"
    if not (venv / "requirements.txt").exists():
        subprocess.run(["/usr/bin/python3", "-m", "venv", "--clear", venv], check=True)
        pip = [venv / "bin/pip", "install", "--quiet", "--no-deps", "--only-binary=:all:"]
        pip += ["--platform=manylinux_2_28_aarch64", "--target", *venv.glob("lib/*/site-packages")]
        subprocess.run([*pip, *wanted.split()], check=True)
        (venv / "requirements.txt").write_text(wanted)
    return venv


@pytest.mark.slow
def test_real_pytorch_over_gloo(torch_venv):
    variables = [f"GPUTRACE_TORCH_VENV={torch_venv}", "GPUTRACE_TEST_PATIENCE=600"]
    # The guest has no `nm`, which that test needs.
    tests = ["tests/e2e/test_pytorch.py", "-k", "not absurd_sizes"]
    assert " passed" in run_in_vm("6.12-arm64-16k", "env", *variables, *PYTEST, *tests)
