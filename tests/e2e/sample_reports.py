"""Made-up saved reports of any size, for the tests of what gputrace draws from them.

`python3 sample_reports.py RANKS` prints one, to look at with `gputrace diagnose -`.
"""

import json
import sys

SECOND = 10**9
NOW = 1_772_712_000 * SECOND
PACKAGES = "/home/mallory/venv/lib/python3.11/site-packages"
SCRIPT = "/home/mallory/moonshot/train.py"


def native(*frames):
    return [{"function": function, "module": module} for function, module in frames]


def python(*frames):
    return [{"function": name, "file": file, "line": line} for name, file, line in frames]


INTERPRETER = [("_PyEval_EvalFrameDefault", "python3.11"), (None, "python3.11")] * 3
WAITING = {
    "state": "running",
    "call": {"function": "cuStreamSynchronize", "age_ns": 41 * SECOND, "stuck": True},
    "native_stack": native(
        ("clock_gettime", "libc.so.6"),
        *[(None, "libcuda.so.1")] * 6,
        ("cuStreamSynchronize", "libcuda.so.1"),
        ("at::native::_local_scalar_dense_cuda(at::Tensor const&)", "libtorch_cuda.so"),
        *INTERPRETER,
    ),
    "python_stack": python(("train_step", SCRIPT, 88), ("<module>", SCRIPT, 140)),
}
ABSENT = {
    "state": "sleeping",
    "syscall": "futex",
    "unchanged_ns": 41 * SECOND,
    "cpu_share": 0,
    "wakeups": 0,
    "native_stack": native(("sem_wait", "libc.so.6"), *INTERPRETER),
    "python_stack": python(
        ("_next_data", f"{PACKAGES}/torch/utils/data/dataloader.py", 1448),
        ("next_batch", SCRIPT, 61),
        ("<module>", SCRIPT, 139),
    ),
}


def latencies(function, count, typical_ns):
    steps = [(typical_ns, count - 30), (typical_ns * 2, 25), (typical_ns * 16, 5)]
    return {
        "function": function,
        "count": count,
        "total_ns": sum(time * calls for time, calls in steps),
        "p50_ns": typical_ns,
        "p99_ns": typical_ns * 2,
        "max_ns": typical_ns * 16,
        "histogram": [{"from_ns": t, "to_ns": t * 9 // 8, "count": n} for t, n in steps],
    }


def communicator(name, rank, size, launched):
    operations = [
        {"position": at, "operation": "AllReduce", "count": 1 << 20, "datatype": "float32"}
        for at in range(launched - 3, launched + 1)
    ]
    return {
        "id": name,
        "rank": rank,
        "size": size,
        "gpu": {"index": rank % 8},
        "pci": gpu_address(rank % 8),
        "launched": {"AllReduce": launched},
        "launched_total": launched,
        "idle_ns": 41 * SECOND,
        "operations": operations,
    }


def gpu_address(index):
    return f"0000:{0x41 + index:02x}:00.0"


def process(rank, size, absent):
    pid = 4310 + rank % 8
    return {
        "pid": pid,
        "name": "python",
        "user": "mallory",
        "role": "rank",
        "rank": rank,
        "world_size": size,
        "job": "moonshot-7",
        "observed_ns": 60 * SECOND,
        "recent_ns": 3 * SECOND,
        "idle_ns": (42 if absent else 41) * SECOND,
        "calls": [
            latencies("cuStreamSynchronize", 912, 2**22),
            latencies("cuLaunchKernel", 27800, 2**12),
        ],
        "communicators": [communicator("1218e0b20e974f12", rank, size, 37 if absent else 38)],
        "threads": [{"tid": pid, "name": "python", **(ABSENT if absent else WAITING)}],
    }


def hardware():
    link = {"speed": 32, "max_speed": 32, "width": 16, "max_width": 16}
    bridges = [{"pci": f"0000:40:0{n}.0", "kind": "bridge"} for n in (1, 2)]
    gpus = [
        {
            "pci": gpu_address(n),
            "kind": "gpu",
            "gpu": {"index": n},
            "parent": f"0000:40:0{1 + n // 4}.0",
            "link": link,
        }
        for n in range(8)
    ]
    return {"devices": bridges + gpus}


def hung_job(size, absent=None):
    """Eight ranks a host. All wait in AllReduce #38, which rank `absent` never launched."""
    hosts = [
        {
            "name": f"gpu-node-{first // 8}",
            "time_ns": NOW,
            "observed_ns": 60 * SECOND,
            "stuck_after_ns": 10 * SECOND,
            "hardware": hardware(),
            "kernel_events": [],
            "processes": [
                process(r, size, r == absent) for r in range(first, min(first + 8, size))
            ],
        }
        for first in range(0, size, 8)
    ]
    return {"format": "gputrace", "version": 1, "hosts": hosts}


def with_pcie_fault(document, host=0, gpu=2):
    event = {
        "kind": "pcie_aer",
        "pci": gpu_address(gpu),
        "code": "CmpltTO",
        "count": 6,
        "severity": "error",
        "seen_live": True,
        "time_ns": NOW - 43 * SECOND,
        "summary": "an uncorrectable PCIe error: completion timeout",
    }
    document["hosts"][host]["kernel_events"].append(event)
    return document


if __name__ == "__main__":
    ranks = int(sys.argv[1])
    json.dump(hung_job(ranks, absent=ranks * 2 // 3), sys.stdout)
