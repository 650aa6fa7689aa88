"""Real IOMMU, PCIe and OOM faults in QEMU, under a job on the stand-in libraries."""

import tempfile
from pathlib import Path

import pytest
from harness import KERNELS, ROOT, Report, run_in_vm

EDU1, EDU2, EDU3, RNG = (f"0000:0{bus}:00.0" for bus in (1, 2, 3, 4))
PORT1, PORT2 = "0000:00:11.0", "0000:00:12.0"
# Faults of one scenario stay in the log, and are older than the next one's job. The card that
# `removal` pulls does not come back.
SLOW = "iommu_late first_transfer aer_device other_device aer_port oom_and_latency removal"


def run_scenarios(kernel, names):
    # Of the host's files, the guest can write only to the project.
    (ROOT / "build").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=ROOT / "build") as folder:
        command = ["/usr/bin/python3", "-S", ROOT / "tests/vm/scenarios.py", folder, *names]
        output = run_in_vm(kernel, "--devices", *command)
        return {
            path.stem: Report(None, path.read_text(), output)
            for path in Path(folder).glob("*.json")
        }


@pytest.fixture(scope="module", params=KERNELS)
def reports(request):
    return run_scenarios(request.param, SLOW.split())


def events(report, kind, pci=...):
    live = [e for e in report.host["kernel_events"] if e["kind"] == kind and e["seen_live"]]
    return [event for event in live if pci in (..., event["pci"])]


def verdict(report):
    first = report.findings[0]
    return first["kind"], [(culprit["rank"], culprit["pci"]) for culprit in first["culprits"]]


@pytest.mark.parametrize("kernel", KERNELS)
def test_refused_peer_writes_lead_the_report(kernel):
    report = run_scenarios(kernel, ["iommu"])["iommu"]
    assert report.host["kernel"].startswith(kernel + ".")
    for feature in "uprobes", "task_iterator", "hook_vtd", "hook_pcie_aer", "hook_pcie_link":
        assert report.coverage(feature)["available"], report.coverage(feature)
    assert verdict(report) == ("iommu_fault", [(1, EDU2)])
    assert report.findings[0]["confidence"] == "likely"
    assert "AllReduce #4" in report.findings[0]["summary"]
    assert "peer-to-peer writes" in report.findings[0]["summary"]
    assert {event["target"] for event in events(report, "iommu_fault", EDU2)} == {EDU1}
    # The log names three in five seconds, and the probe counts the rest.
    assert sum(event["count"] for event in events(report, "iommu_fault")) == 6
    assert all(event["count_is_lower_bound"] for event in events(report, "iommu_fault", None))
    assert events(report, "xid") == []


@pytest.mark.slow
def test_a_fault_before_we_came_is_found_with_less_confidence(reports):
    report = reports["iommu_late"]
    assert verdict(report) == ("iommu_fault", [(0, EDU1)])
    assert report.findings[0]["confidence"] == "possible"
    assert any("reaches back to" in line for line in report.findings[0]["evidence"])


@pytest.mark.slow
def test_another_devices_fault_is_not_the_cause(reports):
    report = reports["other_device"]
    assert events(report, "iommu_fault", EDU3)
    assert {finding["kind"] for finding in report.errors} == {"unexplained_stall", "stuck_call"}


@pytest.mark.slow
def test_a_first_transfer_behind_the_iommu_is_p2p_blocked(reports):
    assert verdict(reports["first_transfer"]) == ("p2p_blocked", [(0, EDU1), (1, EDU2)])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "source", "culprit"), [("aer_device", RNG, (1, RNG)), ("aer_port", PORT1, (0, EDU1))]
)
def test_an_aer_error_is_one_event_and_belongs_to_the_gpu_below(reports, name, source, culprit):
    assert verdict(reports[name]) == ("pcie_error", [culprit])
    (event,) = events(reports[name], "pcie_aer")
    assert (event["pci"], event["code"], event["count"]) == (source, "nonfatal", 1)
    assert event["sources"] == ["log", "probe"]
    assert "completion timeout" in event["summary"]


@pytest.mark.slow
def test_a_pulled_card_names_its_rank(reports):
    assert verdict(reports["removal"]) == ("pcie_error", [(1, EDU2)])
    assert verdict(reports["removal_late"]) == ("pcie_error", [(1, EDU2)])
    (event,) = [e for e in reports["removal"].host["kernel_events"] if e["pci"] == PORT2]
    assert event["sources"] == ["log", "probe"]


@pytest.mark.slow
def test_only_the_jobs_oom_kill_is_an_event_and_iommu_calls_are_timed(reports):
    report = reports["oom_and_latency"]
    (event,) = events(report, "oom_kill")
    assert (event["process_name"], event["count"]) == ("tail", 1)
    assert event["sources"] == ["log", "probe"]
    calls = {call["function"]: call for call in report.host["hardware"]["iommu_calls"]}
    maps = calls["iommu_dma_map_page"]
    assert maps["count"] == sum(bucket["count"] for bucket in maps["histogram"]) > 0
    assert 0 < maps["p50_ns"] <= maps["max_ns"]
