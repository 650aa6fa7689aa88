import os
import shutil

import pytest
from fake_host import ACS_REDIRECTS, AMD, INTEL, MELLANOX, NVIDIA, FakeHost
from harness import require_bpf


@pytest.fixture
def root(tmp_path):
    return tmp_path / "root"


@pytest.fixture
def doctor(gputrace, root):
    return lambda *arguments: gputrace.run("doctor", "--root", root, *(arguments or ["--json"]))


def warnings(report):
    return [finding["kind"] for finding in report.findings if finding["severity"] != "info"]


def advice(report, kind="p2p_at_risk"):
    return "\n".join(report.finding(kind)["advice"])


@pytest.mark.parametrize(
    ("vendor", "mode", "right", "wrong"),
    [(AMD, "DMA-FQ", "amd_iommu=off", "intel_iommu"), (INTEL, "DMA", "intel_iommu=off", "amd_")],
)
def test_a_translating_iommu_gets_its_vendors_remedy(doctor, root, vendor, mode, right, wrong):
    host = FakeHost(root, vendor).two_root_ports(iommu=mode)
    report = doctor()
    assert (report.status, warnings(report)) == (0, ["p2p_at_risk"])
    assert [culprit["pci"] for culprit in report.findings[0]["culprits"]] == host.gpus
    for words in right, "iommu=pt", "DMA isolation", "NCCL_P2P_DISABLE=1":
        assert words in advice(report)
    assert wrong not in advice(report)


def test_acs_on_a_switch_with_the_iommu_off(doctor, root):
    host = FakeHost(root)
    ports = host.switch(acs=ACS_REDIRECTS, root_acs=ACS_REDIRECTS)
    for bus, port in zip("34", ports, strict=True):
        host.gpu(f"0000:0{bus}:00.0", port)
    text = advice(doctor())
    assert f"pci=disable_acs_redir={';'.join(ports)}`" in text
    assert "turn the IOMMU on" in text
    assert "iommu=pt" not in text
    tree = doctor("--verbose").stdout
    assert "      ├─ switch port 0000:02:08.0  ACS redirects" in tree
    assert "      │  └─ GPU 0 (0000:03:00.0)  NVIDIA RTX A6000  IOMMU off" in tree
    assert "All through a PCIe switch, redirected by ACS." in tree


def test_acs_on_root_ports(doctor, root):
    FakeHost(root, AMD).two_root_ports(acs=ACS_REDIRECTS, iommu="identity")
    assert "0000:20:01.1 0000:40:01.1; do sudo setpci" in advice(doctor())


def test_acs_between_a_gpu_and_its_nic(doctor, root):
    host = FakeHost(root)
    ports = host.switch(acs=ACS_REDIRECTS)
    host.gpu("0000:03:00.0", ports[0])
    host.device("0000:04:00.0", ports[1], MELLANOX, 0x020700)
    assert "GPUDirect RDMA" in doctor().finding("p2p_at_risk")["summary"]


def test_acs_is_unknown_without_privilege(doctor, root):
    FakeHost(root).two_root_ports(acs=ACS_REDIRECTS, readable=64)
    report = doctor()
    assert warnings(report) == []
    assert "ACS is unknown" in report.finding("not_judged")["summary"]
    assert report.host["hardware"]["devices"][0]["acs_redirect"] is None


def test_a_driver_with_broken_peer_to_peer(doctor, root):
    FakeHost(root, driver="545.29.02").two_root_ports()
    assert "545.29.02" in doctor().finding("p2p_at_risk")["summary"]


@pytest.mark.parametrize("sign", ["nvswitch", "model"])
def test_an_iommu_with_nvlink_is_no_alarm(doctor, root, sign):
    name = "NVIDIA A100-SXM4-80GB" if sign == "model" else "NVIDIA Graphics Device"
    host = FakeHost(root).two_root_ports(acs=ACS_REDIRECTS, iommu="DMA", name=name)
    if sign == "nvswitch":
        host.device("0000:c4:00.0", None, NVIDIA, 0x068000)
    assert doctor().kinds == ["iommu_harmless"]


def test_a_guest_says_what_it_cannot_judge(doctor, root):
    FakeHost(root, virtual=True).two_root_ports(acs=ACS_REDIRECTS, current_link_width=1)
    report = doctor()
    assert warnings(report) == []
    assert "virtual machine" in report.finding("not_judged")["summary"]


