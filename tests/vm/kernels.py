"""Fetches Debian's kernels, and keeps the image and the modules that a guest needs to boot."""

import lzma
import os
import shutil
import subprocess
import tempfile
import zlib
from pathlib import Path

# Debian 12's packages that depend on the newest build of each.
KERNELS = {"6.1": "linux-image-amd64", "6.12": "linux-image-6.12-amd64"}
# The same, of Debian 11.
OLD_RELEASE, OLD_KERNELS = "bullseye", {"5.10": "linux-image-amd64"}
KERNELS |= OLD_KERNELS

# In the order in which they load. A kernel has some of them built in, or not at all.
MODULES = [
    "virtio_ring",
    "virtio",
    "virtio_pci_modern_dev",
    "virtio_pci_legacy_dev",
    "virtio_pci",
    "netfs",
    "fscache",
    "9pnet",
    "9pnet_virtio",
    "9p",
    "virtio-rng",
    "overlay",
    "fuse",
    "veth",
    "unix_diag",
]

# Kept beside them, for a guest to load when it needs Soft-RoCE.
RDMA_MODULES = [
    "ib_core",
    "ib_uverbs",
    "udp_tunnel",
    "ip6_udp_tunnel",
    "crc32_generic",
    "rdma_rxe",
    "dummy",
    "macvlan",
]

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "gputrace" / "kernels"


class VmError(Exception):
    pass


def output_of(*command: str | Path, cwd: Path | None = None) -> str:
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise VmError(f"`{' '.join(map(str, command))}` failed: {done.stderr.strip()}")
    return done.stdout


def apt_options_for_old_release(folder: Path) -> list[str]:
    """Fetches its index into `folder`, so that this host's own apt does not learn of it."""
    sites = output_of("apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian").split()
    if not sites:
        raise VmError("apt knows no mirror of Debian: run `apt-get update` on Debian 12")
    keys = "[signed-by=/usr/share/keyrings/debian-archive-keyring.gpg]"
    (folder / "sources.list").write_text(f"deb {keys} {sites[0]} {OLD_RELEASE} main\n")
    (folder / "lists/partial").mkdir(parents=True)
    places = {
        "Etc::sourcelist": folder / "sources.list",
        "Etc::sourceparts": "-",
        "State::lists": folder / "lists",
        "State::status": "/dev/null",
        "Cache": folder,
    }
    options = [f"--option=Dir::{name}={place}" for name, place in places.items()]
    output_of("apt-get", *options, "update")
    return options


def download(version: str, folder: Path) -> Path:
    if version not in KERNELS:
        raise VmError(f"no kernel '{version}': give {', '.join(KERNELS)}, a .deb or a folder")
    apt = apt_options_for_old_release(folder) if version in OLD_KERNELS else []
    words = output_of("apt-cache", *apt, "depends", KERNELS[version]).split()
    if "Depends:" not in words:
        raise VmError(f"apt does not know {KERNELS[version]}: run `apt-get update` on Debian 12")
    output_of("apt-get", *apt, "download", words[words.index("Depends:") + 1], cwd=folder)
    return next(folder.glob("*.deb"))


def unpack(package: Path, scratch: Path, into: Path) -> None:
    output_of("dpkg-deb", "--extract", package, scratch)
    into.mkdir()
    shutil.copy(next(scratch.glob("boot/vmlinuz-*")), into / "vmlinuz")
    found = {path.name.split(".")[0]: path for path in scratch.rglob("*.ko*")}
    for name in MODULES + RDMA_MODULES:
        if path := found.get(name):
            data = path.read_bytes()
            (into / f"{name}.ko").write_bytes(
                lzma.decompress(data) if path.suffix == ".xz" else data
            )


def prepare_kernel(kernel: str) -> Path:
    """The folder with `vmlinuz` and the modules. `kernel` is a key of KERNELS, a .deb, or such
    a folder."""
    if Path(kernel, "vmlinuz").exists():
        return Path(kernel).resolve()
    kept = zlib.crc32(" ".join(MODULES + RDMA_MODULES).encode())
    folder = CACHE / f"{Path(kernel).name.removesuffix('.deb')}-{kept:08x}"
    if folder.is_dir():
        return folder
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as name:
        scratch = Path(name)
        package = Path(kernel) if kernel.endswith(".deb") else download(kernel, scratch)
        unpack(package, scratch / "files", scratch / "kept")
        if not folder.is_dir():  # another run may have been quicker
            (scratch / "kept").rename(folder)
    return folder
