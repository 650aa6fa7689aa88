import subprocess
from pathlib import Path

import pytest
from harness.paths import ROOT, library_folder

REAL_NCCL = sorted(Path("/usr/local").glob("cuda*/lib*/libnccl.so.2"))[:1]


@pytest.mark.parametrize(
    "library",
    [
        library_folder("cuda", "stripped") / "libcuda.so.1",
        library_folder("nccl", None) / "libnccl.so.2",
        *REAL_NCCL,
    ],
    ids=lambda path: f"{path.parent.name}/{path.name}",
)
def test_every_site_agrees_with_objdump(library):
    run = subprocess.run(
        [ROOT / "scripts/check-probe-sites", library], capture_output=True, text=True
    )
    assert run.returncode == 0, run.stdout + run.stderr
    assert "without return sites: none" in run.stdout


def test_a_file_that_is_no_gpu_library_is_refused(gputrace):
    for path, cause in [("/etc/passwd", "not an x86-64 ELF"), ("/bin/sh", "no traced function")]:
        report = gputrace.run("probes", path)
        assert report.status == 2
        assert cause in report.stderr
