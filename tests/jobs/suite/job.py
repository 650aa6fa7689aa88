"""One running job: its rig's environment, its launcher, and what it waits for outside itself."""

import itertools
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from . import keeper

PROGRAMS = Path(__file__).resolve().parents[1] / "programs"
# A hung rank spins on the GPU, which others may be waiting for.
LONGEST_HANG_SECONDS = 55
PATIENCE = float(os.environ.get("GPUTRACE_TEST_PATIENCE", "180"))

EVERY_RIG = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "PYTHONUNBUFFERED": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "HF_HUB_OFFLINE": "1",
    "no_proxy": "*",
}
ONE_GPU = {
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_IB_DISABLE": "1",
    "NCCL_NET_PLUGIN": "none",
    "NCCL_MNNVL_ENABLE": "0",
    "NCCL_NVLS_ENABLE": "0",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
}
# Needs NCCL 2.30 or later.
ONE_HOST = {**ONE_GPU, "NCCL_MULTI_RANK_GPU_ENABLE": "1", "NCCL_MAX_CTAS": "4"}
RIG_VARIABLES = {
    "gloo": {"CUDA_VISIBLE_DEVICES": ""},
    # programs/rig.py adds each rank's NCCL_HOSTID.
    "sockets": {**ONE_GPU, "NCCL_NET": "Socket"},
    "p2p": ONE_HOST,
    # programs/shared_memory_only.py does the rest.
    "shm": {**ONE_HOST, "NCCL_P2P_DISABLE": "1"},
}
NOT_INHERITED = re.compile(
    r"(LOCAL_|NODE_|GROUP_)?(RANK|WORLD_SIZE)$|MASTER_|TORCHELASTIC_|NCCL_HOSTID|PYTHONDONTWRITE"
    r"|(?i:(https?|all)_proxy)"
)

# Below the ports that the kernel hands out, which other jobs take at any moment.
_ports = itertools.count(os.getpid() * 211)


class JobFailed(Exception):
    """The job did not do what its case says, so there is nothing to score."""


def free_port():
    while True:
        port = 10000 + next(_ports) % 19000
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        return port


def is_listening(port):
    tables = "".join(path.read_text() for path in Path("/proc/net").glob("tcp*"))
    return re.search(rf":{port:04X} 0+:0000 0A ", tables)


def launchers(case, python, program, port):
    """The commands that start the job, each with its own variables."""
    script = [str(program), case.mode]
    torchrun = [python, "-m", "torch.distributed.run", f"--nproc-per-node={case.ranks}"]
    master = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
    if case.launcher == "env":
        shared = {**master, "WORLD_SIZE": str(case.ranks)}
        return [
            ([python, *script], {**shared, "RANK": str(rank), "LOCAL_RANK": str(rank)})
            for rank in range(case.ranks)
        ]
    command = {
        "python": [python],
        "prompt": [python, "-i"],
        "torchrun": [*torchrun, "--master-addr=127.0.0.1", f"--master-port={port}"],
        "half_a_torchrun": [
            *torchrun,
            *["--nnodes=2", "--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{port}"],
            *[f"--rdzv-id=run-{port}", "--local-addr=127.0.0.1"],
        ],
        # Without --multi_gpu it starts one process, even for a job that uses no GPU.
        "accelerate": [
            *[python, "-m", "accelerate.commands.launch", "--multi_gpu"],
            *[f"--num_processes={case.ranks}", f"--main_process_port={port}"],
        ],
    }[case.launcher]
    return [([*command, *script], {})]


def marked_lines(program):
    """For each `# line: NAME`, the numbers of the lines that have it."""
    lines = {}
    for number, text in enumerate(program.read_text().splitlines(), 1):
        if found := re.search(r"# line: (\w+)$", text):
            lines.setdefault(found[1], []).append(number)
    return lines


