"""Trains the same epoch again and again, and logs a digest of the weights after each.

Run one process a rank, with torchrun's environment. Usage: repeat.py FOLDER
"""

import hashlib
import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist

FOLDER, RANK = Path(sys.argv[1]), int(os.environ["RANK"])


def epoch():
    """Its loader forks new workers each time."""
    torch.manual_seed(0)
    layers = [part for _ in range(8) for part in (torch.nn.Linear(256, 256), torch.nn.Tanh())]
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers).cuda())
    optimizer = torch.optim.AdamW(model.parameters())
    torch.manual_seed(RANK + 1)
    for batch in torch.utils.data.DataLoader(torch.randn(320, 256), batch_size=16, num_workers=2):
        optimizer.zero_grad()
        model(batch.cuda()).square().mean().backward()
        optimizer.step()
    weights = torch.nn.utils.parameters_to_vector(model.parameters())
    return hashlib.sha256(weights.detach().cpu().numpy()).hexdigest()


def told_to_end():
    """The ranks must agree on it."""
    votes = torch.tensor([float((FOLDER / "end").exists())], device="cuda")
    dist.all_reduce(votes)
    return votes.item() > 0


dist.init_process_group("nccl")
with open(FOLDER / f"digests.{RANK}", "w", buffering=1) as log:
    while not told_to_end():
        print(epoch(), file=log)
        (FOLDER / f"ready.{RANK}").touch()
dist.destroy_process_group()
