"""Runs inside `tests/vm/run --devices`: provokes real faults under a stand-in job.

Takes a folder and the names of scenarios, and saves each report there as NAME.json.
tests/e2e/test_vm_faults.py judges them. It imports little, since the guest may be emulated.
"""

import mmap
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

BUILD = Path(os.environ.get("GPUTRACE_BUILD", Path(__file__).resolve().parents[2] / "build"))
GPUTRACE = os.environ.get("GPUTRACE", str(BUILD / "gputrace"))
PCI = Path("/sys/bus/pci/devices")
EDU1, EDU2, EDU3, RNG = (f"0000:0{bus}:00.0" for bus in (1, 2, 3, 4))
PORT2 = "0000:00:12.0"
STALL = "gate=go 0:stall all-reduce mark-when-waiting=hung sync"


def wait_until(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + 240
    while not condition():
        if time.monotonic() > deadline:
            sys.exit(f"timed out waiting for {what}")
        time.sleep(0.05)


def wait_for_text(path: Path, text: str, times: int = 1) -> None:
    wait_until(lambda: path.read_text().count(text) >= times, f"'{text}' in {path}")


def change_config(pci: str, offset: int, change: Callable[[int], int]) -> None:
    with open(PCI / pci / "config", "r+b", buffering=0) as config:
        value = int.from_bytes(os.pread(config.fileno(), 2, offset), "little")
        os.pwrite(config.fileno(), change(value).to_bytes(2, "little"), offset)


def write_by_dma(pci: str, address: int, times: int) -> None:
    """Has an `edu` device write to an address that the IOMMU has not mapped for it."""
    if not (PCI / pci / "iommu").exists():
        # The SMMU takes a device on when a driver first tries it.
        (PCI / pci / "driver_override").write_text("pcieport")
        (PCI.parent / "drivers_probe").write_text(pci)
    change_config(pci, 4, lambda command: command | 0x6)  # memory and bus master
    with open(PCI / pci / "resource0", "r+b") as bar:
        registers = memoryview(mmap.mmap(bar.fileno(), 4096)).cast("Q")
    for _ in range(times):
        registers[0x80 // 8], registers[0x88 // 8], registers[0x90 // 8] = 0x40000, address, 4
        registers[0x98 // 8] = 0x3  # start, from the device to memory
        wait_until(lambda: not registers[0x98 // 8] & 1, "the DMA")


def first_bar(pci: str) -> int:
    return int((PCI / pci / "resource").read_text().split()[0], 16)


def tell_qemu(command: str) -> None:
    # The port must not echo, or the monitor would read its own answers as commands.
    subprocess.run(["stty", "-F", "/dev/ttyS3", "raw", "-echo"], check=True)
    Path("/dev/ttyS3").write_text(f"\n{command}\n")


def pull_card(port: str) -> None:
    """Cuts the slot's power behind the kernel's back, so QEMU takes the card out unannounced."""
    config = (PCI / port / "config").read_bytes()
    capability = config[0x34]
    while config[capability] != 0x10:
        capability = config[capability + 1]
    change_config(port, capability + 0x18, lambda control: control | 0x0700)


class Scene:
    """A stand-in job with a rank on each of `devices`, and gputrace on it."""

    def __init__(self, name: str, devices: list[str], verbs: str) -> None:
        self.name, self.folder = name, Path("/tmp") / name
        self.folder.mkdir()
        self.log = self.folder / "gputrace.log"
        self.output = self.folder / "job.log"
        env = {
            "LD_LIBRARY_PATH": f"{BUILD}/standin/cuda:{BUILD}/standin/nccl",
            "STANDIN_DIR": str(self.folder),
            "STANDIN_JOB": name,
            "STANDIN_WAIT": "sleep",
            "STANDIN_BUS_IDS": ",".join(devices),
            "WORLD_SIZE": str(len(devices)),
        }
        with self.output.open("a") as output:
            self.ranks = [
                subprocess.Popen(
                    [BUILD / "standin/standin_job", *verbs.split()],
                    env={**env, "RANK": str(rank), "LOCAL_RANK": str(rank)},
                    stdout=output,
                )
                for rank in range(len(devices))
            ]
        self.pids = [rank.pid for rank in self.ranks]
        wait_for_text(self.output, "ready", len(devices))

    def command(self, name: str, *arguments: str) -> list[str]:
        report = f"{sys.argv[1]}/{name}.json"
        # Linux 6.1 removes probes one at a time, so leave out most of what the job never calls.
        arguments += ("--drop", "cu[!S]*,cuStream[!S]*,nccl[!A]*")
        return [GPUTRACE, *arguments, "--pid", ",".join(map(str, self.pids)), "-o", report]

    @contextmanager
    def traced(self, *arguments: str) -> Iterator[None]:
        command = self.command(self.name, "--stuck-after", "1s", "--budget", "off", *arguments)
        with self.log.open("w") as log:
            tracer = subprocess.Popen(command, stderr=log)
        wait_until(self.is_attached, "gputrace to attach")
        yield
        tracer.send_signal(signal.SIGINT)
        tracer.wait()
        print(self.log.read_text(), flush=True)

    def is_attached(self) -> bool:
        """On a slow guest, it can announce the ranks one by one."""
        text = self.log.read_text()
        at_once = f"attached to {len(self.ranks)} process" in text
        return at_once or all(f"attached to pid {rank.pid}" in text for rank in self.ranks)

    def stall(self) -> None:
        (self.folder / "gate-go").touch()
        wait_for_text(self.output, "hung", len(self.ranks))

    def wait_to_hear(self, *texts: str) -> None:
        for text in texts:
            wait_for_text(self.log, text)

    def end(self) -> None:
        for rank in self.ranks:
            rank.kill()
            rank.wait()


def iommu() -> Scene:
    scene = Scene("iommu", [EDU1, EDU2], f"init steps=3 mark=ready {STALL}")
    with scene.traced():
        Path("/dev/kmsg").write_text("NVRM: Xid (PCI:0000:01:00): 79, written by user space\n")
        scene.stall()
        write_by_dma(EDU2, first_bar(EDU1), 6)
        scene.wait_to_hear("stuck", "IOMMU")
    return scene


def iommu_late() -> Scene:
    scene = Scene("iommu_late", [EDU1, EDU2], f"init steps=3 mark=ready {STALL}")
    scene.stall()
    write_by_dma(EDU1, first_bar(EDU2), 1)
    subprocess.run(scene.command(scene.name, "snapshot"), check=False)
    return scene


def other_device() -> Scene:
    scene = Scene("other_device", [EDU1, EDU2], f"init steps=3 mark=ready {STALL}")
    with scene.traced():
        scene.stall()
        write_by_dma(EDU3, 0x1234000, 6)
        scene.wait_to_hear("stuck", "IOMMU")
    return scene


def first_transfer() -> Scene:
    scene = Scene("first_transfer", [EDU1, EDU2], f"init mark=ready {STALL}")
    with scene.traced():
        scene.stall()
        scene.wait_to_hear("stuck")
    return scene


def aer(name: str, devices: list[str], source: str) -> Scene:
    scene = Scene(name, devices, f"init steps=3 mark=ready {STALL}")
    with scene.traced():
        scene.stall()
        tell_qemu(f"pcie_aer_inject_error {source} COMP_TIME")
        scene.wait_to_hear("stuck", "PCIe error")
    return scene


def oom_and_latency() -> Scene:
    scene = Scene("oom_and_latency", [EDU1], "init steps=3 mark=ready hang")
    strangers, own = Path("/sys/fs/cgroup/strangers"), Path("/sys/fs/cgroup/job")
    (own.parent / "cgroup.subtree_control").write_text("+memory")
    for group in strangers, own:
        group.mkdir()
        (group / "memory.max").write_text("64M")
    (own / "cgroup.procs").write_text(str(scene.pids[0]))
    # Each read has the virtio device map a buffer.
    reader = subprocess.Popen(["sh", "-c", "while :; do read -r line; done </dev/hwrng"])
    scene.pids.append(reader.pid)
    with scene.traced("--iommu-latency"):
        for group, glutton in (strangers, "sort"), (own, "tail"):
            script = f"echo $$ >{group}/cgroup.procs; exec {glutton} /dev/zero"
            assert subprocess.run(["sh", "-c", script], check=False).returncode == -signal.SIGKILL
        scene.wait_to_hear("OOM")
    reader.kill()
    return scene


def removal() -> Scene:
    scene = Scene("removal", [EDU1, EDU2], f"init steps=3 mark=ready {STALL}")
    with scene.traced():
        scene.stall()
        pull_card(PORT2)
        scene.wait_to_hear("stuck", "left its slot")
        (PCI / EDU2 / "remove").write_text("1")
        scene.wait_to_hear("left the PCI bus")
    subprocess.run(scene.command("removal_late", "snapshot"), check=False)
    return scene


SCENARIOS: dict[str, Callable[[], Scene]] = {
    "iommu": iommu,
    "aer_device": lambda: aer("aer_device", [EDU1, RNG], "rng"),
    "iommu_late": iommu_late,
    "first_transfer": first_transfer,
    "other_device": other_device,
    "aer_port": lambda: aer("aer_port", [EDU1, EDU2], "port1"),
    "oom_and_latency": oom_and_latency,
    "removal": removal,
}

if __name__ == "__main__":
    for scenario in sys.argv[2:]:
        SCENARIOS[scenario]().end()
