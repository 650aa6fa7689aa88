"""What each thread waits for, read from real interpreters with and without BPF."""

import json
import os
import sys
import time
from pathlib import Path

import pytest
from harness import Child, Gputrace, frames, library_folder, wait_until
from harness.paths import PYTHONS
from harness.vm import is_guest

PROGRAM = Path(__file__).with_name("waiting_threads.py")
LOOKS = [(sys.executable, "--no-bpf"), *((python, "") for python in [sys.executable, *PYTHONS])]
SECOND = 10**9


def all_asleep(pid):
    states = [
        path.read_text().rpartition(")")[2] for path in Path(f"/proc/{pid}/task").glob("*/stat")
    ]
    return all(state.split()[0] == "S" for state in states)


class Look:
    def __init__(self, folder, child, report, facts):
        self.folder, self.pid, self.report, self.facts = folder, child.pid, report, facts
        self.threads = {t["python_name"]: t for t in report.process(child.pid)["threads"]}

    def awaited(self, name):
        (awaited,) = self.threads[name]["awaited"]
        return awaited

    def brief(self, name):
        """The kind, the path under the job's folder, and the pid at the other end."""
        awaited = self.awaited(name)
        path = awaited["path"] and awaited["path"].removeprefix(f"{self.folder}/")
        return awaited["kind"], path, next((p["pid"] for p in awaited["processes"]), None)


@pytest.fixture(scope="module", params=LOOKS, ids=lambda look: " ".join(look).strip())
def look(request, tmp_path_factory):
    python, flag = request.param
    folder = tmp_path_factory.mktemp("waits")
    env = {"PATH": os.environ["PATH"], "LD_LIBRARY_PATH": str(library_folder("cuda"))}
    child = Child([python, "-S", PROGRAM], folder / "job", env=env, cwd=folder)
    gputrace = Gputrace(folder)
    try:
        facts = json.loads(
            child.wait_for(lambda: child.stdout.endswith("\n") and child.stdout, "facts")
        )
        wait_until(lambda: all_asleep(child.pid), "every thread to wait")
        report = gputrace.snapshot(child.pid, "--stuck-after", "1s", *flag.split())
        yield Look(folder, child, report, facts)
    finally:
        gputrace.close()
        child.close()


def test_names_and_daemons(look):
    assert look.threads["uploader"]["daemon"] is False
    assert look.threads["long_sleep"]["daemon"] is True


@pytest.mark.parametrize(
    "name, seconds", [("long_sleep", 600), ("timed_get", 500), ("downloads", 400), ("uploader", 0)]
)
def test_timeouts(look, name, seconds):
    thread = look.threads[name]
    assert thread["timed"] is bool(seconds)
    assert (thread["timeout_ns"] or 0) / SECOND == pytest.approx(seconds, rel=0.02)


def test_threads(look):
    for waiter, kind, tid in [
        ("joins", "thread", look.threads["uploader"]["tid"]),
        ("awaits_future", "thread", look.threads["pool_0"]["tid"]),
        ("locks_mutex", "mutex", look.pid),
    ]:
        assert (look.awaited(waiter)["kind"], look.awaited(waiter)["tid"]) == (kind, tid)
    joined = look.report.thread(look.pid, look.awaited("joins_natively")["tid"])
    assert joined["syscall"] == ("ppoll" if os.uname().machine == "aarch64" else "pause")
    assert look.threads["uploader"]["awaited"] == []


@pytest.mark.parametrize(
    "name, kind, path, other",
    [
        ("opens_fifo", "fifo", "shard.tar", None),
        ("flocks", "file_lock", "cache.lock", "flock_holder"),
        ("lockfs", "file_lock", "posix.lock", "lockf_holder"),
        ("flocks_orphan", "file_lock", "orphan.lock", "heir"),
        ("retries_flock", "file_lock", "cache.lock", "flock_holder"),
        ("polls_global", "polled_file", "data/ready", None),
        ("polls_joined", "polled_file", "data/rank3.done", None),
        ("polls_pathlib", "polled_file", "data/merged", None),
        ("polls_computed", "polled_file", None, None),
        ("polls_stale", "polled_file", "stale.lock", None),
        ("polls_held", "polled_file", "build.lock", "builder"),
        ("asks_service", "socket", "service.sock", "service"),
        ("downloads", "socket", None, "server"),
    ],
)
def test_the_object_and_who_is_behind_it(look, name, kind, path, other):
    assert look.brief(name) == (kind, path, other and look.facts[other])


