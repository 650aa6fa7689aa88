import os
import sys
import textwrap
import uuid

from .paths import ROOT, STANDIN, library_folder
from .process import Child


class Job:
    """The processes of one sample job, one a rank, with the environment that torchrun gives.

    `program` is Python text, run as train.py after `from standin import *`, or a list of verbs
    for standin_job. `ranks` is the world size; `only` names those to start now, and `start` adds
    more. `env` is a dict, or a function from the rank to one; None as a value unsets. `prefix`
    goes before the command. `cuda` and `nccl` name a variant of the library.
    """

    def __init__(
        self,
        folder,
        program,
        ranks=1,
        *,
        only=None,
        env=None,
        prefix=(),
        cuda=None,
        nccl=None,
        python=sys.executable,
    ):
        folder.mkdir()
        self.folder, self.size = folder, ranks
        self.id = f"job-{uuid.uuid4().hex[:12]}"
        self.ranks = {}
        self._env = env if callable(env) else lambda rank: env or {}
        libraries = [library_folder("cuda", cuda), library_folder("nccl", nccl), STANDIN]
        self._shared_env = {
            "PATH": os.environ["PATH"],
            "LD_LIBRARY_PATH": ":".join(map(str, libraries)),
            "PYTHONPATH": ROOT / "tests/standin/job",
            "STANDIN_DIR": folder,
            "STANDIN_JOB": self.id,
            "STANDIN_NCCL": "libframework.so" if nccl == "static" else None,
            "TORCHELASTIC_RUN_ID": self.id,
            "WORLD_SIZE": ranks,
        }
        if isinstance(program, str):
            self.script = folder / "train.py"
            self.script.write_text("from standin import *\n" + textwrap.dedent(program))
            self._command = [*prefix, python, "-S", self.script]
        else:
            self._command = [*prefix, STANDIN / "standin_job", *program]
        for rank in range(ranks) if only is None else only:
            self.start(rank)

    def start(self, rank):
        env = {**self._shared_env, "RANK": rank, "LOCAL_RANK": rank, **self._env(rank)}
        env = {name: str(value) for name, value in env.items() if value is not None}
        stem = self.folder / f"rank{rank}"
        self.ranks[rank] = Child(self._command, stem, env=env, cwd=self.folder)

    def _chosen(self, ranks):
        return [self.ranks[rank] for rank in (self.ranks if ranks is None else ranks)]

    @property
    def pid(self):
        return self.pids[0]

    @property
    def pids(self):
        return [child.pid for child in self.ranks.values()]

    def line_of(self, text):
        """The number of the one line of train.py that holds `text`."""
        lines = self.script.read_text().splitlines()
        (number,) = [number for number, line in enumerate(lines, 1) if text in line]
        return number

    def marks(self, marker, rank=0):
        """What follows `marker` in each line that the rank has printed with it."""
        lines = self.ranks[rank].stdout.split("\n")[:-1]
        return [line[len(marker) + 1 :] for line in lines if f"{line} ".startswith(f"{marker} ")]

    def wait_for(self, marker, ranks=None, times=1):
        """Waits until those ranks (default: all) print it. Returns the rest of the last line."""
        for rank in self.ranks if ranks is None else ranks:
            found = self.ranks[rank].wait_for(
                lambda rank=rank: self.marks(marker, rank)[times - 1 :], f"marker {marker!r}"
            )
        return found[0]

    def open(self, gate):
        (self.folder / f"gate-{gate}").touch()

    def signal(self, rank, number):
        self.ranks[rank].signal(number)

    def wait(self, ranks=None):
        """Waits until those ranks have ended and vanished, and returns their statuses."""
        return [child.reap() for child in self._chosen(ranks)]

    def results(self):
        """Waits for a clean end, and returns each rank's `result` lines."""
        for child in self.ranks.values():
            assert child.reap() == 0, child.describe()
        return [self.marks("result", rank) for rank in self.ranks]

    def close(self):
        for child in self.ranks.values():
            child.close()
