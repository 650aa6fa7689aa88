"""Starts ranks: of real PyTorch, which share one GPU, or on the stand-in libraries."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterable
from pathlib import Path

from tracers import DIES_WITH_US, GPUTRACE, ROOT, free_port, wait_until

STANDINS = Path(GPUTRACE).parent / "standin"
VENV_PYTHON = Path(os.environ.get("GPUTRACE_TORCH_VENV", ROOT / "build/torch")) / "bin/python"
TORCH_PYTHON = sys.executable if importlib.util.find_spec("torch") else str(VENV_PYTHON)
# A hung rank spins on the GPU, which others may be waiting for.
LONGEST_HANG_SECONDS = 55
ONE_GPU = {
    "OMP_NUM_THREADS": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_NET": "Socket",
    "NCCL_IB_DISABLE": "1",
    "NCCL_NET_PLUGIN": "none",
    "NCCL_MNNVL_ENABLE": "0",
    "NCCL_NVLS_ENABLE": "0",
}


def standin_environment(folder: Path, job: str) -> dict[str, str]:
    if not STANDINS.exists():
        raise SystemExit(f"{STANDINS} is missing; run scripts/build --tests standins")
    return {
        "LD_LIBRARY_PATH": f"{STANDINS}/cuda:{STANDINS}/nccl",
        "PYTHONPATH": str(ROOT / "tests/standin/job"),
        "PYTHONDONTWRITEBYTECODE": "1",
        "STANDIN_DIR": str(folder),
        "STANDIN_JOB": job,
        "STANDIN_WAIT": "sleep",
        "TORCHELASTIC_RUN_ID": job,
    }


class Job:
    """One process a rank. A distinct NCCL_HOSTID lets them share a GPU, over loopback sockets.

    With NCCL_MULTI_RANK_GPU_ENABLE=1, which NCCL has from 2.30, they talk peer to peer.
    """

    def __init__(
        self,
        *arguments: str | Path,
        ranks: int = 3,
        standin: bool = False,
        python: str | Path = sys.executable,
    ) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="gputrace-"))
        self.ras_port = free_port()
        self.hang_timer = threading.Timer(LONGEST_HANG_SECONDS, self.kill)
        shared = {
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": str(free_port()),
            "WORLD_SIZE": str(ranks),
            **ONE_GPU,
            "NCCL_RAS_ADDR": f"127.0.0.1:{self.ras_port}",
        }
        if standin:
            shared.update(standin_environment(self.folder, self.folder.name))
        one_host = os.environ.get("NCCL_MULTI_RANK_GPU_ENABLE") == "1"
        hosts = [{"NCCL_HOSTID": "host" if one_host else f"rank-{r}"} for r in range(ranks)]
        with open(self.folder / "log", "w") as log:
            self.ranks = [
                subprocess.Popen(
                    [*DIES_WITH_US, python, *arguments, self.folder],
                    env={**os.environ, **shared, "RANK": str(r), **hosts[r]},
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
                for r in range(ranks)
            ]

    def __enter__(self) -> Job:
        return self

    def __exit__(self, *_: object) -> None:
        self.hang_timer.cancel()
        self.kill()

    def kill(self) -> None:
        # torchrun puts its ranks in sessions of their own, and data loaders outlive a killed rank.
        living = [rank for rank in self.ranks if rank.returncode is None]
        leaders = [rank.pid for rank in living]
        for rank in living:
            for children in Path(f"/proc/{rank.pid}/task").glob("*/children"):
                leaders += map(int, children.read_text().split())
        for leader in leaders:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(leader, signal.SIGKILL)
        for rank in self.ranks:
            rank.wait()

    @property
    def pids(self) -> str:
        return ",".join(str(rank.pid) for rank in self.ranks if rank.poll() is None)

    def wait_for(
        self, marker: str, ranks: Iterable[int] | None = None, seconds: float = 60
    ) -> None:
        def reached() -> bool:
            wanted = range(len(self.ranks)) if ranks is None else ranks
            missing = [r for r in wanted if not (self.folder / f"{marker}.{r}").exists()]
            if any(self.ranks[r].poll() is not None for r in missing):
                raise RuntimeError((self.folder / "log").read_text()[-2000:])
            return not missing

        wait_until(reached, marker, seconds)

    def open(self, gate: str, hangs: bool = False) -> None:
        if hangs:
            self.hang_timer.start()
        (self.folder / gate).touch()

    def ask_ras(self) -> str:
        """What `ncclras -v` prints: it sends these same lines."""
        answer = b""
        try:
            with socket.create_connection(("127.0.0.1", self.ras_port), timeout=14) as ras:
                ras.sendall(b"VERBOSE STATUS\n")
                while piece := ras.recv(65536):
                    answer += piece
        except OSError as error:
            answer += f"\n({error})".encode()
        return answer.decode()
