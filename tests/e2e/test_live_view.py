"""The live view, typed at from an interactive bash in tmux."""

import os
import re
import shutil
import signal
import subprocess
import uuid
from pathlib import Path

import pytest
from harness import GPUTRACE, require_bpf, skip_or_fail, wait_until

JOB = """
comm = Comm()
comm.all_reduce(); sync()
mark("ready")
while RANK != 1 or not is_open("hang"):
    kernel(0.02); comm.all_reduce(); sync()
hang()
"""


class Terminal:
    """A tmux server of the test's own, with one 80x24 window."""

    def __init__(self):
        if not shutil.which("tmux"):
            skip_or_fail("tmux is not installed")
        self._socket = f"gputrace-test-{uuid.uuid4().hex}"
        shell = "PS1='$ ' HISTFILE= exec bash --norc --noediting"
        self.tmux("new-session", "-d", "-x", 80, "-y", 24, shell)

    def tmux(self, *words):
        command = ["tmux", "-u", "-f", os.devnull, "-L", self._socket, *map(str, words)]
        env = {"PATH": os.environ["PATH"], "LANG": "C.UTF-8", "SHELL": "/bin/sh"}
        return subprocess.run(command, env=env, check=True, capture_output=True, text=True).stdout

    def ask(self, variable):
        return self.tmux("display-message", "-p", f"#{{{variable}}}").strip()

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def screen(self, *options):
        return self.tmux("capture-pane", "-p", *options)

    def wait_for(self, pattern):
        def find():
            return re.search(pattern, self.screen(), re.MULTILINE)

        return wait_until(find, lambda: f"{pattern!r} in\n{self.screen()}")

    def modes(self):
        command = ["stty", "-g", "-F", self.ask("pane_tty")]
        stty = subprocess.run(command, check=True, capture_output=True).stdout
        return stty, *map(self.ask, ("alternate_on", "cursor_flag", "wrap_flag"))

    def wait_for_modes(self, modes):
        wait_until(lambda: self.modes() == modes, lambda: f"{modes}, not {self.modes()}")

    def trace(self, job, environment=""):
        """Returns the pid of gputrace once its view is up."""
        pids = ",".join(map(str, job.pids))
        self.press(f"ulimit -c 0; {environment} {GPUTRACE} --pid {pids} --stuck-after 1s", "Enter")
        self.wait_for(r"rank .*state[\s\S]*^q quit")
        shell = self.ask("pane_pid")
        return int(Path(f"/proc/{shell}/task/{shell}/children").read_text())


@pytest.fixture
def terminal():
    require_bpf()
    window = Terminal()
    yield window
    socket = Path(window.ask("socket_path"))
    window.tmux("kill-server")
    socket.unlink(missing_ok=True)


@pytest.fixture
def job(start_job):
    running = start_job(JOB, 3, env={"STANDIN_WAIT": "sleep"})
    running.wait_for("ready")
    return running


def test_shows_a_job_run_and_then_hang(terminal, job):
    before = terminal.modes()
    terminal.trace(job)
    terminal.wait_for(r"^OK[\s\S]* 2 .*running.*#\d+.* [1-9][\d.]*/s[\s\S]*^cuStreamSynchronize ")
    assert "\x1b[" in terminal.screen("-e")

    job.open("hang")
    terminal.wait_for(r"\AERROR[\s\S]*^> +1 .*CULPRIT .*#\d+ +1\b")
    terminal.press("Enter")
    terminal.wait_for(r"Stacks of rank 1 [\s\S]*<module>")
    terminal.press("Right")
    terminal.wait_for(r"Stacks of rank 0 [\s\S]*in cuStreamSynchronize for")
    terminal.press("Enter", "s")
    terminal.wait_for(r"^> +0 .*\n +1 .*\n +2 [\s\S]*sort: rank")

    for columns, rows in [(30, 6), (150, 40)]:
        terminal.tmux("resize-window", "-x", columns, "-y", rows)
        terminal.wait_for(rf"\AERROR(.*\n){{{rows - 1}}}q quit")
    terminal.wait_for(r"rank +pid .* line$")

    terminal.press("q")
    terminal.wait_for_modes(before)
    terminal.press("echo status $?", "Enter")
    terminal.wait_for(r"Call latency[\s\S]*status 1$")


def test_has_no_colour_if_asked_and_survives_a_suspension(terminal, job):
    before = terminal.modes()
    terminal.trace(job, "NO_COLOR=1")
    assert "\x1b[" not in terminal.screen("-e")
    terminal.press("C-z")
    terminal.wait_for("Stopped")
    assert terminal.modes() == before
    terminal.press("bg", "Enter", "echo the shell reads $((6 * 7))", "Enter")
    terminal.wait_for("the shell reads 42")
    assert terminal.modes() == before
    terminal.press("fg", "Enter")
    terminal.wait_for(r"^q quit")
    terminal.press("s")
    terminal.wait_for("sort: rank")
    terminal.press("C-c")
    terminal.wait_for_modes(before)


def test_restores_the_terminal_when_it_crashes(terminal, job):
    before = terminal.modes()
    pid = terminal.trace(job)
    assert terminal.modes() != before
    os.kill(pid, signal.SIGABRT)
    terminal.wait_for_modes(before)
    wait_until(lambda: not Path(f"/proc/{pid}").exists(), "gputrace to end")
