"""What a job needs to know of the rig that it runs on. Import it before any framework.

A job runs in a folder of its own, and its first argument says what goes wrong in it.
"""

import os
import sys
import time
from pathlib import Path

from shared_memory_only import refuse_peer_to_peer

NAME, FOLDER = os.environ["JOB_RIG"], Path(os.environ["JOB_FOLDER"])
RANKS, MODE = int(os.environ["JOB_RANKS"]), sys.argv[1]
GPU = NAME != "gloo"
BACKEND, DEVICE = ("nccl", "cuda") if GPU else ("gloo", "cpu")
# A server that takes connections and never answers.
DATA_URL = f"http://127.0.0.1:{os.environ['JOB_SERVER_PORT']}"

if NAME == "sockets":
    # NCCL lets ranks share a GPU if it takes them for different hosts.
    os.environ["NCCL_HOSTID"] = f"host-{os.getpid()}"
if NAME == "shm":
    refuse_peer_to_peer()
if GPU and "RANK" in os.environ:
    # Frameworks take it for the GPU's index. Lightning's launcher sets no RANK, and needs it kept.
    os.environ["LOCAL_RANK"] = "0"

while not (FOLDER / "go").exists():
    time.sleep(0.01)


def mark():
    """Says that the job is about to hang or, if it is healthy, has begun the phase to look at."""
    (FOLDER / f"mark.{os.getpid()}").touch()


def looked():
    """Whether gputrace has had its look, so that a healthy job may move on and end."""
    return (FOLDER / "looked").exists()


def all_looked():
    """The same, agreed by all ranks."""
    import torch

    votes = torch.tensor([float(looked())], device=DEVICE)
    torch.distributed.all_reduce(votes)
    return votes.item() > 0


def dead_file(name):
    """A file that blocks whoever opens it, as on a file server that has gone away."""
    path = FOLDER / name
    path.parent.mkdir(exist_ok=True)
    os.mkfifo(path)
    return path
