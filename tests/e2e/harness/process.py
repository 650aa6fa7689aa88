import ctypes
import os
import signal
import subprocess
import time

# Only a test that is about to fail waits this long.
PATIENCE = float(os.environ.get("GPUTRACE_TEST_PATIENCE", "90"))

_PR_SET_PDEATHSIG = 1
_libc = ctypes.CDLL(None)


def wait_until(condition, what, timeout=PATIENCE):
    """Polls until `condition()` is true, and returns it. `what` is text, or gives it."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"timed out waiting for {what() if callable(what) else what}")
        time.sleep(0.005)
    return result


def _prepare_child():
    _libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    # A shell leaves SIGINT ignored in what it runs in the background.
    signal.signal(signal.SIGINT, signal.SIG_DFL)


class Child:
    """A process in a session of its own, whose output goes to the files `stem`.out and .err."""

    def __init__(self, command, stem, **popen):
        self.command = [str(word) for word in command]
        self._out, self._err = stem.with_suffix(".out"), stem.with_suffix(".err")
        popen.setdefault("stdin", subprocess.DEVNULL)
        with open(self._out, "wb") as out, open(self._err, "wb") as err:
            self._process = subprocess.Popen(
                self.command,
                stdout=out,
                stderr=err,
                start_new_session=True,
                preexec_fn=_prepare_child,
                **popen,
            )
        self.pid = self._process.pid
        self._has_group = True

    @property
    def stdout(self):
        return self._out.read_text(errors="replace")

    @property
    def stderr(self):
        return self._err.read_text(errors="replace")

    @property
    def status(self):
        """None while it runs; minus the signal that killed it. It stays a zombie until `reap`."""
        if self._process.returncode is not None:
            return self._process.returncode
        end = os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        return end and (end.si_status if end.si_code == os.CLD_EXITED else -end.si_status)

    def describe(self):
        return (
            f"{' '.join(self.command)} (pid {self.pid}, status {self.status})\n"
            f"stdout: {self.stdout[-2000:]}\nstderr: {self.stderr[-2000:]}"
        )

    def wait_for(self, find, what):
        """Returns the first true `find()`. Fails at once if the process ends without one."""
        wait_until(
            lambda: find() or self.status is not None, lambda: f"{what} from {self.describe()}"
        )
        found = find()
        assert found, f"ended without {what}: {self.describe()}"
        return found

    def wait(self, timeout=PATIENCE):
        wait_until(lambda: self.status is not None, lambda: f"end of {self.describe()}", timeout)
        return self.status

    def reap(self):
        """Waits for its end and lets it vanish from /proc."""
        self.wait()
        status = self._process.wait()
        self._signal_group(0)
        return status

    def _signal_group(self, number):
        # Once the group is empty, its id may be given to somebody else's.
        try:
            if self._has_group:
                os.killpg(self.pid, number)
        except ProcessLookupError:
            self._has_group = False

    def signal(self, number):
        if self.status is None:
            os.kill(self.pid, number)

    def close(self):
        """Kills it and whatever it started."""
        self._signal_group(signal.SIGKILL)
        self._has_group = False
        self._process.wait()
