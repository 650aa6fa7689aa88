"""A training job's view of the stand-in libcuda and libnccl, so that a scenario is a few lines.

    comm = Comm()
    for step in range(60):
        comm.all_reduce()
        sync()

The dynamic loader picks the libraries, on first use. tests/standin/README.md has their settings.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import sys
import threading
import time
from ctypes import byref, c_int, c_size_t, c_void_p

RANK = int(os.environ.get("RANK", "0"))
WORLD_SIZE = int(os.environ.get("WORLD_SIZE", "1"))
LOCAL_RANK = int(os.environ.get("LOCAL_RANK", RANK))

INT8, UINT8, INT32, UINT32, INT64, UINT64, FLOAT16, FLOAT32, FLOAT64, BFLOAT16 = range(10)
SUM, PROD, MAX, MIN, AVG = range(5)
COUNT = 1 << 20  # 4 MiB of float32

_IN_PROGRESS = 7
_NCCL_ERRORS = {1: "unhandled cuda error", 2: "unhandled system error", 6: "remote process exited"}
_thread = threading.local()


class GpuError(RuntimeError):
    def __init__(self, function, code):
        meaning = _NCCL_ERRORS.get(code, "") if function.startswith("nccl") else ""
        super().__init__(f"{function} returned {code} {meaning}")
        self.code = code


@functools.lru_cache(maxsize=None)
def libcuda():
    return ctypes.CDLL("libcuda.so.1", ctypes.RTLD_GLOBAL)


@functools.lru_cache(maxsize=None)
def libnccl():
    libcuda()
    return ctypes.CDLL(os.environ.get("STANDIN_NCCL", "libnccl.so.2"))


def cuda(function, *arguments):
    """Calls any driver function, on GPU LOCAL_RANK unless this thread chose another."""
    _ensure_device()
    code = getattr(libcuda(), function)(*arguments)
    if code:
        raise GpuError(function, code)


def nccl(function, *arguments):
    _ensure_device()
    library = libnccl()
    # A library that has NCCL linked in exports none of its names.
    entry = getattr(library, function, None) or getattr(library, f"framework_{function}")
    code = entry(*arguments)
    if code not in (0, _IN_PROGRESS):
        raise GpuError(function, code)


# Talking to the test


def mark(text):
    """Prints a line that the test can wait for."""
    os.write(1, f"{text}\n".encode())


def mark_when_waiting(text):
    """Prints the line from inside this thread's next CUDA or NCCL call that has to wait."""
    libcuda().standinMarkNextWait(text.encode())


def is_open(name):
    return os.path.exists(os.path.join(os.environ["STANDIN_DIR"], f"gate-{name}"))


def gate(name):
    """Polls until the test opens the gate."""
    while not is_open(name):
        time.sleep(0.01)


def hang():
    """Sleeps for ever, without waking."""
    threading.Event().wait()


def compute(until=None):
    """Keeps a core busy, with a changing stack, until the gate of that name opens."""

    def tokenize(depth):
        return sum(range(2000)) if depth == 0 else tokenize(depth - 1)

    while until is None or not is_open(until):
        for depth in range(16):
            tokenize(depth)
        os.sched_yield()


def spawn(function, *arguments):
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread


def fork(function, *arguments):
    """Runs `function` in a forked child, as a data loader does, and returns its pid."""
    pid = os.fork()
    if pid == 0:
        try:
            function(*arguments)
        except BaseException:
            sys.excepthook(*sys.exc_info())
            os._exit(1)
        os._exit(0)
    return pid


# Faults


def fail(function, code, times=1):
    """The next calls of that CUDA or NCCL function return `code`."""
    libcuda().standinFail(function.encode(), code, times)


def illegal_address(stream=None):
    """Launches a kernel that faults: all later work on this GPU fails with error 700."""
    _launch(b"fault", ctypes.c_int64(0), stream)


def block_peer_copies():
    libcuda().standinBlockPeerCopies()


