"""Doctor's checks of InfiniBand and RoCE, and a NIC that never answers, on copies of sysfs."""

import os
import subprocess

import pytest
from fake_host import MELLANOX, FakeHost
from harness import Child, skip_or_fail

LIMITS = "Max stack size  8388608  unlimited  bytes\nMax locked memory  {0}  {0}  bytes\n"


def add_nic(host, name, pci, state="4: ACTIVE", rate="400 Gb/sec (4X NDR)", **counters):
    host.device(pci, None, MELLANOX, 0x020700)
    device = f"{host.folders[pci]}/infiniband/{name}"
    files = {
        "state": state,
        "phys_state": "2: Polling" if "DOWN" in state else "5: LinkUp",
        "rate": rate,
        "link_layer": "InfiniBand",
        "gids/0": "fe80:0000:0000:0000:a088:c203:00ab:cdef",
        **{f"counters/{key}": value for key, value in {"link_downed": 0, **counters}.items()},
    }
    for file, text in files.items():
        host.write(f"{device}/ports/1/{file}", f"{text}\n")
    host.write(f"{device}/hca_type", "MT4129\n")
    host.link(f"{device}/device", host.folders[pci])
    host.link(f"sys/class/infiniband/{name}", device)


@pytest.fixture
def host(tmp_path):
    host = FakeHost(tmp_path / "root").two_root_ports()
    host.write("sys/module/nvidia_peermem/version", "550.54.15\n")
    host.write("proc/self/limits", LIMITS.format("unlimited"))
    add_nic(host, "mlx5_0", "0000:60:00.0")
    return host


@pytest.fixture
def warnings(gputrace, host):
    def run():
        report = gputrace.run("doctor", "--root", host.root, "--json")
        assert report.status == 0
        return {f["kind"]: f["summary"] for f in report.findings if f["severity"] != "info"}

    return run


def test_a_sound_host_lists_its_ports(gputrace, host, warnings):
    add_nic(host, "mlx5_1", "0000:60:00.1", state="1: DOWN")  # the card's second port
    assert warnings() == {}
    text = gputrace.run("doctor", "--root", host.root).stdout
    assert ["mlx5_0", "1", "active", "400", "Gb/s", "InfiniBand"] in [
        line.split()[:6] for line in text.splitlines()
    ]
    assert "nvidia_peermem" in text


@pytest.mark.parametrize(
    ("gid", "address"),
    [
        ("fe80:0000:0000:0000:a088:c203:00ab:cdef", "fe80::a088:c203:ab:cdef"),
        ("0000:0000:0000:0000:0000:ffff:0a09:0002", "10.9.0.2"),
        ("fe80:0000:0000:0000:0000:0000:0000:0000", None),
        ("fec0:0000:0000:0001:0000:0000:0000:0000", None),
        ("0000:0000:0000:0000:0000:0000:0000:0000", None),
    ],
)
def test_a_gid_that_is_only_a_prefix_is_no_address(gputrace, host, gid, address):
    host.write("sys/class/infiniband/mlx5_0/ports/1/gids/0", f"{gid}\n")
    (seen,) = gputrace.run("doctor", "--root", host.root, "--json").document["hosts"]
    assert [port["address"] for port in seen["rdma"]["ports"]] == [address]


@pytest.mark.parametrize(
    ("pci", "options", "kind", "words"),
    [
        ("61:00.0", {"state": "1: DOWN"}, "nic_error", "is down (Polling)"),
        ("60:00.1", {"state": "1: DOWN", "link_downed": 2}, "nic_error", "is down"),
        ("60:00.1", {"state": "2: INIT"}, "nic_error", "has a link, but no subnet manager"),
        ("61:00.0", {"rate": "100 Gb/sec (1X NDR)"}, "link_degraded", "runs at 100 Gb/s"),
        ("61:00.0", {"symbol_error": 65535}, "link_degraded", "has had 65,535 errors"),
    ],
)
def test_a_bad_port_is_named(host, warnings, pci, options, kind, words):
    add_nic(host, "mlx5_1", f"0000:{pci}", **options)
    found = warnings()
    assert list(found) == [kind] and f"mlx5_1 port 1 {words}" in found[kind]


