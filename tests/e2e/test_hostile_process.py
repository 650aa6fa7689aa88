"""The job's owner controls all that we read. We answer with a bounded, partial report."""

import os
import random
import shutil
import signal
import struct
import time

import pytest
from harness import IS_ARM64, frames, library_folder, require_bpf

HANG = ["init", "steps=3", "kernel=999999", "mark-when-waiting=waiting", "sync"]
ASLEEP = {"STANDIN_WAIT": "sleep"}
POD = "ml/0123abcd"


def assert_hang_is_found(gputrace, job, *flags):
    job.wait_for("waiting")
    tracer = gputrace.attach(job, "--stuck-after", "300ms", *flags)
    tracer.wait_for_line("cuStreamSynchronize")
    report = tracer.stop()
    assert "cuStreamSynchronize" in frames(report.thread(job.pid)["native_stack"])
    assert report.status in (1, 3)
    assert job.ranks[0].status is None
    return report


def end_of_segments(image):
    (table,), (count,) = struct.unpack_from("Q", image, 32), struct.unpack_from("H", image, 56)
    headers = [struct.unpack_from("IIQQQQ", image, table + 56 * index) for index in range(count)]
    return max(offset + size for _, _, offset, _, _, size in headers)


def cut_after_the_segments(image):
    return image[: end_of_segments(image) + 5000]


def scramble_the_debug_information(image):
    noise = random.Random(1)
    (section_table,) = struct.unpack_from("Q", image, 40)
    for _ in range(20_000):
        image[noise.randrange(end_of_segments(image), section_table)] = noise.randrange(256)
    return image


def give_sections_absurd_sizes(image):
    (table,), (count,) = struct.unpack_from("Q", image, 40), struct.unpack_from("H", image, 60)
    for index in range(count):
        struct.pack_into("Q", image, table + 64 * index + 32, 1 << 60)
    return image


@pytest.mark.parametrize(
    "damage", [cut_after_the_segments, scramble_the_debug_information, give_sections_absurd_sizes]
)
def test_a_library_that_only_the_loader_can_read(start_job, gputrace, tmp_path, damage):
    image = bytearray((library_folder("nccl") / "libnccl.so.2").read_bytes())
    (tmp_path / "libnccl.so.2").write_bytes(damage(image))
    path = f"{tmp_path}:{library_folder('cuda')}"
    assert_hang_is_found(gputrace, start_job(HANG, env={**ASLEEP, "LD_LIBRARY_PATH": path}))


def test_files_that_only_have_a_librarys_name(start_job, gputrace):
    script = f"""
        import mmap, os
        whole = open("{library_folder("nccl")}/libnccl.so.2", "rb").read()
        maps = []
        for index, size in enumerate([0, 3, 63, 64, 700, 9000]):
            with open(f"libnccl.so.2.{{index}}", "w+b") as file:
                file.write(whole); file.flush()
                maps.append(mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE, prot=5))
                file.truncate(size)
        kernel_until("never"); mark_when_waiting("waiting"); sync()
        """
    assert_hang_is_found(gputrace, start_job(script, env=ASLEEP))


@pytest.mark.parametrize(
    "plant", [os.mkfifo, lambda path: os.symlink("/dev/zero", path)], ids=["fifo", "device"]
)
def test_something_else_in_a_librarys_place(start_job, gputrace, tmp_path, plant):
    libraries = [library_folder("cuda") / "libcuda.so.1", library_folder("nccl") / "libnccl.so.2"]
    copies = [shutil.copy(library, tmp_path) for library in libraries]
    job = start_job(HANG, env={**ASLEEP, "LD_LIBRARY_PATH": tmp_path})
    job.wait_for("waiting")
    for path in copies:
        os.unlink(path)
        for name in (path, f"{path} (deleted)", f"{path}.debug"):
            plant(name)
    assert_hang_is_found(gputrace, job)


def test_cycles_and_absurd_sizes_in_nccls_memory(start_job, gputrace):
    script = """
        comm = Comm(); nccl("standinCorrupt", comm.handle)
        kernel_until("never"); mark_when_waiting("waiting"); sync()
        """
    report = assert_hang_is_found(gputrace, start_job(script, env=ASLEEP))
    assert len(report.stdout) < 1 << 20


def test_memory_whose_page_fault_never_ends(start_job, gputrace):
    script = f"""
        import ctypes, fcntl, mmap, struct
        size = mmap.PAGESIZE
        comm, page = Comm(), mmap.mmap(-1, size, mmap.MAP_PRIVATE)
        address = ctypes.addressof(ctypes.c_char.from_buffer(page))
        userfaultfd = ctypes.CDLL(None).syscall({282 if IS_ARM64 else 323}, 0)
        fcntl.ioctl(userfaultfd, 0xC018AA3F, struct.pack("3Q", 0xAA, 0, 0))  # UFFDIO_API
        fcntl.ioctl(userfaultfd, 0xC020AA00, struct.pack("4Q", address, size, 1, 0))  # _REGISTER
        pointers = (ctypes.c_uint64 * 3).from_address(comm.handle.value)
        pointers[1] = pointers[2] = address  # sharedRes and peerInfo
        kernel_until("never"); mark_when_waiting("waiting"); sync()
        """
    require_bpf()
    job = start_job(script, env=ASLEEP)
    job.wait_for("waiting")
    report = gputrace.watch(job, duration="1s")
    assert report.stuck_threads(job.pid) or report.finding("incomplete_view")
    assert report.status in (1, 3)
    assert job.ranks[0].status is None