def crash_in_callback():
    """Starts a thread that segfaults in `faulty_callback`, under a handler that then aborts."""
    ctypes.CDLL("libextension.so").start_faulty_thread()


# CUDA


def context(device):
    handle = c_void_p()
    libcuda().cuDevicePrimaryCtxRetain(byref(handle), device)
    return handle


def set_device(device):
    libcuda().cuCtxSetCurrent(context(device))
    _thread.owner = os.getpid()


def _ensure_device():
    if getattr(_thread, "owner", None) != os.getpid():
        set_device(LOCAL_RANK)


def _create(function, *arguments):
    handle = c_void_p()
    cuda(function, byref(handle), *arguments)
    return handle


def new_stream():
    return _create("cuStreamCreate", 0)


def record_event(stream=None):
    event = _create("cuEventCreate", 0)
    cuda("cuEventRecord", event, stream)
    return event


def sync(stream=None):
    cuda("cuStreamSynchronize", stream)


def sync_device():
    cuda("cuCtxSynchronize")


@functools.lru_cache(maxsize=None)
def _function(name):
    return _create("cuModuleGetFunction", None, name)


def _launch(name, parameter, stream):
    function = _function(name)
    parameters = (c_void_p * 1)(ctypes.addressof(parameter))
    cuda("cuLaunchKernel", function, 1, 1, 1, 1, 1, 1, 0, stream or c_void_p(), parameters, None)


def kernel(seconds=0.0, stream=None):
    """Launches a kernel that takes that long."""
    _launch(b"busy", ctypes.c_int64(int(seconds * 1e9)), stream)


def kernel_until(name, stream=None):
    """Launches a kernel that runs until the test opens the gate."""
    flag = c_int(0)
    _launch(b"wait_flag", ctypes.pointer(flag), stream)
    spawn(lambda: (gate(name), setattr(flag, "value", 1)))


def alloc(size):
    return _create("cuMemAlloc_v2", c_size_t(size))


def free(pointer):
    cuda("cuMemFree_v2", pointer)


def alloc_host(size):
    return _create("cuMemHostAlloc", c_size_t(size), 0)


def free_host(pointer):
    cuda("cuMemFreeHost", pointer)


def load_module():
    return _create("cuModuleLoadData", b"")


def to_device(size=4096, stream=None):
    """Copies from pageable memory, which waits for the stream."""
    memory = ctypes.create_string_buffer(size)
    cuda("cuMemcpyHtoDAsync_v2", memory, memory, c_size_t(size), stream)


def to_host(size=4, stream=None):
    """As `loss.item()`."""
    memory = ctypes.create_string_buffer(size)
    cuda("cuMemcpyDtoHAsync_v2", memory, memory, c_size_t(size), stream)


def peer_copy(to, source, size=4096, stream=None):
    """Queues a copy between two GPUs on a stream of the current one."""
    memory = alloc(size)
    cuda("cuMemcpyPeerAsync", memory, context(to), memory, context(source), c_size_t(size), stream)


def enable_peer_access(peer):
    cuda("cuCtxEnablePeerAccess", context(peer), 0)


class Graph:
    """`with Graph(stream) as graph:` captures; `graph.replay()` launches."""

    def __init__(self, stream=None):
        self.stream = stream

    def __enter__(self):
        cuda("cuStreamBeginCapture_v2", self.stream, 0)
        return self

    def __exit__(self, *_):
        graph = c_void_p()
        cuda("cuStreamEndCapture", self.stream, byref(graph))
        self.executable = _create("cuGraphInstantiateWithFlags", graph, ctypes.c_uint64(0))

    def replay(self):
        cuda("cuGraphLaunch", self.executable, self.stream)


# NCCL


class _UniqueId(ctypes.Structure):
    _fields_ = [("internal", ctypes.c_char * 128)]


class _Config(ctypes.Structure):
    _fields_ = [("size", c_size_t), ("magic", c_int), ("version", c_int), ("blocking", c_int)]


