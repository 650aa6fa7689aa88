"""Builds copies of /sys and /proc, laid out as the kernel does it."""

import os
import struct

INTEL, AMD, NVIDIA, PLX, MELLANOX = 0x8086, 0x1022, 0x10DE, 0x10B5, 0x15B3
ACS_REDIRECTS = 0x001D


class FakeHost:
    def __init__(self, root, vendor=INTEL, driver="550.54.15", virtual=False):
        self.root, self.vendor, self.folders, self.gpus = root, vendor, {}, []
        name = "GenuineIntel" if vendor == INTEL else "AuthenticAMD"
        flags = "fpu hypervisor" if virtual else "fpu"
        self.write("proc/cpuinfo", f"vendor_id\t: {name}\nflags\t\t: {flags}\n")
        self.write(
            "proc/driver/nvidia/version",
            f"NVRM version: NVIDIA UNIX x86_64 Kernel Module  {driver}  Tue Mar  5 2024\n",
        )

    def write(self, path, content):
        path = self.root / path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())

    def link(self, path, target):
        path = self.root / path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(os.path.relpath(self.root / target, path.parent))

    def device(self, pci, parent, vendor, pci_class, model=1, iommu=None, **attributes):
        above = self.folders[parent] if parent else f"sys/devices/pci{pci[:7]}"
        folder = self.folders[pci] = f"{above}/{pci}"
        files = {
            "vendor": f"{vendor:#06x}",
            "device": f"{model:#06x}",
            "class": f"{pci_class:#08x}",
            "max_link_width": 16,
            "current_link_width": 16,
            "max_link_speed": "16.0 GT/s PCIe",
            "current_link_speed": "16.0 GT/s PCIe",
            **attributes,
        }
        for name, value in files.items():
            self.write(f"{folder}/{name}", value if isinstance(value, bytes) else f"{value}\n")
        self.link(f"sys/bus/pci/devices/{pci}", folder)
        if iommu:
            group = f"sys/kernel/iommu_groups/{len(self.folders)}"
            self.write(f"{group}/type", iommu + "\n")
            self.link(f"{group}/devices/{pci}", folder)
            self.link(f"{folder}/iommu_group", group)
        return pci

    def bridge(self, pci, parent=None, acs=0, readable=4096, **attributes):
        """ACS is the second extended capability, after AER."""
        vendor = PLX if parent else self.vendor
        config = bytearray(4096)
        struct.pack_into("<H", config, 0, vendor)
        struct.pack_into("<I", config, 0x100, 0x148 << 20 | 0x10001)
        struct.pack_into("<IHH", config, 0x148, 0x1000D, 0x5F, acs)
        config = bytes(config[:readable])
        return self.device(pci, parent, vendor, 0x060400, config=config, **attributes)

    def gpu(self, pci, parent, name="NVIDIA RTX A6000", **options):
        minor = len(self.gpus)
        self.write(
            f"proc/driver/nvidia/gpus/{pci}/information",
            f"Model: \t\t {name}\nGPU UUID: \t GPU-{minor:08}\nDevice Minor: \t {minor}\n",
        )
        self.gpus.append(self.device(pci, parent, NVIDIA, 0x030200, **options))

    def two_root_ports(self, acs=0, readable=4096, **options):
        for bus in "2", "4":
            port = self.bridge(f"0000:{bus}0:01.1", acs=acs, readable=readable)
            self.gpu(f"0000:{bus}1:00.0", port, **options)
        return self

    def switch(self, acs=0, root_acs=0):
        """Returns its two lower ports."""
        upper = self.bridge("0000:01:00.0", self.bridge("0000:00:02.0", acs=root_acs))
        return [self.bridge(f"0000:02:{slot}.0", upper, acs=acs) for slot in ("08", "10")]

    def process(self, pid, name, job, minor):
        self.write(f"proc/{pid}/comm", name + "\n")
        self.write(f"proc/{pid}/environ", f"SLURM_JOB_ID={job}\0")
        (self.root / f"proc/{pid}/fd").mkdir()
        (self.root / f"proc/{pid}/fd/7").symlink_to(f"/dev/nvidia{minor}")
