"""What the verdict says when rank 1 of a stand-in job waits for something of its own."""

import textwrap

import pytest

JOB = """
import concurrent.futures, multiprocessing, queue, socket, subprocess
comm = Comm()
comm.all_reduce()
sync()
if RANK == 0:
    comm.all_reduce()
    mark_when_waiting("ready")
    sync()
mark("ready")
"""

# The program, the finding, and what its summary and then its advice must say.
CASES = {
    "future": (
        """
        server = socket.create_server(("127.0.0.1", 0))
        def fetch():
            socket.create_connection(server.getsockname()).recv(1)
        concurrent.futures.ThreadPoolExecutor(thread_name_prefix="io").submit(fetch).result()
        """,
        "rank_absent",
        ["waiting for thread `io_0`", "is waiting for an answer from 127.0.0.1:"],
        "Give the request a timeout",
    ),
    "lock_order": (
        """
        lock = threading.Lock()
        lock.acquire()
        threading.Thread(target=hang, name="saver").start()
        lock.acquire()
        """,
        "rank_absent",
        ["waiting for a lock", "Thread `saver` is waiting for an event"],
        "that should wake it",
    ),
    "lost_task": (
        "multiprocessing.Pool(2).apply(os._exit, [9])",
        "rank_absent",
        ["waiting for a multiprocessing pool", "None of its workers has a task"],
        "its task is lost",
    ),
    "stuck_task": (
        """
        os.mkfifo("shard.tar")
        concurrent.futures.ProcessPoolExecutor(2).submit(open, "shard.tar").result()
        """,
        "rank_absent",
        ["waiting for a future", "/shard.tar"],
        "FIFO",
    ),
    "full_pipe": (
        """
        reader = subprocess.Popen(["sleep", "600"], stdin=subprocess.PIPE)
        reader.stdin.write(bytes(1 << 22))
        """,
        "rank_absent",
        ["a write to a full pipe", "(`sleep`)"],
        "stopped reading",
    ),
    "prompt": (
        """
        os.dup2(os.openpty()[1], 0)
        input()
        """,
        "rank_absent",
        ["waiting for input from its terminal"],
        "Answer the prompt",
    ),
    "flowing_download": (
        """
        server = socket.create_server(("127.0.0.1", 0))
        def trickle():
            connection, _ = server.accept()
            while connection.send(b"x"):
                time.sleep(0.05)
        fork(trickle)
        socket.create_connection(server.getsockname()).makefile("rb").read()
        """,
        "rank_slow",
        ["transferring data"],
        "It is working",
    ),
    "busy_grandchild": (
        "subprocess.run('sleep 600 & nice sha1sum /dev/zero & wait', shell=True)",
        "rank_slow",
        ["waiting for its child `sh`", "`sha1sum`"],
        "It is working",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_verdict_names_the_object(start_job, gputrace, name):
    program, kind, phrases, advice = CASES[name]
    job = start_job(JOB + textwrap.dedent(program), ranks=2)
    job.wait_for("ready")
    finding = gputrace.snapshot(job).findings[0]
    assert (finding["kind"], finding["culprits"][0]["rank"]) == (kind, 1), finding
    for phrase in phrases:
        assert phrase in finding["summary"]
    assert advice in finding["advice"][0]
    assert "NCCL_P2P_DISABLE" not in " ".join(finding["advice"])
