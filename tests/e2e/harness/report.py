import functools
import json


def frames(stack):
    """The function names of a native or Python stack, innermost first."""
    return [frame["function"] for frame in stack]


class Report:
    """What one finished run of gputrace printed."""

    def __init__(self, status, stdout, stderr):
        self.status, self.stdout, self.stderr = status, stdout, stderr

    def __repr__(self):
        return f"<status {self.status}, stderr {self.stderr[-1000:]!r}>"

    @functools.cached_property
    def document(self):
        assert self.stdout.startswith("{"), f"no document: {self!r}"
        return json.loads(self.stdout)

    @property
    def host(self):
        (host,) = self.document["hosts"]
        return host

    @property
    def findings(self):
        return self.document["findings"]

    @property
    def kinds(self):
        return [finding["kind"] for finding in self.findings]

    @property
    def errors(self):
        return [finding for finding in self.findings if finding["severity"] == "error"]

    def finding(self, kind):
        """The first finding of that kind."""
        matches = [finding for finding in self.findings if finding["kind"] == kind]
        assert matches, f"no {kind} among {json.dumps(self.findings, indent=1)}"
        return matches[0]

    def coverage(self, feature):
        (entry,) = [entry for entry in self.host["coverage"] if entry["feature"] == feature]
        return entry

    @property
    def processes(self):
        return [process for host in self.document["hosts"] for process in host["processes"]]

    def process(self, pid):
        matches = [process for process in self.processes if process["pid"] == pid]
        assert len(matches) == 1, f"pid {pid} among {[p['pid'] for p in self.processes]}: {self!r}"
        return matches[0]

    def calls(self, pid):
        """The process's statistics, by function."""
        return {entry["function"]: entry for entry in self.process(pid)["calls"]}

    def counts(self, pid):
        return {name: entry["count"] for name, entry in self.calls(pid).items() if entry["count"]}

    def thread(self, pid, tid=None):
        """By default, the main thread."""
        (thread,) = [t for t in self.process(pid)["threads"] if t["tid"] == (tid or pid)]
        return thread

    def stuck_threads(self, pid):
        return [t for t in self.process(pid)["threads"] if t["call"] and t["call"]["stuck"]]
