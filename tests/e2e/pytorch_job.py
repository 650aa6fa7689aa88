"""pytorch_job.py SCENARIO [RANKS]: a job on real PyTorch, in the current folder.

It forks its ranks, so that PyTorch is imported once. Each writes `ready.RANK`, with its pid,
when it is where the scenario leaves it. $BACKEND is gloo or nccl. The whole job ends after
$LIFETIME seconds.
"""

import ctypes
import json
import os
import pickle
import signal
import sys
import threading
import time
from pathlib import Path

import torch
import torch.distributed as dist

BACKEND = os.environ.get("BACKEND", "gloo")
DEVICE = "cpu" if BACKEND == "gloo" else "cuda"
C10D = torch._C._distributed_c10d


def ones(*shape, dtype=torch.float32):
    return torch.ones(shape, dtype=dtype, device=DEVICE)


def own_dump():
    torch._inductor = None  # or the dump imports it, which takes seconds
    dumps = []
    if BACKEND != "gloo" and hasattr(C10D, "_dump_nccl_trace"):
        dumps.append(C10D._dump_nccl_trace())
    if hasattr(C10D, "_dump_fr_trace"):
        dumps.append(C10D._dump_fr_trace())
    if BACKEND != "gloo" and hasattr(C10D, "ProcessGroupNCCL2"):
        dumps = [C10D._dump_fr_trace(backend="nccl2")]
    return [entry for dump in dumps for entry in pickle.loads(dump).get("entries", [])]


def ready(**more):
    draft = Path(f"draft.{dist.get_rank()}")
    draft.write_text(json.dumps({"pid": os.getpid(), **more}))
    draft.rename(f"ready.{dist.get_rank()}")


def ready_soon():
    """For a rank that is about to block."""
    threading.Timer(0.5, ready).start()


def wait_for_gpu():
    if DEVICE == "cuda":
        torch.cuda.synchronize()


def step():
    dist.all_reduce(ones(8, 4))
    dist.broadcast(ones(3, dtype=torch.int64), 0)


def variety(rank, size):
    """Every kind of call. Then the first rank calls one more, which nobody joins."""
    members = [0, size - 1]
    pair = dist.new_group(members, group_desc="mesh_tp")
    for _ in range(40):
        step()
    dist.all_gather([ones(2, 3) for _ in range(size)], ones(2, 3))
    dist.all_gather_into_tensor(ones(size * 5, dtype=torch.half), ones(5, dtype=torch.half))
    dist.all_to_all_single(ones(size * 2), ones(size * 2))
    dist.reduce(ones(1, 1, 1, 2, 2, 2, 1, 1, 3), 1)
    dist.gather(ones(), [ones() for _ in range(size)] if rank == 0 else None)
    dist.all_gather_object([None] * size, "x" * rank)
    dist.barrier()
    helper = threading.Thread(target=dist.all_reduce, args=[ones(7, dtype=torch.uint8)])
    helper.start()
    helper.join()
    if rank < 2:
        (dist.send if rank == 0 else dist.recv)(ones(6), 1 - rank)
    if rank in members:
        dist.all_reduce(ones(9), group=pair)
    step()
    wait_for_gpu()
    if rank == 0:
        dist.all_reduce(ones(11), async_op=True)
    worker = os.fork()
    if worker == 0:
        time.sleep(3600)
    time.sleep(1.5 if DEVICE == "cuda" else 0.1)
    ready(worker=worker, entries=own_dump())


