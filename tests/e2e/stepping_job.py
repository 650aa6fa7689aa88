"""Real PyTorch ranks that time their own steps: on the CPU, or sharing one GPU.

Each appends the wall time at which a step ended to steps.RANK, and writes its pid to ready.RANK.
"""

import argparse
import contextlib
import gc
import os
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

WIDTH, GPU_HERTZ = 96, 2e9


class Samples(torch.utils.data.Dataset):
    def __init__(self, seconds):
        self.seconds = seconds

    def __len__(self):
        return 1 << 20

    def __getitem__(self, index):
        time.sleep(self.seconds)  # in the dataset
        return torch.ones(WIDTH)


def make_model(options):
    model = nn.Sequential(*(nn.Linear(WIDTH, WIDTH) for _ in range(4))).to(options.device)
    if options.wrap == "ddp":
        return nn.parallel.DistributedDataParallel(model, bucket_cap_mb=0.03)
    if options.wrap == "fsdp":
        from torch.distributed.fsdp import fully_shard

        mesh = dist.device_mesh.init_device_mesh(options.device, (options.ranks,))
        for layer in model:
            fully_shard(layer, mesh=mesh)
        return fully_shard(model, mesh=mesh)
    return model


def make_optimizer(name, parameters):
    if name == "sgd":
        return torch.optim.SGD(parameters, lr=1e-6, momentum=0.9)
    variant = {} if name == "adamw" else {name: True}
    return torch.optim.AdamW(parameters, lr=1e-6, **variant)


def work(options, seconds):
    if options.device == "cuda":
        torch.cuda._sleep(int(seconds * GPU_HERTZ))
    else:
        time.sleep(seconds)  # stands for the GPU


def be_late(options):
    if options.late_in == "gc":
        end = time.monotonic() + options.late
        while time.monotonic() < end:
            gc.collect()  # the collection
    elif options.late_in == "gpu":
        work(options, options.late)
    else:
        time.sleep(options.late)  # the stall


def train(rank, options):
    model = make_model(options)
    optimizer = make_optimizer(options.optimizer, model.parameters())
    loader = torch.utils.data.DataLoader(
        Samples(options.loader), sampler=range(1 << 20), num_workers=options.workers
    )
    log = Path(f"steps.{rank}").open("w", buffering=1)
    step = 0
    for index, batch in enumerate(loader, 1):  # the loader
        is_last = index % options.accumulate == 0
        if is_last and rank == options.late_rank and step % options.every == options.every - 1:
            be_late(options)
        skips = options.no_sync and not is_last
        with model.no_sync() if skips else contextlib.nullcontext():
            work(options, options.work)
            loss = model(batch.to(options.device)).sum()  # the copy
            loss.backward()  # the backward pass
        if not is_last:
            continue
        optimizer.step()
        optimizer.zero_grad()
        step += 1
        if options.log_every and step % options.log_every == 0:
            dist.all_reduce(loss.detach())
        loss.item()
        print(time.time_ns(), file=log)
        if step == options.warm_up:
            Path(f"ready.{rank}").write_text(str(os.getpid()))


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--wrap", choices=["ddp", "fsdp", "none"], default="ddp")
    parser.add_argument("--optimizer", choices=["sgd", "adamw", "foreach", "fused"], default="sgd")
    parser.add_argument("--late-in", choices=["sleep", "gc", "gpu"], default="sleep")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--no-sync", action="store_true")
    counts = {"ranks": 3, "accumulate": 1, "workers": 0, "log-every": 0, "warm-up": 4}
    for name, default in {**counts, "late-rank": -1, "every": 5}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    for name, default in {"work": 0.04, "loader": 0.0, "late": 1.0}.items():
        parser.add_argument(f"--{name}", type=float, default=default)
    options = parser.parse_args()
    if options.device == "cpu":
        torch.optim.SGD([torch.ones(1)])  # its imports take seconds, which the ranks then share
    if options.wrap == "none":
        train(0, options)
    for rank in range(options.ranks):
        if os.fork() == 0:
            os.environ.update(RANK=str(rank), WORLD_SIZE=str(options.ranks), NCCL_HOSTID=str(rank))
            backend, store = "gloo" if options.device == "cpu" else "nccl", Path("store").resolve()
            dist.init_process_group(backend, store.as_uri(), None, options.ranks, rank)
            train(rank, options)
    os.wait()


if __name__ == "__main__":
    main()
