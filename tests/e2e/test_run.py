"""`gputrace run` must be invisible to the job, and give the verdict. It runs without root here."""

import json
import os
import pty
import re
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from harness import GPUTRACE, Child, wait_until
from harness.owner import AS_OWNER

RUN = [*AS_OWNER, GPUTRACE, "run"]

# Notes each signal. SIGUSR2 is the test's marker: all that was sent before it has come by then.
LISTENER = """
import os, signal, sys
heard = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2}
signal.pthread_sigmask(signal.SIG_BLOCK, heard)
log = open(sys.argv[1], "w", buffering=1)
print(os.getpid(), os.getppid(), file=log)
while (number := signal.sigwait(heard)) != signal.SIGUSR2:
    print(signal.Signals(number).name, file=log)
sys.exit(7)
"""

# Starts the ranks, and like torchrun ends the rest when one fails.
LAUNCHER = """
import os, subprocess, sys
ranks = [
    subprocess.Popen(sys.argv[1:], env={**os.environ, "RANK": str(n), "LOCAL_RANK": str(n)})
    for n in range(int(os.environ["WORLD_SIZE"]))
]
for _ in ranks:
    if os.wait()[1]:
        for rank in ranks:
            rank.terminate()
        sys.exit(1)
"""


def state_of(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]
    except OSError:
        return "Z"


class Listener:
    def __init__(self, folder):
        self._log = folder / "signals"
        self.command = [*RUN, "--", sys.executable, "-Sc", LISTENER, self._log]

    def wait_until_ready(self):
        wait_until(lambda: self._log.exists() and "\n" in self._log.read_text(), "the job")
        self.pid, self.watcher = map(int, self._log.read_text().split()[:2])

    @property
    def heard(self):
        return self._log.read_text().split()[2:]


@pytest.fixture
def listening(tmp_path):
    job = Listener(tmp_path)
    run = Child(job.command, tmp_path / "run")
    job.wait_until_ready()
    yield run, job
    run.close()


def test_streams_words_and_status_pass_through(tmp_path):
    words = ["[a,b]", "", "--", "snapshot", "--pid", "++", "a b"]
    script = 'cat; printf "<%s>" "$@"; echo oops >&2; exit 42'
    command = [*RUN, "--", "sh", "-c", script, "sh", *words]
    done = subprocess.run(command, input=b"\0in\xff", capture_output=True, cwd=tmp_path)
    printed = b"\0in\xff" + "".join(f"<{word}>" for word in words).encode()
    assert (done.returncode, done.stdout, done.stderr) == (42, printed, b"oops\n")
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("before", ["", "trap '' HUP PIPE; ulimit -Sn 200; exec 2>&- <&- 7>&1;"])
def test_the_job_inherits_what_it_would_without_us(before):
    show = "grep -hE '^Sig(Blk|Ign)|open files' /proc/self/status /proc/self/limits"
    for command in show, "ls /proc/self/fd", "env":
        alone, under_us = (
            subprocess.check_output(["sh", "-c", f'{before} exec "$@" {command}', "sh", *prefix])
            for prefix in ([], [GPUTRACE, "run", "--"])
        )
        assert under_us == alone


def test_a_job_that_dies_of_a_signal_takes_us_with_it():
    assert subprocess.run([*RUN, "--", "sh", "-c", "kill -TERM $$"]).returncode == -signal.SIGTERM


@pytest.mark.parametrize(
    "words, status, said",
    [
        (["--", "no-such-job"], 127, "cannot run 'no-such-job'"),
        (["--", "/"], 126, "cannot run '/'"),
        ([], 2, "put the job after --"),
        (["torchrun", "--nproc-per-node", "8"], 2, "put the job after --"),
        (["--pid=1", "--", "true"], 2, "--pid"),
        (["--state-dir", "/no/such", "--", "true"], 2, "cannot write in /no/such"),
    ],
)
def test_bad_usage(gputrace, words, status, said):
    report = gputrace.run("run", *words)
    assert (report.status, report.stdout, report.stderr.count("\n")) == (status, "", 1)
    assert said in report.stderr


def test_each_signal_comes_once_however_it_is_sent(listening):
    run, job = listening

    def as_slurm_does(number):
        for pid in run.pid, job.watcher, job.pid:
            os.kill(pid, number)

    expected = []
    for send, number in [
        (run.signal, signal.SIGTERM),
        (lambda number: os.killpg(run.pid, number), signal.SIGHUP),
        (as_slurm_does, signal.SIGUSR1),
        (run.signal, signal.SIGINT),
    ]:
        send(number)
        expected.append(number.name)
        wait_until(lambda: len(job.heard) >= len(expected), number.name)
    run.signal(signal.SIGUSR2)
    assert (run.reap(), job.heard, run.stderr) == (7, expected, "")


def test_a_terminals_keys_under_a_shell_with_job_control(tmp_path):
    job = Listener(tmp_path)
    keyboard, terminal = pty.openpty()
    script = 'set -m; "$@"; echo "stopped $?"; read; fg >/dev/null; echo "ended $?"'
    on_terminal = 'exec bash -c "$0" bash "$@" 2<>"$TERMINAL" <&2'
    shell = Child(
        ["bash", "-c", on_terminal, script, *job.command],
        tmp_path / "shell",
        env={**os.environ, "TERMINAL": os.ttyname(terminal)},
    )
    job.wait_until_ready()
    supervisor = os.getpgid(job.pid)
    try:
        os.write(keyboard, b"\x03")
        wait_until(lambda: job.heard, "Ctrl-C")
        os.write(keyboard, b"\x1a")
        shell.wait_for(lambda: "stopped 148" in shell.stdout, "Ctrl-Z")
        assert state_of(job.pid) == "T"
        os.write(keyboard, b"\n")
        wait_until(lambda: state_of(job.pid) != "T", "fg")
        os.kill(supervisor, signal.SIGUSR2)
        shell.wait_for(lambda: "ended 7" in shell.stdout, "the end")
        assert job.heard == ["SIGINT"]
    finally:
        if state_of(job.pid) != "Z":
            os.killpg(supervisor, signal.SIGKILL)
        shell.close()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGABRT])
