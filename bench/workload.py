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
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def warmed_up_step(name: str) -> Callable[[], None]:
    gc.disable()  # one collection takes longer than all that is being measured
    if name.endswith("mlp"):  # so small that launching its kernels takes longer than running them
        layers = [part for _ in range(24) for part in (torch.nn.Linear(128, 128), torch.nn.ReLU())]
        model, batch = torch.nn.Sequential(*layers), torch.randn(32, 128)
    elif DEVICE == "cpu":  # small enough for turns to be short
        layer = torch.nn.TransformerEncoderLayer(64, 4, 256, batch_first=True)
        model, batch = torch.nn.TransformerEncoder(layer, 2), torch.randn(4, 32, 64)
    else:
        layer = torch.nn.TransformerEncoderLayer(768, 12, batch_first=True)
        model = torch.nn.TransformerEncoder(layer, 1 if name == "one-layer" else 12)
        batch = torch.randn(8, 256, 768)
    model, batch = model.to(DEVICE), batch.to(DEVICE)
    if name.startswith("ddp") and DEVICE == "cuda":
        # Ranks that share a GPU take turns for each piece of a large all-reduce, at random.
        for path, parameter in model.named_parameters():
            parameter.requires_grad_(("bias" if name == "ddp-mlp" else "norm") in path)
    if RANKS > 1:
        torch.distributed.init_process_group("nccl" if DEVICE == "cuda" else "gloo")
        model = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.AdamW(model.parameters())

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
