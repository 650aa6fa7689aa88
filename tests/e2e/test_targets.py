"""Finding the processes and their libraries, wherever and whenever they are."""

import os
import shutil
import signal
from pathlib import Path

import pytest
from harness import HAS_UPROBES, library_folder, require_bpf

FIVE_STEPS = ["init", "mark=ready", "gate=go", "steps=5"]
FIVE_COUNTS = {"ncclAllReduce": 5, "cuLaunchKernelEx": 5, "cuStreamSynchronize": 5}
OWN_PIDS = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child"]


def only_child(pid):
    return int(Path(f"/proc/{pid}/task/{pid}/children").read_text())


def test_a_container_has_other_pids_and_other_files_at_the_same_paths(
    start_job, gputrace, tmp_path
):
    require_bpf()
    inside = tmp_path / "lib"
    inside.mkdir()
    shutil.copy(library_folder("cuda", "push") / "libcuda.so.1", inside)
    shutil.copy(library_folder("nccl", "opaque") / "libnccl.so.2", inside)
    setup = 'mount -t tmpfs none "$0" && cp "$1"/* "$2"/* "$0" && shift 2 && exec "$@"'
    prefix = [*OWN_PIDS, "sh", "-c", setup, inside, library_folder("cuda"), library_folder("nccl")]
    script = """
        comm = Comm(); mark("ready"); gate("go")
        for _ in range(5):
            comm.all_reduce(); sync()
        kernel_until("never"); sync()  # here
        """
    job = start_job(script, prefix=prefix, env={"LD_LIBRARY_PATH": inside})
    job.wait_for("ready")
    tracer = gputrace.attach(job, "--budget", "off", "--stuck-after", "500ms")
    job.open("go")
    tracer.wait_for_line("cuStreamSynchronize")
    report, pid = tracer.stop(), only_child(job.pid)
    counts = {**FIVE_COUNTS, "cuLaunchKernel": 1, "cuModuleGetFunction": 1}
    assert report.counts(pid) == (counts if HAS_UPROBES else {})
    assert report.process(pid)["communicators"][0]["size"] == 1
    (thread,) = report.stuck_threads(pid)
    assert thread["tid"] == pid
    assert job.line_of("# here") in [frame["line"] for frame in thread["python_stack"]]


@pytest.mark.parametrize("replaced", [False, True], ids=["deleted", "replaced"])
def test_libraries_that_were_upgraded_under_the_job(start_job, gputrace, tmp_path, replaced):
    names = {"cuda": "libcuda.so.1", "nccl": "libnccl.so.2"}
    for library, name in names.items():
        shutil.copy(library_folder(library) / name, tmp_path)
    job = start_job(FIVE_STEPS, env={"LD_LIBRARY_PATH": tmp_path})
    job.wait_for("ready")
    for library, variant in [("cuda", "push"), ("nccl", "opaque")]:
        os.unlink(tmp_path / names[library])
        if replaced:
            shutil.copy(library_folder(library, variant) / names[library], tmp_path)
    report = gputrace.follow(job)
    assert report.counts(job.pid) == (FIVE_COUNTS if HAS_UPROBES else {})
    assert "2.28.9" in [library["version"] for library in report.process(job.pid)["libraries"]]
    assert job.wait() == [0]


@pytest.mark.parametrize("nccl", ["static", "stripped", "opaque"])
@pytest.mark.uprobes
def test_other_builds_of_nccl(start_job, gputrace, nccl):
    script = """
        comm = Comm(); mark("ready"); gate("go")
        for _ in range(5):
            comm.all_reduce(); sync()
        """
    job = start_job(script, 2, nccl=nccl)
    report = gputrace.follow(job)
    assert [report.counts(pid) for pid in job.pids] == [FIVE_COUNTS] * 2


@pytest.mark.uprobes
def test_a_library_that_is_loaded_later(start_job, gputrace):
    job = start_job("""
        sync(); mark("ready"); gate("load")
        comm = Comm(); mark("loaded"); gate("go")
        for _ in range(5):
            comm.all_reduce(); sync()
        """)
    job.wait_for("ready")
    tracer = gputrace.attach(job, "--budget", "off")
    job.open("load")
    job.wait_for("loaded")
    tracer.wait_for_line("attached", times=2)
    job.open("go")
    assert FIVE_COUNTS.items() <= tracer.finish().counts(job.pid).items()


@pytest.mark.uprobes
def test_a_rank_that_is_forked_later(start_job, gputrace):
    job = start_job("""
        import os
        def rank():
            comm = Comm(); mark(f"forked {os.getpid()}"); gate("go")
            for _ in range(5):
                comm.all_reduce(); sync()
        libnccl(); mark("ready"); gate("fork")
        os.waitpid(fork(rank), 0)
        """)
    job.wait_for("ready")
    tracer = gputrace.attach(job, "--budget", "off")
    job.open("fork")
    child = int(job.wait_for("forked"))
    tracer.wait_for_line("attached", times=2)
    job.open("go")
    report = tracer.finish()
    assert FIVE_COUNTS.items() <= report.counts(child).items()
    assert report.process(child)["role"] == "rank"
    assert [process["pid"] for process in report.processes if process["calls"]] == [child]


@pytest.mark.uprobes
def test_a_launchers_pid_includes_its_descendants(start_job, gputrace):
    job = start_job(FIVE_STEPS, prefix=["sh", "-c", '("$@"; true); true', "launcher"])
    job.wait_for("ready")
    rank = only_child(only_child(job.pid))
    assert gputrace.follow(job).counts(rank) == FIVE_COUNTS


@pytest.mark.uprobes
def test_with_no_pid_every_gpu_process_is_traced(start_job, gputrace):
    require_bpf()
    two_jobs = 'for id in a b; do STANDIN_JOB=$id TORCHELASTIC_RUN_ID=$id "$@" & done; wait'
    job = start_job(
        [*FIVE_STEPS, "mark=done", "hang"], prefix=[*OWN_PIDS, "sh", "-c", two_jobs, ""]
    )
    job.wait_for("ready", times=2)
    enter = ["nsenter", "--pid", "--mount", "--target", only_child(job.pid)]
    tracer = gputrace.attach(None, "--budget", "off", prefix=enter)
    job.open("go")
    job.wait_for("done", times=2)
    os.kill(only_child(tracer.pid), signal.SIGINT)
    report = tracer.finish()
    ranks = [process for process in report.processes if process["role"] == "rank"]
    assert sorted(rank["job"] for rank in ranks) == ["a", "b"]
    assert all(rank["pid"] < 10 for rank in ranks), "pids are those of our namespace"
    assert [report.counts(rank["pid"]) for rank in ranks] == [FIVE_COUNTS] * 2