@contextlib.contextmanager
def group():
    nccl("ncclGroupStart")
    yield
    nccl("ncclGroupEnd")


class Comm:
    """A communicator. Ranks of one job that give the same `name` join the same one."""

    def __init__(self, name="world", rank=RANK, size=WORLD_SIZE, blocking=True, handle=None):
        self.rank, self.size, self.handle = rank, size, handle or c_void_p()
        if handle:
            return
        unique = _UniqueId(f"{name} {os.environ['STANDIN_JOB']}".encode())
        if blocking:
            nccl("ncclCommInitRank", byref(self.handle), size, unique, rank)
        else:
            config = _Config(ctypes.sizeof(_Config), 0xCAFEBEEF, 22809, 0)
            nccl("ncclCommInitRankConfig", byref(self.handle), size, unique, rank, byref(config))

    @classmethod
    def init_all(cls, size):
        """One communicator for each of GPUs 0 to size - 1, in this process."""
        handles = (c_void_p * size)()
        nccl("ncclCommInitAll", handles, size, None)
        return [cls(rank=rank, size=size, handle=c_void_p(h)) for rank, h in enumerate(handles)]

    def split(self, color, key=0):
        handle, rank, size = c_void_p(), c_int(), c_int()
        nccl("ncclCommSplit", self.handle, color, key, byref(handle), None)
        if not handle:
            return None
        nccl("ncclCommUserRank", handle, byref(rank))
        nccl("ncclCommCount", handle, byref(size))
        return Comm(rank=rank.value, size=size.value, handle=handle)

    def _call(self, function, buffers, count, stream, *rest):
        nccl(function, *buffers, c_size_t(count), *rest, self.handle, stream or c_void_p())

    def all_reduce(self, count=COUNT, dtype=FLOAT32, op=SUM, stream=None):
        self._call("ncclAllReduce", (None, None), count, stream, dtype, op)

    def sum(self, value):
        """All-reduces one integer, waits, and returns the sum."""
        cell = ctypes.c_int64(value)
        self._call("ncclAllReduce", (byref(cell), byref(cell)), 1, None, INT64, SUM)
        sync()
        return cell.value

    def barrier(self):
        self.all_reduce(1)
        sync()

    def broadcast(self, count=COUNT, root=0, dtype=FLOAT32, stream=None):
        self._call("ncclBroadcast", (None, None), count, stream, dtype, root)

    def reduce(self, count=COUNT, root=0, dtype=FLOAT32, op=SUM, stream=None):
        self._call("ncclReduce", (None, None), count, stream, dtype, op, root)

    def all_gather(self, count=COUNT, dtype=FLOAT32, stream=None):
        self._call("ncclAllGather", (None, None), count, stream, dtype)

    def reduce_scatter(self, count=COUNT, dtype=FLOAT32, op=SUM, stream=None):
        self._call("ncclReduceScatter", (None, None), count, stream, dtype, op)

    def send(self, peer, count=COUNT, dtype=FLOAT32, stream=None):
        self._call("ncclSend", (None,), count, stream, dtype, peer)

    def recv(self, peer, count=COUNT, dtype=FLOAT32, stream=None):
        self._call("ncclRecv", (None,), count, stream, dtype, peer)

    def async_error(self):
        state = c_int()
        nccl("ncclCommGetAsyncError", self.handle, byref(state))
        return state.value

    def wait(self):
        """Polls a non-blocking communicator until its last call has been carried out."""
        while self.async_error() == _IN_PROGRESS:
            time.sleep(0.001)

    def destroy(self):
        nccl("ncclCommDestroy", self.handle)

    def abort(self):
        nccl("ncclCommAbort", self.handle)

    def stall(self):
        """Data that this rank sends in operations it launches from now on never arrives."""
        nccl("standinStall", self.handle)

    def set_async_error(self, code):
        nccl("standinSetAsyncError", self.handle, code)