class Job:
    """`give_up` is an event that ends every wait. `owner` is an entry of the user database."""

    def __init__(self, case, rig, python, give_up, owner=None):
        self.case, self.owner, self._give_up = case, owner, give_up
        self.folder = Path(tempfile.mkdtemp(prefix="job-"))
        user = {"user": owner.pw_uid, "group": owner.pw_gid, "extra_groups": []} if owner else {}
        if owner:
            os.chown(self.folder, owner.pw_uid, owner.pw_gid)
        for name in "rig.py", "shared_memory_only.py":
            shutil.copy(PROGRAMS / name, self.folder)
        program = Path(shutil.copy(PROGRAMS / case.program, self.folder))
        self.lines = marked_lines(program)
        self.port, self.ras_port = free_port(), free_port()

        # This process plays the server that never answers. Another holds the lock and does nothing:
        # a holder that is at work makes a slow job, not a hang.
        self._server = socket.create_server(("127.0.0.1", 0))
        hold = "import fcntl, sys; fcntl.flock(f := open(sys.argv[1], 'w'), 2); print(); input()"
        self._holder = subprocess.Popen(
            [python if owner else sys.executable, "-uISc", hold, self.folder / "cache.lock"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            **user,
        )
        self._holder.stdout.readline()
        server = self._server.getsockname()[1]
        self.facts = {"server": server, "holder": self._holder.pid, "port": self.port}

        # A job can also hang where it was not meant to.
        patience = PATIENCE if rig == "gloo" else LONGEST_HANG_SECONDS
        plan = {
            "launchers": launchers(case, str(python), program, self.port),
            "user": user,
            "seconds_to_mark": patience,
            "seconds_after_mark": LONGEST_HANG_SECONDS if case.answer else patience,
        }
        (self.folder / "plan.json").write_text(json.dumps(plan))
        environment = {
            **{name: text for name, text in os.environ.items() if not NOT_INHERITED.match(name)},
            **({"HOME": str(self.folder), "LOGNAME": owner.pw_name} if owner else {}),
            **EVERY_RIG,
            **RIG_VARIABLES[rig],
            "NCCL_RAS_ADDR": f"127.0.0.1:{self.ras_port}",
            "JOB_RIG": rig,
            "JOB_FOLDER": str(self.folder),
            "JOB_RANKS": str(case.ranks),
            "JOB_PORT": str(self.port),
            "JOB_SERVER_PORT": str(server),
        }
        self._keeper = subprocess.Popen(
            [sys.executable, "-B", "-I", keeper.__file__, self.folder],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        self._launchers = [int(pid) for pid in self._keeper.stdout.readline().split()]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._keeper.communicate()
        self._server.close()
        self._holder.communicate(b"\n")

    @property
    def statuses(self):
        """Of the launchers; None for one that still runs."""
        ends = [self.folder / f"exit.{pid}" for pid in self._launchers]
        return [int(end.read_text()) if end.exists() else None for end in ends]

    @property
    def pids(self):
        return [pid for pid, status in zip(self._launchers, self.statuses) if status is None]

    @property
    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    def open(self, gate):
        (self.folder / gate).touch()

    def family(self):
        """The stat fields of each of the job's processes."""
        everyone, family, parents = keeper.processes(), {}, {self._keeper.pid}
        while parents:
            children = {pid: stat for pid, stat in everyone.items() if int(stat[1]) in parents}
            parents = children.keys() - family.keys()
            family.update(children)
        return family

    def pause(self, seconds):
        if self._give_up.wait(seconds):
            raise JobFailed("the run's time was up")

    def check_running(self):
        failed = [status for status in self.statuses if status]
        killed_on_purpose = self.case.mode == "vanished" and failed == [-9]
        if not self.pids or (failed and not killed_on_purpose):
            raise JobFailed(f"it ended too soon, with statuses {self.statuses}")

    def wait_until(self, condition):
        """The keeper ends a job that takes too long, and with it the wait."""
        while not condition():
            self.check_running()
            self.pause(0.05)

    def wait_for_marks(self):
        if self.case.launcher == "half_a_torchrun":
            # None of the job's own code will ever run.
            self.wait_until(lambda: is_listening(self.port))
            self.open("mark.launcher")
        self.wait_until(lambda: len(list(self.folder.glob("mark.*"))) >= self.case.marks)

    def settle(self):
        """Until the log stands still, and each process is asleep or has spun for a while.

        This goes by CPU time, so that a rank which is merely short of a core is waited for.
        """

        def ticks():
            return {pid: (int(s[11]) + int(s[12]), s[0]) for pid, s in self.family().items()}

        first = last = ticks()
        log, tick, deadline = self.log, os.sysconf("SC_CLK_TCK"), time.monotonic() + 20

        def is_still(pid, used, state):
            asleep = state != b"R" and pid in last and used - last[pid][0] <= tick // 20
            return asleep or used - first.get(pid, (0,))[0] >= 1.5 * tick

        while time.monotonic() < deadline:
            self.pause(1)
            now, new_log = ticks(), self.log
            if new_log == log and all(is_still(pid, *seen) for pid, seen in now.items()):
                return
            last, log = now, new_log

    def wait_for_end(self):
        while self.pids:
            self.pause(0.05)
        if any(self.statuses):
            raise JobFailed(f"it is not healthy: it ended with statuses {self.statuses}")

    def ask_ras(self):
        """What `ncclras -v` prints: it sends this same line."""
        answer = b""
        try:
            with socket.create_connection(("127.0.0.1", self.ras_port), timeout=14) as ras:
                ras.sendall(b"VERBOSE STATUS\n")
                while piece := ras.recv(65536):
                    answer += piece
        except OSError as error:
            answer += f"\n({error})".encode()
        return answer.decode(errors="replace")
