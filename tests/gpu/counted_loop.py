"""A healthy loop whose launches torch.profiler counts too. Usage: counted_loop.py FOLDER"""

import collections
import json
import os
import sys
import time
from pathlib import Path

import torch

FOLDER = Path(sys.argv[1])
model = torch.nn.TransformerEncoder(
    torch.nn.TransformerEncoderLayer(512, 8, batch_first=True), 4
).cuda()
optimizer = torch.optim.AdamW(model.parameters())
batch = torch.randn(16, 128, 512)


def train(steps):
    for _ in range(steps):
        optimizer.zero_grad()
        loss = model(batch.cuda()).square().mean()
        loss.backward()
        optimizer.step()
        loss.item()


def stop_at(name, gate):
    (FOLDER / f"{name}.0").touch()
    while not (FOLDER / gate).exists():
        time.sleep(0.01)


train(5)
stop_at("ready", "go")
train(50)
stop_at("done", "profile")
with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
    train(50)
names = collections.Counter(event.name for event in profile.events())
counts = {name: count for name, count in names.items() if name.startswith("cu") and "_" not in name}
(FOLDER / "profiler.json").write_text(json.dumps(counts))
stop_at("profiled", "again")
train(10**6)
os._exit(0)
