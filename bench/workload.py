"""Trains one model. Its last rank hangs at FOLDER/hang. Usage: workload.py MODEL FOLDER"""

from __future__ import annotations

import gc
import importlib
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

torch: Any = importlib.import_module("torch")  # not installed where the type checker runs
RANK, RANKS = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])


def warmed_up_step(name: str) -> Callable[[], None]:
    gc.disable()  # one collection takes longer than all that is being measured
    if name == "mlp":  # so small that launching its kernels takes longer than running them
        layers = [part for _ in range(24) for part in (torch.nn.Linear(128, 128), torch.nn.ReLU())]
        model, batch = torch.nn.Sequential(*layers).cuda(), torch.randn(32, 128)
    else:
        layer = torch.nn.TransformerEncoderLayer(768, 12, batch_first=True)
        model = torch.nn.TransformerEncoder(layer, 1 if name == "one-layer" else 12).cuda()
        batch = torch.randn(8, 256, 768)
    if name == "ddp":
        # Ranks that share a GPU take turns for each piece of a large all-reduce, at random.
        for path, parameter in model.named_parameters():
            parameter.requires_grad_("norm" in path)
    if RANKS > 1:
        torch.distributed.init_process_group("nccl")
        model = torch.nn.parallel.DistributedDataParallel(model)
    optimizer, batch = torch.optim.AdamW(model.parameters()), batch.cuda()

    def step() -> None:
        optimizer.zero_grad()
        loss = model(batch).square().mean()
        loss.backward()
        optimizer.step()
        loss.item()

    for _ in range(5):
        step()
    return step


def main() -> None:
    step, folder = warmed_up_step(sys.argv[1]), Path(sys.argv[2])
    (folder / f"ready.{RANK}").touch()
    while True:
        if RANK == RANKS - 1 and (folder / "hang").exists():
            time.sleep(600)
        step()


if __name__ == "__main__":
    main()
