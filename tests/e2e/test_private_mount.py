"""Libraries on a FUSE mount that only the job's user may read, as under Apptainer."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from harness import HAS_UPROBES, STANDIN, Child, frames, require_bpf, skip_or_fail

USER = 65534
AS_USER = ["setpriv", f"--reuid={USER}", f"--regid={USER}", "--clear-groups", "--pdeathsig=KILL"]
# Root mounts it for the user, who need not be able to open /dev/fuse, in a namespace of its own.
SERVE = f"""exec 3<>/dev/fuse
mount -i -t fuse -o fd=3,rootmode=40000,user_id={USER},group_id={USER} image "$1/image"
echo mounted; exec squashfuse -f "$1/image.sqfs" /dev/fd/3"""


@pytest.fixture
def container():
    """A folder with the image and the driver in it, and the words that run a command there."""
    require_bpf()
    if not all(map(shutil.which, ["squashfuse", "mksquashfs"])):
        skip_or_fail("squashfuse or squashfs-tools is not installed")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o777)
        (folder / "image").mkdir()
        for path in (STANDIN / "cuda/libcuda.so.1", STANDIN / "standin_job"):
            shutil.copy(path, folder)
        pack = ["mksquashfs", STANDIN / "nccl", folder / "image.sqfs", "-quiet", "-processors", "1"]
        subprocess.run(pack, check=True, stdout=subprocess.DEVNULL)
        server = Child(["unshare", "--mount", "sh", "-ec", SERVE, "sh", folder], folder / "server")
        try:
            server.wait_for(lambda: server.stdout, "its mount")
            yield folder, ["nsenter", f"--target={server.pid}", "--mount", *AS_USER]
        finally:
            server.close()


@pytest.fixture
def hung_job(container, start_job):
    folder, enter = container
    # The harness's own copy of the program may be in a folder that the user cannot enter.
    prefix = [*enter, "sh", "-c", f'shift; exec {folder}/standin_job "$@"', "sh"]
    env = {"LD_LIBRARY_PATH": f"{folder}:{folder}/image", "STANDIN_DIR": folder}
    program = ["init", "steps=3", "1:mark=ready", "1:hang", "mark-when-waiting=ready", "destroy"]
    job = start_job(program, 2, env=env, prefix=prefix)
    job.wait_for("ready")
    with pytest.raises(PermissionError):
        os.stat(f"/proc/{job.pid}/root{folder}/image/libnccl.so.2")
    return job


def test_they_are_read_as_that_user_and_not_probed(hung_job, gputrace):
    report = gputrace.watch(hung_job, duration="2s")
    for pid in hung_job.pids:
        (communicator,) = report.process(pid)["communicators"]
        assert (report.process(pid)["unreadable"], communicator["launched_total"]) == (None, 3)
    (thread,) = report.stuck_threads(hung_job.pid)
    assert thread["call"]["function"] == "ncclCommDestroy"
    assert "__libc_start_main" in frames(thread["native_stack"])
    assert ("FUSE" in report.coverage("uprobes")["reason"]) == HAS_UPROBES


def test_without_the_right_to_be_that_user_the_cause_is_named(hung_job, gputrace):
    report = gputrace.watch(hung_job, prefix=["setpriv", "--bounding-set=-setuid"])
    reason = report.process(hung_job.pid)["unreadable"]
    assert "FUSE" in reason and "CAP_SETUID" in reason
