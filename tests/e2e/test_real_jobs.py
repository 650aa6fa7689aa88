"""The suite of tests/jobs: live over Gloo, and replayed from the reports that are kept there."""

import json
import os
import sys
import threading

import pytest
from harness import GPUTRACE, ROOT, require_bpf

sys.path.insert(0, str(ROOT / "tests/jobs"))

from suite.cases import CASES  # noqa: E402
from suite.look import as_saved, replayed, run_case, saved_runs  # noqa: E402
from suite.score import known_faults, score  # noqa: E402

# Every launcher and every kind of answer once or twice, whether or not gputrace gets it right.
SAMPLE = {
    *["file_lock", "loader_download", "error_then_barrier", "two_backends", "dead_prefetcher"],
    *["lightning_stop", "accelerate_lock", "checkpoint", "idle_server", "fsdp"],
}
LIVE = [
    pytest.param(case, id=name, marks=[] if name in SAMPLE else pytest.mark.slow)
    for name, case in CASES.items()
    if "gloo" in case.rigs
]
REPORTS = ROOT / "tests/jobs/reports"
STORED = [
    pytest.param(folder, run, id=f"{folder.relative_to(REPORTS)}-{run.name}")
    for folder in sorted(REPORTS.glob("**/"))
    for run in saved_runs(folder)
]


@pytest.mark.parametrize("case", LIVE)
def test_a_live_job_gets_its_right_answer(case, torch_python, tmp_path):
    if os.environ.get("GPUTRACE_IN_VM"):
        pytest.skip("the VM has too little memory for several ranks of PyTorch")
    require_bpf()
    never = threading.Event()
    run = run_case(
        case, "gloo", gputrace=GPUTRACE, python=torch_python, folder=tmp_path, give_up=never
    )
    assert not run.failure, (tmp_path / f"{run.name}.log").read_text()
    result = score(run, *as_saved(tmp_path, run))
    assert result.faults == known_faults(run), result
    assert score(run, *replayed(tmp_path, run, GPUTRACE)) == result


@pytest.mark.parametrize("folder, run", STORED)
def test_a_stored_report_gets_its_right_answer(folder, run):
    assert not run.failure
    result = score(run, *replayed(folder, run, GPUTRACE))
    assert result.faults == known_faults(run), result


def as_seen_without_root_or_perf(document):
    """Takes out all that the probes, the kernel log and samples of running threads gave."""
    for host in document["hosts"]:
        host["kernel_events"] = []
        for process in host["processes"]:
            process.update(idle_ns=None, calls=[], failed_calls=[], returned_calls=[], fault=None)
            for communicator in process["communicators"]:
                communicator.update(operations=[], tid=None)
            for thread in process["threads"]:
                thread["polls"] = None
                if thread["state"] == "running":
                    thread.update(call=None, native_stack=[], native_stack_truncated=True)
                elif call := thread["call"]:
                    call.update(confirmed_by_probe=False, age_is_lower_bound=True, arguments=None)
    return document


# In these, nothing but a thread that spins in the driver shows that a rank waits.
SPINNING = {"graph_stops", "pipeline_starved", "unpaired_recv", "leaves_early", "checkpoint"}


@pytest.mark.parametrize(
    "folder, run",
    [
        pytest.param(*one.values, id=one.id, marks=[] if run.case in SPINNING else pytest.mark.slow)
        for one in STORED
        if (run := one.values[1]).attach == "after"
    ],
)
def test_a_stored_report_needs_nothing_that_only_root_saw(folder, run, gputrace, tmp_path):
    document = as_seen_without_root_or_perf(as_saved(folder, run)[0])
    (tmp_path / "report.json").write_text(json.dumps(document))
    report = gputrace.run("diagnose", "--json", tmp_path / "report.json")
    result = score(run, report.document, report.status)
    assert result.faults == known_faults(run), result