def healthy(rank, size):
    """Ranks that differ in every way that is allowed."""
    for index in range(30):
        if rank == 0:
            dist.broadcast(ones(4), 0)
        else:
            dist.broadcast(ones(2, 2), 0)
        dist.all_gather_object([None] * size, "x" * (rank + index))
        parts = [rank + peer + index for peer in range(size)]
        dist.all_to_all_single(ones(sum(parts)), ones(sum(parts)), parts, parts)
        dist.all_to_all_single(
            ones(size * (rank + 1)), ones(size * (size + 1) // 2), None, [*range(1, size + 1)]
        )
        dist.gather(ones(2), [ones(2) for _ in range(size)] if rank == 1 else None, 1)
        dist.scatter(ones(2), [ones(2) for _ in range(size)] if rank == 0 else None)
        after, before = (rank + 1) % size, (rank - 1) % size
        ring = [
            dist.P2POp(dist.isend, ones(rank + 1), after),
            dist.P2POp(dist.irecv, ones(before + 1), before),
        ]
        for work in dist.batch_isend_irecv(ring):
            work.wait()
        wait_for_gpu()
    ready()


def extra_collective(rank, size):
    """Rank 1 logs once too often. All go on for hundreds of steps, each one collective apart."""
    for index in range(300):
        if rank == 1 and index == 20:
            dist.all_reduce(ones(4))  # the extra one
        dist.all_reduce(ones(4))  # the loss
        wait_for_gpu()
        if index == 298:
            ready_soon()


def other_datatype(rank, size):
    """Nothing hangs, since the sizes in bytes agree."""
    for index in range(300):
        if rank == 1 and index == 20:
            dist.all_reduce(ones(4, dtype=torch.int32))  # the odd one
        else:
            dist.all_reduce(ones(4))  # the usual one
    wait_for_gpu()
    ready()


def other_operation(rank, size):
    for _ in range(10):
        step()
    ready_soon()
    if rank == 1:
        dist.barrier()  # the odd one
    else:
        dist.all_reduce(ones(256, 768))  # the usual one
    wait_for_gpu()


def both_receive(rank, size):
    step()
    if rank < 2:
        (dist.send if rank == 0 else dist.recv)(ones(6), 1 - rank)
    wait_for_gpu()
    ready_soon()
    if rank < 2:
        dist.recv(ones(6), 1 - rank)  # both receive
    wait_for_gpu()


def batch_without_partner(rank, size):
    step()
    wait_for_gpu()
    ready_soon()
    ring = [
        dist.P2POp(dist.isend, ones(5), (rank + 1) % size),
        dist.P2POp(dist.irecv, ones(5), (rank - 1) % size),
    ]
    for _ in range(2 if rank == 1 else 3):
        for work in dist.batch_isend_irecv(ring):
            work.wait()
        wait_for_gpu()


def short_message(rank, size):
    """Needs a GPU, since Gloo accepts it."""
    for expected in (1 << 20, 1 << 22):
        if rank == 0:
            dist.send(ones(1 << 20), 1)
        elif rank == 1:
            dist.recv(ones(expected), 0)
    ready()
    wait_for_gpu()


def uneven_all_to_all(rank, size):
    dist.all_to_all_single(ones(size), ones(size))
    wait_for_gpu()
    ready_soon()
    expected = (1 << 22) if rank == 1 else (1 << 20)
    dist.all_to_all_single(
        ones(size * expected), ones(size << 20), [expected] * size, [1 << 20] * size
    )
    wait_for_gpu()


def first_collective(rank, size):
    ready_soon()
    if rank != 1:
        step()


def sharded_training(rank, size):
    """FSDP, until rank 1 falls asleep."""
    from torch.distributed.fsdp import fully_shard

    layers = [torch.nn.TransformerEncoderLayer(64, 4, 128, batch_first=True) for _ in range(12)]
    model = torch.nn.Sequential(torch.nn.Embedding(100, 64), *layers).to(DEVICE)
    mesh = dist.init_device_mesh(DEVICE, (size,), mesh_dim_names=("dp",))
    for part in (*layers, model):
        fully_shard(part, mesh=mesh)
    optimiser = torch.optim.AdamW(model.parameters())
    for index in range(7):
        if index == 6:
            ready_soon()
            time.sleep(3600 if rank == 1 else 0)
        loss = model(ones(2, 8, dtype=torch.int64)).sum()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        dist.all_reduce(loss.detach())
        loss.item()


def graph_replays(rank, size):
    """Healthy, with collectives that are counted and never recorded. Needs a GPU."""
    tensor, graph = ones(4), torch.cuda.CUDAGraph()
    dist.all_reduce(tensor)
    wait_for_gpu()
    with torch.cuda.graph(graph):
        dist.all_reduce(tensor)
    graph.replay()
    wait_for_gpu()
    ready()
    time.sleep(3600)


def keeps_going(rank, size):
    """Until the file `stop` appears, which only rank 1 looks for."""
    ready()
    while rank != 1 or not os.path.exists("stop"):
        step()
        wait_for_gpu()
        time.sleep(float(os.environ.get("STEP_SECONDS", "0.01")))


def overwrite_recorder(rank, size):
    """Fills the recorder's entries, and what they point to, with cycles and absurd sizes."""
    for _ in range(20):
        step()
    library = next(line.split() for line in open("/proc/self/maps") if "libtorch_cpu.so" in line)
    instance = int(library[0].split("-")[0], 16) + int(os.environ["RECORDER_SYMBOL"], 16)

    def word(address):
        return ctypes.c_uint64.from_address(address)

    ready()
    recorder = word(instance).value
    begin, end = word(recorder + 48).value, word(recorder + 56).value
    for address in range(begin, end, 8):
        word(address).value = [address, (1 << 63) - 1][rank % 2]
    Path(f"overwritten.{rank}").touch()


def main(scenario, size="3"):
    for rank in range(int(size)):
        if os.fork() == 0:
            os.environ["NCCL_HOSTID"] = f"rank-{rank}"  # lets them share one GPU
            store = f"file://{Path.cwd()}/store"
            dist.init_process_group(BACKEND, store, rank=rank, world_size=int(size))
            globals()[scenario](rank, int(size))
            time.sleep(3600)
    for _ in range(int(os.environ.get("LAUNCHER_THREADS", "0"))):
        threading.Thread(target=time.sleep, args=[3600], daemon=True).start()
    time.sleep(float(os.environ.get("LIFETIME", "600")))
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    if os.getpgid(0) != os.getpid():
        os.setpgid(0, 0)
    main(*sys.argv[1:])
