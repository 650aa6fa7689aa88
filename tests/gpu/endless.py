"""Trains, and then launches a kernel that outlasts the test. Usage: endless.py KIND FOLDER

The kernel has run before, briefly, unless KIND ends in `-new`: so its name was looked up before
any tracer came. With `-hot`, the job launches as fast as it can.
"""

import os
import sys
import time
from pathlib import Path

import torch
import triton
import triton.language as tl

KIND, FOLDER = sys.argv[1], Path(sys.argv[2])
RANK, RANKS = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])


@triton.jit
def count_down(cell):
    while tl.atomic_add(cell, -1) > 0:
        pass


def spin(seconds):
    if KIND.startswith("triton"):
        turns = torch.full((1,), int(seconds * 2e6), device="cuda")
        count_down[(1,)](turns)  # line: triton
    else:
        torch.cuda._sleep(int(seconds * 2e9))  # line: sleep


model = torch.nn.Linear(1024, 1024).cuda()
if RANKS > 1:
    torch.distributed.init_process_group("nccl")
    model = torch.nn.parallel.DistributedDataParallel(model)


def step(stall):
    loss = model(torch.randn(8, 1024, device="cuda")).square().mean()
    if stall:
        spin(50)
    loss.backward()
    loss.item()
    if "-hot" not in KIND:
        time.sleep(0.1)


for _ in range(3):
    step(False)
if "-new" not in KIND:
    spin(0.001)
torch.cuda.synchronize()
(FOLDER / f"ready.{RANK}").touch()
while not (FOLDER / "go").exists():
    time.sleep(0.01)
until = time.monotonic() + 3
while "-hot" in KIND and time.monotonic() < until:
    step(False)
for left in reversed(range(5)):
    step(left == 0 and RANK == RANKS - 1)
