"""Replays what tests/gpu/run saved from real PyTorch and NCCL on an H100."""

import gzip
import runpy

import pytest
from harness.paths import ROOT

EXPECTED = runpy.run_path(str(ROOT / "tests/gpu/expected.py"))
CASES = {
    **{name: None for name in ["healthy", *EXPECTED["HEALTHY"]]},
    **{
        f"{name}-{attached}": kind
        for name, kinds in {**EXPECTED["FAULTS"], **EXPECTED["HANGS"]}.items()
        for attached, kind in zip(("before", "after"), kinds)
    },
}


@pytest.mark.parametrize("name", CASES)
def test_a_real_report_gives_the_right_verdict(gputrace, tmp_path, name):
    saved = tmp_path / "report.json"
    saved.write_bytes(gzip.decompress((ROOT / f"tests/gpu/reports/{name}.json.gz").read_bytes()))
    report = gputrace.run("diagnose", "--json", saved)
    assert EXPECTED["is_right"](report.document, CASES[name]), report.document["findings"]
    assert report.status == (0 if CASES[name] in (None, "rank_slow") else 1)