def test_the_job_and_its_status_outlive_the_watcher(listening, number):
    run, job = listening
    os.kill(job.watcher, number)
    run.wait_for(lambda: "the job runs on, unwatched" in run.stderr, "the notice")
    run.signal(signal.SIGTERM)
    wait_until(lambda: job.heard, "the signal")
    run.signal(signal.SIGUSR2)
    assert (run.reap(), job.heard) == (7, ["SIGTERM"])


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSEGV])
def test_the_job_outlives_all_of_gputrace(listening, number):
    run, job = listening
    run.signal(number)
    assert run.wait() == -number
    wait_until(lambda: state_of(job.watcher) == "Z", "the watcher's end")
    os.kill(job.pid, signal.SIGUSR1)
    assert wait_until(lambda: job.heard, "a sign of life") == ["SIGUSR1"]


@pytest.mark.slow
def test_a_wedged_watcher_holds_up_neither_signals_nor_the_status(listening):
    run, job = listening
    os.kill(job.watcher, signal.SIGSTOP)
    run.signal(signal.SIGUSR2)
    assert run.reap() == 7


@pytest.fixture
def launch(start_job):
    """Three ranks, of which rank 2 does `odd` after five steps. It returns the job."""

    def start(odd, *options, prefix=AS_OWNER):
        body = f"""
            import os
            comm = Comm()
            for _ in range(5):
                comm.all_reduce()
                sync()
            if RANK == 2:
                {odd}  # odd
            comm.all_reduce()
            sync()
            """
        run = [*prefix, GPUTRACE, "run", "--stuck-after", "1s", *options, "--"]
        launcher = [sys.executable, "-Sc", LAUNCHER]
        env = {"RANK": None, "LOCAL_RANK": None, "STANDIN_WAIT": "sleep"}
        job = start_job(textwrap.dedent(body), 3, only=[], prefix=run + launcher, env=env)
        job.folder.chmod(0o777)
        job.start(0)
        return job

    return start


def saved_verdict(job, gputrace):
    """The one on rank 2. On a busy host, a slow start may get a verdict before it."""
    run = job.ranks[0]
    said = re.compile(r"^ERROR  Rank 2 .*?saved this verdict as (\S+)\n", re.M | re.S)
    saved = run.wait_for(lambda: said.search(run.stderr), "the verdict")[1]
    return gputrace.run("diagnose", "--json", job.folder / saved).findings[0]


def test_a_stall_is_printed_and_saved_and_the_job_may_go_on(launch, gputrace):
    job = launch("os.mkfifo('pipe'); open('pipe')")
    verdict = saved_verdict(job, gputrace)
    assert [(one["rank"], one["place"]["line"]) for one in verdict["culprits"]] == [
        (2, job.line_of("# odd"))
    ]
    run = job.ranks[0]
    (job.folder / "pipe").write_text("")
    assert (run.reap(), run.stdout, run.stderr.count("ERROR  Rank 2 ")) == (0, "", 1)


@pytest.mark.parametrize("prefix", [AS_OWNER, []], ids=["owner", "root"])
def test_the_rank_that_died_first_is_named(launch, gputrace, prefix):
    # It dies once it has been seen, which its peers' wait for it shows.
    job = launch("compute('die'); raise SystemExit(3)", "-o", "last.json", prefix=prefix)
    run = job.ranks[0]
    run.wait_for((job.folder / "last.json").exists, "the look at a slow rank")
    assert run.stderr == ""
    job.open("die")
    assert run.reap() == 1
    verdict = json.loads((job.folder / "last.json").read_text())["findings"][0]
    assert [one["rank"] for one in verdict["culprits"]] == [2]
    # Before Linux 6.15, an owner's gputrace may lose the race for a status to the launcher.
    may_not_know = prefix and [*map(int, re.findall(r"\d+", os.uname().release)[:2])] < [6, 15]
    assert verdict["kind"] == "rank_dead" or (may_not_know and "stood still" in run.stderr)
    assert run.stderr.count("saved this verdict as last.json") == 1


def test_a_slow_step_leaves_no_word_and_no_file(launch):
    job = launch("compute('done')")
    run = job.ranks[0]
    run.wait_for(lambda: list(job.folder.glob("gputrace-*.json")), "the look at a slow rank")
    job.open("done")
    assert (run.reap(), run.stderr, list(job.folder.glob("gputrace-*"))) == (0, "", [])


def test_a_full_disk_and_a_dead_log_cost_the_job_nothing(launch, tmp_path):
    no_reader = "import os, sys; r, w = os.pipe(); os.dup2(w, 2); os.execvp('env', sys.argv[1:])"
    prefix = [sys.executable, "-Sc", no_reader, "env", f"TMPDIR={tmp_path}", *AS_OWNER]
    job = launch("gate('go')", "-o", "/dev/full", prefix=prefix)
    run = job.ranks[0]
    run.wait_for(lambda: list(tmp_path.glob("gputrace-*/full")), "the rescued verdict")
    job.open("go")
    assert run.reap() == 0