def test_the_limit_on_locked_memory_is_doctors_own_or_a_gpu_processs(host, warnings):
    host.write("proc/self/limits", LIMITS.format(65536))
    assert "only 64 KiB" in warnings()["low_memlock"]
    host.write("proc/self/limits", LIMITS.format("unlimited"))
    host.process(4242, "python", job=1, minor=0)
    host.write("proc/4242/limits", LIMITS.format(8 << 20))
    assert "process 4242 may lock only 8 MiB" in warnings()["low_memlock"]
    host.write("proc/4242/status", "CapEff:\t0000000000004000\n")  # CAP_IPC_LOCK
    assert warnings() == {}


@pytest.mark.parametrize(
    ("module", "kernel", "found"),
    [("", "6.8.0", ["no_gpudirect"]), ("Open", "5.4.0-9", ["no_gpudirect"]), ("Open", "6.8.0", [])],
)
def test_gpudirect_needs_its_module_or_dma_buf(host, warnings, module, kernel, found):
    (host.root / "sys/module/nvidia_peermem").rename(host.root / "sys/module/other")
    host.write("proc/sys/kernel/osrelease", kernel)
    host.write("proc/driver/nvidia/version", f"NVRM version: NVIDIA UNIX {module} Kernel Module")
    assert list(warnings()) == found


def test_redaction_hides_addresses_and_a_sites_own_names(gputrace, host):
    add_nic(host, "ib_rack7east", "0000:61:00.0", symbol_error=5000)
    plain, shared = (
        gputrace.run("doctor", "--root", host.root, "--json", *flag).stdout
        for flag in ([], ["--redact"])
    )
    for private in "c203:ab:cdef", "rack7east":
        assert private in plain and private not in shared
    assert "mlx5_0" in shared


# A FUSE server that takes a request and never answers it. Its client cannot be killed, as one that
# waits for a NIC's firmware cannot.
DEAD_FILE = r"""
import ctypes, os, struct, sys, time
fuse = os.open("/dev/fuse", os.O_RDWR)
options = f"fd={fuse},rootmode=100000,user_id=0,group_id=0".encode()
assert ctypes.CDLL(None).mount(b"dead", sys.argv[1].encode(), b"fuse", 0, options) == 0
unique = os.read(fuse, 1 << 20)[8:16]
os.write(fuse, struct.pack("<Ii8s4I", 80, 0, unique, 7, 31, 0, 0).ljust(80, b"\0"))
print("mounted", flush=True)
os.read(fuse, 1 << 20)
print("asked", flush=True)
time.sleep(600)
"""


def test_a_nic_that_never_answers_holds_up_neither_the_report_nor_the_exit(
    gputrace, start_job, host, tmp_path
):
    if os.geteuid() != 0 or not os.path.exists("/dev/fuse"):
        skip_or_fail("mounting FUSE needs root and /dev/fuse")
    add_nic(host, "mlx5_1", "0000:61:00.0")
    state = host.root / "sys/class/infiniband/mlx5_1/ports/1/state"
    server = Child(["unshare", "-m", "python3", "-c", DEAD_FILE, state], tmp_path / "server")
    try:
        server.wait_for(lambda: "mounted" in server.stdout, "the mount")
        enter = ["nsenter", "--mount", "--target", str(server.pid)]
        subprocess.run([*enter, "mount", "-t", "tmpfs", "none", "/sys/class"], check=True)
        link = ["ln", "-s", host.root / "sys/class/infiniband", "/sys/class"]
        subprocess.run([*enter, *link], check=True)
        job = start_job(["init", "mark=ready", "hang"])
        job.wait_for("ready")
        report = gputrace.snapshot(job, "--no-bpf", "--stuck-after", "1s", prefix=enter)
        assert "asked" in server.stdout and server.status is None
    finally:
        server.close()
    assert "mlx5_1 has not answered" in report.coverage("rdma_ports")["reason"]
    assert [port["state"] for port in report.host["rdma"]["ports"]] == ["active", "unknown"]
