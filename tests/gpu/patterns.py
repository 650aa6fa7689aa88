"""Other shapes of real NCCL jobs, healthy and not. Usage: patterns.py PATTERN FOLDER"""

import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

PATTERN, FOLDER = sys.argv[1], Path(sys.argv[2])
RANK, RANKS = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])


def pause():
    (FOLDER / f"ready.{RANK}").touch()
    while not (FOLDER / "go").exists():
        time.sleep(0.01)
    (FOLDER / f"fault.{RANK}").touch()


def warm_up():
    data = torch.ones(1 << 18, device="cuda")
    dist.all_reduce(data)
    data.sum().item()
    return data


def never_joins():
    data = torch.ones(8, device="cuda")
    pause()
    if RANK == 2:
        time.sleep(600)
    dist.all_reduce(data)


def leaves_early():
    data = warm_up()
    pause()
    if RANK != 2:
        dist.all_reduce(data)
        data.sum().item()


def opposite_order():
    groups = [dist.group.WORLD, dist.new_group()]
    data = warm_up()
    dist.all_reduce(data, group=groups[1])
    data.sum().item()
    pause()
    for group in reversed(groups) if RANK == 2 else groups:
        dist.all_reduce(data, group=group)
    data.sum().item()


def pass_along(data):
    if RANK > 0:
        dist.recv(data, RANK - 1)
    if RANK < RANKS - 1:
        dist.send(data, RANK + 1)
    data.sum().item()


def pipeline():
    data = torch.ones(1 << 18, device="cuda")
    pause()
    for _ in range(150):
        pass_along(data)
        time.sleep(0.01 * RANK)
    dist.barrier()


def replay(hang):
    data = warm_up()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        dist.all_reduce(data)
    pause()
    for step in range(300):
        if hang and RANK == 2 and step == 20:
            time.sleep(600)
        graph.replay()
        torch.cuda.synchronize()
        time.sleep(0.01)
    del graph


def graph():
    replay(hang=False)


def graph_hang():
    replay(hang=True)


def ddp():
    pause()
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(512, 512).cuda())
    rows = torch.utils.data.DataLoader(torch.randn(400, 512), batch_size=8, num_workers=2)
    for _ in range(3):
        for batch in rows:
            model(batch.cuda()).sum().backward()
    torch.cuda.synchronize()


os.environ["NCCL_HOSTID"] = f"rank-{RANK}"
dist.init_process_group("nccl")
globals()[PATTERN]()
dist.destroy_process_group()
