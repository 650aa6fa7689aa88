"""One of three ranks that hang in one way after another, each time until they have been recorded.

Usage: rank.py LIBNCCL FOLDER RANK [HANG...]. It calls NCCL and the CUDA driver directly. Its calls,
and how many of them its GPU has reached and finished by CUDA's events, go to FOLDER/HANG.RANK.
"""

import ctypes
import mmap
import os
import sys
import time
from ctypes import byref, c_size_t, c_uint64, c_void_p
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "jobs/programs"))
from shared_memory_only import refuse_peer_to_peer  # noqa: E402

LIBRARY, FOLDER, RANK, RANKS = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), 3
INT32, FLOAT16, FLOAT32, SUM, MAX = 2, 6, 7, 0, 2
BLOCKING_SYNC, NO_TIMING, NON_BLOCKING, MAPPED = 4, 2, 1, 2
BUFFER_BYTES, LONGEST_STALL_NS = 64 << 20, 40 * 10**9

# The function, and its arguments between the buffers and the communicator.
LARGE, SMALL = ("AllReduce", 1 << 20, FLOAT32, SUM), ("AllReduce", 768, INT32, MAX)
BARRIER, GATHER = ("AllReduce", 1, FLOAT32, SUM), ("AllGather", 1 << 18, FLOAT16)
SCATTER, REDUCE = ("ReduceScatter", 3000, FLOAT16, SUM), ("Reduce", 5000, FLOAT32, MAX, 2)
BROADCAST, EXCHANGE = ("Broadcast", 1 << 24, FLOAT32, 0), ("Exchange", 1 << 18, FLOAT32)
STALL, ABSENT = ("Stall", LONGEST_STALL_NS), ("Absent", 0)
# These connect the ranks and load the kernels, either of which would block once a GPU hangs.
WARM_UP = [("Stall", 0), LARGE, SMALL, BARRIER, GATHER, SCATTER, REDUCE]
# What all finish first, what they then do, and what one does instead. Nothing ends the last.
HANGS = {
    "idle": ([SMALL, LARGE, BARRIER, SCATTER], [], {}),
    "large": ([], [LARGE], {1: [STALL, LARGE]}),
    "small": ([], [SMALL, GATHER, LARGE], {2: [STALL, SMALL, GATHER, LARGE]}),
    "barrier": ([SMALL], [BARRIER], {0: [STALL, BARRIER]}),
    "absent": ([], [GATHER], {1: [ABSENT, GATHER]}),
    "broadcast": ([], [BROADCAST], {2: [STALL, BROADCAST]}),
    "exchange": ([EXCHANGE], [EXCHANGE], {1: [STALL, EXCHANGE]}),
    "mismatch": ([], [LARGE], {1: [SMALL]}),
}

STALL_KERNEL = b"""
.version 7.0
.target sm_70
.address_size 64
.visible .entry stall(.param .u64 longest, .param .u64 gate) {
  .reg .u64 %now, %end, %gate, %open;
  .reg .pred %more;
  ld.param.u64 %end, [longest];
  ld.param.u64 %gate, [gate];
  mov.u64 %now, %globaltimer;
  add.u64 %end, %end, %now;
again:
  nanosleep.u32 100000;
  mov.u64 %now, %globaltimer;
  ld.volatile.global.u64 %open, [%gate];
  setp.lt.u64 %more, %now, %end;
  setp.eq.and.u64 %more, %open, 0, %more;
  @%more bra again;
  ret;
}
"""


class UniqueId(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_ubyte * 128)]


cuda, nccl = ctypes.CDLL("libcuda.so.1"), ctypes.CDLL(LIBRARY)


def call(name, *arguments):
    if status := getattr(cuda if name.startswith("cu") else nccl, name)(*arguments):
        sys.exit(f"{name} returned {status}")


def make(name, *arguments):
    handle = c_void_p()
    call(name, byref(handle), *arguments)
    return handle


def publish(name, data):
    (FOLDER / f"new.{RANK}").write_bytes(data)
    (FOLDER / f"new.{RANK}").rename(FOLDER / name)