@pytest.mark.skipif(is_guest(), reason="a path under a networked root is never in the cache alone")
def test_age_of_a_polled_file(look):
    stale = look.awaited("polls_stale")
    assert stale["exists"] is True
    assert 7200 <= stale["age_ns"] / SECOND < 7500
    assert look.awaited("polls_global")["exists"] is not True


def test_a_sleep_outside_the_loop_polls_nothing(look):
    assert look.threads["only_sleeps"]["awaited"] == []


@pytest.mark.parametrize(
    "name, kind, port",
    [
        ("downloads", "socket", "silent_port"),
        ("connects", "connect", "full_port"),
        ("serves", "listen", "http_port"),
        ("serves_async", "listen", "async_port"),
    ],
)
def test_sockets(look, name, kind, port):
    awaited = look.awaited(name)
    assert (awaited["kind"], awaited["host"]) == (kind, "127.0.0.1")
    assert awaited["port"] == look.facts[port]


def test_terminal(look):
    assert look.awaited("prompts")["kind"] == "input"


@pytest.mark.parametrize(
    "name, chain",
    [
        ("runs_shell", ["sh", "sleep"]),
        ("reads_child", ["sleep"]),
        ("waits_with_timeout", ["sleep"]),
    ],
)
def test_children(look, name, chain):
    awaited = look.awaited(name)
    assert awaited["kind"] == "child"
    assert [process["name"] for process in awaited["processes"]] == chain
    last = awaited["processes"][-1]
    assert (last["state"], last["syscall"]) == ("sleeping", "clock_nanosleep")
    assert last["cpu_share"] < 0.05


def test_exception_without_its_message(look):
    exception = look.threads["cleans_up"]["exception"]
    assert exception["type"] == "KeyError"
    assert frames(exception["traceback"]) == ["lookup", "cleans_up"]
    raised = PROGRAM.read_text().splitlines()[exception["traceback"][0]["line"] - 1]
    assert "raise KeyError" in raised
    assert "hunter2" not in look.report.stdout
    assert look.threads["has_recovered"]["exception"] is None


@pytest.mark.parametrize("flags", [[], ["--no-bpf"]])
def test_time_asleep_reaches_back_before_we_came(start_job, gputrace, flags):
    started = time.monotonic_ns()
    job = start_job("sync(); mark('ready'); hang()")
    job.wait_for("ready")
    wait_until(lambda: all_asleep(job.pid), "the job to sleep")
    # The first look is there to let time pass, of which the second knows nothing.
    gputrace.snapshot(job, "--stuck-after", "1s", "--no-bpf")
    first_ended = time.monotonic_ns()
    report = gputrace.snapshot(job, "--stuck-after", "300ms", *flags)
    now = time.monotonic_ns()
    assert now - first_ended < report.thread(job.pid)["asleep_ns"] < now - started


@pytest.mark.parametrize("python", [sys.executable, *PYTHONS])
def test_a_crashed_program_that_cannot_exit(start_job, gputrace, python):
    job = start_job(
        """
        sync()
        threading.Thread(target=hang, name="uploader").start()
        spawn(hang)
        threading._register_atexit(mark, "ready") if sys.version_info > (3, 9) else mark("ready")
        raise MemoryError
        """,
        python=python,
    )
    job.wait_for("ready")
    report = gputrace.snapshot(job, "--stuck-after", "500ms")
    main = report.thread(job.pid)
    (awaited,) = main["awaited"]
    assert report.thread(job.pid, awaited["tid"])["python_name"] == "uploader"
    assert main["exception"]["type"] == "MemoryError"
    assert main["exception"]["traceback"][0]["line"] == job.line_of("raise MemoryError")