def test_ten_thousand_threads(start_job, gputrace):
    job = start_job(["idle-threads=10000", *HANG], env=ASLEEP)
    report = assert_hang_is_found(gputrace, job)
    all_shown = len(report.process(job.pid)["threads"]) > 10_000
    assert all_shown or any(report.host["losses"].values()), "what is left out must be counted"


def test_a_stack_without_end(start_job, gputrace):
    script = """
        import sys
        sys.setrecursionlimit(10**6)
        def descend(depth):
            return descend(depth - 1) if depth else sync()
        kernel_until("never"); mark_when_waiting("waiting"); descend(200_000)
        """
    job = start_job(script, env=ASLEEP)
    report = assert_hang_is_found(gputrace, job)
    assert len(report.stdout) < 1 << 20
    cut = [t["tid"] for t in report.process(job.pid)["threads"] if t["python_stack_truncated"]]
    assert cut == [job.pid]
    assert "the rest was not read" in gputrace.snapshot(job, "-d", "1s", json=False).stdout


@pytest.mark.parametrize("rounds", [5, pytest.param(100, marks=pytest.mark.slow)])
def test_a_process_that_dies_while_we_read_it(start_job, gputrace, rounds):
    script = """
        comm = Comm()
        for _ in range(50):
            spawn(hang)
        kernel_until("never"); mark_when_waiting("waiting"); sync()
        """
    moments, attach_time = random.Random(rounds), None
    for _ in range(rounds):
        job = start_job(script, env=ASLEEP)
        job.wait_for("waiting")
        began = time.monotonic()
        if attach_time is None:
            tracer = gputrace.attach(job)
            attach_time = time.monotonic() - began
        else:
            tracer = gputrace.start("--json", "--pid", job.pid)
            time.sleep(moments.uniform(0, 1.2 * attach_time))
        job.signal(0, signal.SIGKILL)
        job.wait()
        report = tracer.finish()
        if report.stdout and report.processes:
            assert report.status in (0, 1, 3)
            assert report.process(job.pid)["state"] == "exited"
        else:
            assert report.status in (2, 3) and str(job.pid) in report.stderr, report


def test_secrets_stay_out_and_names_stay_text(start_job, gputrace, tmp_path):
    secret = "s3cr3t-0f-th3-j0b"
    names = ["HF_TOKEN", "AWS_SECRET_ACCESS_KEY", "NCCL_PLUGIN_TOKEN", "SLURM_JWT", "RANK_TOKEN"]
    script = r"""
        import ctypes
        ctypes.CDLL(None).prctl(15, b"\x1b[2J<script>\xff\"")
        comm = Comm(); kernel_until("never"); mark_when_waiting("waiting")
        exec(compile("sync()", "\x1b]0;title\x07<script>alert(1)</script>", "exec"))
        """
    with_token = ["sh", "-c", f'exec "$@" --token {secret}', "launcher"]
    job = start_job(script, env={**ASLEEP, **dict.fromkeys(names, secret)}, prefix=with_token)
    job.wait_for("waiting")
    files = {flag: tmp_path / f"saved{flag}" for flag in ("-o", "--html", "--perfetto")}
    outputs = [word for pair in files.items() for word in pair]
    tracer = gputrace.attach(job, "--stuck-after", "300ms", "--verbose", *outputs, json=False)
    tracer.wait_for_line("cuStreamSynchronize")
    report = tracer.stop()
    assert "alert(1)" in report.stdout
    assert "<script>alert" not in files["--html"].read_text()
    for text in (report.stdout, report.stderr, *(file.read_text() for file in files.values())):
        assert secret not in text and "\x1b" not in text


@pytest.mark.parametrize(
    "plant, mode, pod",
    [
        ("touch /etc/hostname; mount --bind $0 /etc/hostname", 0o644, POD),
        ("touch /etc/hostname; mount --bind $0 /etc/hostname", 0o600, None),
        ("ln -s $0 /etc/hostname", 0o644, None),
        ("mkdir /etc/..data; cp $0 /etc/..data; ln -s ..data/token /etc/hostname", 0o644, POD),
    ],
    ids=["a public file", "a private file", "a link into a private folder", "the kubelet's link"],
)
def test_a_file_that_the_job_cannot_read_is_not_its_pods_name(
    start_job, gputrace, tmp_path, plant, mode, pod
):
    """A user namespace lets anyone mount, and a token such as the agent's is a valid name."""
    require_bpf()
    token = tmp_path / "token"
    token.write_text("0123abcd\n")
    token.chmod(mode)
    mounts = f'mount -t tmpfs tmpfs /etc; {plant}; exec "$@"'
    prefix = ["unshare", "--mount", "sh", "-ec", mounts, token]
    job = start_job(["init", "mark=ready", "hang"], env={"POD_NAMESPACE": "ml"}, prefix=prefix)
    job.wait_for("ready")
    assert gputrace.snapshot(job, "-d", "1ms").process(job.pid)["pod"] == pod