def wait_for(path):
    while not path.exists():
        time.sleep(0.01)
    return path.read_bytes()


def list_allocations():
    """Returns the list's mapping, which must stay."""
    maps = [line.split() for line in Path("/proc/self/maps").read_text().splitlines()]
    code = next(m[0] for m in maps if m[1] == "r-xp" and m[-1] == os.path.realpath(LIBRARY))
    with open(FOLDER / f"allocations.{RANK}", "w+b") as file:
        file.truncate(32 << 20)
        entries = mmap.mmap(file.fileno(), 0)
    ends = [c_size_t(int(end, 16)) for end in code.split("-")]
    start = byref(ctypes.c_char.from_buffer(entries))
    ctypes.CDLL(None).list_allocations(start, c_size_t(len(entries)), *ends)
    return entries


def join():
    unique = UniqueId()
    if RANK == 0:
        call("ncclGetUniqueId", byref(unique))
        publish("id", bytes(unique))
    return make("ncclCommInitRank", RANKS, UniqueId.from_buffer_copy(wait_for(FOLDER / "id")), RANK)


def new_event():
    event = make("cuEventCreate", NO_TIMING)
    call("cuEventRecord", event, stream)
    return event


def run(operation):
    name, count, *rest = operation
    if name == "Stall":
        longest = c_uint64(count)
        parameters = (c_void_p * 2)(ctypes.addressof(longest), ctypes.addressof(gate))
        call("cuLaunchKernel", stall, 1, 1, 1, 1, 1, 1, 0, stream, parameters, None)
        return
    before, last = new_event(), (communicator, stream)
    if name == "Exchange":
        call("ncclGroupStart")
        call("ncclSend", buffers[0], c_size_t(count), *rest, (RANK + 1) % RANKS, *last)
        call("ncclRecv", buffers[1], c_size_t(count), *rest, (RANK - 1) % RANKS, *last)
        call("ncclGroupEnd")
    else:
        call(f"nccl{name}", *buffers, c_size_t(count), *rest, *last)
    calls.append((operation, before, new_event()))


def truth():
    lines = [f"communicator {communicator.value:x}"]
    for operation, before, after in calls:
        passed = sum(cuda.cuEventQuery(event) == 0 for event in (before, after))
        state = ("queued", "reached", "finished")[passed]
        lines.append(" ".join(map(str, ["call", state, *operation])))
    return "".join(f"{line}\n" for line in lines).encode()


def hang(name):
    first, usual, others = HANGS[name]
    for operation in first:
        run(operation)
    call("cuCtxSynchronize")
    is_open = c_uint64.from_address(gate.value)
    is_open.value = 0
    own = others.get(RANK, usual)
    now, later = ([], own[1:]) if ABSENT in own else (own, [])
    for operation in now:
        run(operation)
    while not (FOLDER / f"{name}.recorded").exists():
        publish(f"{name}.{RANK}", truth())
        time.sleep(0.1)
    is_open.value = 1
    for operation in later:
        run(operation)


if "NCCL_P2P_DISABLE" in os.environ:
    refuse_peer_to_peer(LIBRARY)
allocations, calls = list_allocations(), []
call("cuInit", 0)
call("cuDevicePrimaryCtxSetFlags_v2", 0, BLOCKING_SYNC)
call("cuCtxSetCurrent", make("cuDevicePrimaryCtxRetain", 0))
stall = make("cuModuleGetFunction", make("cuModuleLoadData", STALL_KERNEL), b"stall")
gate = make("cuMemHostAlloc", c_size_t(8), MAPPED)
stream = make("cuStreamCreate", NON_BLOCKING)
buffers = [make("cuMemAlloc_v2", c_size_t(BUFFER_BYTES)) for _ in range(2)]
for buffer in buffers:
    call("cuMemsetD8_v2", buffer, 0, c_size_t(BUFFER_BYTES))
call("cuCtxSynchronize")
communicator = join()
for operation in WARM_UP:
    run(operation)
for name in sys.argv[4:]:
    hang(name)
time.sleep(LONGEST_STALL_NS / 1e9)