def test_only_a_link_that_could_be_wider_is_degraded(doctor, root):
    host = FakeHost(root)
    host.gpu("0000:11:00.0", host.bridge("0000:10:01.0"), current_link_speed="2.5 GT/s PCIe")
    host.gpu("0000:21:00.0", host.bridge("0000:20:01.0", max_link_width=8), current_link_width=8)
    assert doctor().findings == []
    host.gpu("0000:31:00.0", host.bridge("0000:30:01.0"), current_link_width=4)
    assert "GPU 2 (0000:31:00.0) runs at x4 of x16." in doctor().finding("link_degraded")["summary"]


def test_error_counters_and_a_gpu_off_the_bus(doctor, root):
    host = FakeHost(root)
    port = host.bridge("0000:10:01.0", aer_dev_correctable="RxErr 3\nTOTAL_ERR_COR 3")
    host.gpu("0000:11:00.0", port)
    assert doctor().findings == []
    host.write(f"{host.folders[port]}/aer_dev_fatal", "SDES 1\nTOTAL_ERR_FATAL 1\n")
    assert "1 fatal, 0 non-fatal and 3 corrected" in doctor().finding("pcie_error")["evidence"][0]
    host.write(f"{host.folders['0000:11:00.0']}/config", b"\xff" * 64)
    report = doctor()
    assert report.status == 1
    assert "no longer answers" in report.findings[0]["summary"]


def test_a_gpu_is_shared_only_between_jobs(doctor, root):
    host = FakeHost(root).two_root_ports()
    host.process(10, "python", job=1, minor=1)
    host.process(11, "python", job=1, minor=1)
    host.process(12, "nvidia-persiste", job=2, minor=1)
    host.process(13, "python", job=3, minor=0)
    assert doctor().findings == []
    host.process(14, "python", job=4, minor=1)
    assert [c["pci"] for c in doctor().finding("shared_gpu")["culprits"]] == [host.gpus[1]]


def test_a_small_dev_shm(doctor, root):
    host = FakeHost(root).two_root_ports()
    host.write("proc/mounts", "shm /dev/shm tmpfs rw,nosuid,size=65536k 0 0\n")
    assert "64 MiB" in doctor().finding("small_shm")["summary"]


def test_a_copy_without_links_reads_the_same(gputrace, doctor, root, tmp_path):
    FakeHost(root, AMD).two_root_ports(acs=ACS_REDIRECTS, iommu="DMA")
    expected = doctor().host["hardware"]
    for group in (root / "sys/kernel/iommu_groups").iterdir():
        shutil.rmtree(group / "devices")
    shutil.copytree(root, tmp_path / "copy")
    assert (
        gputrace.run("doctor", "--root", tmp_path / "copy", "--json").host["hardware"] == expected
    )


def test_a_root_without_sys_is_bad_input(doctor):
    report = doctor()
    assert (report.status, report.stdout) == (2, "")
    assert "--root takes a folder" in report.stderr


def test_this_host_lists_what_can_be_used(gputrace):
    require_bpf()
    report = gputrace.run("doctor", "--json")
    assert report.coverage("uprobes")["available"]
    assert all(entry["available"] or entry["reason"] for entry in report.host["coverage"])


def test_a_snapshot_runs_the_checks_itself(gputrace, start_job, root):
    host = FakeHost(root, AMD).two_root_ports(iommu="DMA")
    env = {"STANDIN_BUS_IDS": ",".join(host.gpus), "STANDIN_WAIT": "sleep"}
    job = start_job("init 0:stall all-reduce mark-when-waiting=hung sync".split(), 2, env=env)
    job.wait_for("hung")
    script = 'mount --bind "$0/sys" /sys && exec "$@"'
    report = gputrace.snapshot(job, "--no-bpf", prefix=["unshare", "-m", "sh", "-c", script, root])
    first = report.findings[0]
    assert (report.status, first["kind"]) == (1, "p2p_blocked")
    assert [(c["rank"], c["pci"]) for c in first["culprits"]] == list(enumerate(host.gpus))
    assert "NCCL_P2P_DISABLE=1" in first["advice"][0]


def test_a_driver_that_never_answers_costs_only_its_own_facts(gputrace, root):
    require_bpf()
    host = FakeHost(root).two_root_ports(iommu="DMA")
    information = root / f"proc/driver/nvidia/gpus/{host.gpus[1]}/information"
    information.unlink()
    os.mkfifo(information)
    script = 'mount --bind "$0/sys" /sys && mount --bind "$0/proc/driver" /proc/driver && exec "$@"'
    report = gputrace.run("doctor", "--json", prefix=["unshare", "-m", "sh", "-c", script, root])
    assert "did not answer" in report.coverage("gpu_driver")["reason"]
    gpus = [device["gpu"] for device in report.host["hardware"]["devices"] if device["gpu"]]
    assert gpus == [{"index": 0, "uuid": "GPU-00000000"}, {"index": 1, "uuid": None}]
    assert "p2p_at_risk" in report.kinds