def test_a_dead_file_system_holds_nothing_up(start_job, gputrace):
    if not os.path.exists("/dev/fuse"):
        pytest.skip("this kernel has no FUSE")
    job = start_job(
        """
        sync()
        os.mkdir("nfs")
        looked = threading.Event()
        def poll():
            while not os.path.exists("nfs/done"):
                looked.set()
                time.sleep(100)
        spawn(poll)
        looked.wait()
        # Nobody ever reads the device, so every call on this file system waits.
        options = f"fd={os.open('/dev/fuse', os.O_RDWR)},rootmode=40000,user_id=0,group_id=0"
        assert ctypes.CDLL(None).mount(b"dead", b"nfs", b"fuse", 0, options.encode()) == 0
        mark("ready")
        os.stat("nfs/shard-7.tar")
        """,
        prefix=["unshare", "--mount"],
    )
    job.wait_for("ready")
    main, poller = gputrace.snapshot(job, "--stuck-after", "1s").process(job.pid)["threads"]
    assert (main["awaited"][0]["kind"], main["state"]) == ("file", "disk_sleep")
    assert main["awaited"][0]["path"] == str(job.folder / "nfs/shard-7.tar")
    assert poller["awaited"][0]["path"] == str(job.folder / "nfs/done")
    assert poller["awaited"][0]["exists"] is None


@pytest.mark.parametrize("python", [sys.executable, *PYTHONS])
def test_spinning_threads_have_python_stacks_without_bpf_or_perf(start_job, gputrace, python):
    job = start_job(
        """
        sync()
        def spin():
            mark("ready")
            ctypes.CDLL(None).pthread_spin_lock(byref(held))
        held = c_int()
        ctypes.CDLL(None).pthread_spin_init(byref(held), 0)
        ctypes.CDLL(None).pthread_spin_lock(byref(held))
        spawn(spin).join()
        """,
        python=python,
    )
    job.wait_for("ready")
    # A sample of a thread in the kernel takes either of these, with Linux's default settings.
    powerless = ["setpriv", "--bounding-set", "-perfmon,-sys_admin"]
    report = gputrace.snapshot(job, "--stuck-after", "500ms", "--no-bpf", prefix=powerless)
    _, spinner = report.process(job.pid)["threads"]
    assert spinner["state"] == "running"
    assert spinner["python_stack"][0]["function"] == "spin"


def test_an_attached_debugger(start_job, gputrace):
    job = start_job(
        """
        sync()
        def attach():
            assert ctypes.CDLL(None).ptrace(16, os.getppid(), 0, 0) == 0  # PTRACE_ATTACH
            mark(f"attached {os.getpid()}")
            hang()
        fork(attach)
        hang()
        """
    )
    tracer = int(job.wait_for("attached"))
    (awaited,) = gputrace.snapshot(job, "--stuck-after", "500ms").thread(job.pid)["awaited"]
    assert (awaited["kind"], awaited["processes"][0]["pid"]) == ("debugger", tracer)


@pytest.mark.parametrize("lock, kind", [("FileLock", "file_lock"), ("SoftFileLock", "polled_file")])
def test_filelock(start_job, gputrace, torch_python, lock, kind):
    (packages,) = torch_python.parents[1].glob("lib/python*/site-packages")
    job = start_job(
        f"""
        sys.path.append("{packages}")
        import filelock
        sync()
        if RANK == 1:
            gate("held")
            mark("ready")
        with filelock.{lock}("model.lock"):
            mark("ready")
            hang()
        """,
        ranks=2,
        python=torch_python,
    )
    job.wait_for("ready", [0])
    job.open("held")
    job.wait_for("ready", [1])
    (awaited,) = gputrace.snapshot(job, "--stuck-after", "1s").thread(job.pids[1])["awaited"]
    assert (awaited["kind"], awaited["path"]) == (kind, str(job.folder / "model.lock"))
    assert [process["pid"] for process in awaited["processes"]] == job.pids[:1]
