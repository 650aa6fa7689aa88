"""One agent on a host of its own, with stand-in jobs."""

import contextlib
import json
import re
import signal
import socket
import ssl
import stat
import subprocess
from pathlib import Path

from harness import HAS_UPROBES, ROOT
from harness.agent import TOKEN, Agent, HookLog, get, poll

QUICK = ["--stuck-after", "1s"]
SLEEPING_WAITS = {"STANDIN_WAIT": "sleep"}

# Rank 1 stays away from the 38th all-reduce, from when the test says "stall" until it says "go".
STALL = """
comm = Comm()
for step in range(10**6):
    if step == 37:
        gate("stall")
        if RANK == 1:
            {away}
    comm.all_reduce()
    sync()
    time.sleep(0.02 if step > 37 else 0)
"""


# In an emulated guest, the quicker polling of gate() would pass for work.
UNTIL_GO = 'while not is_open("go"): time.sleep(0.2)'


def start_stall(start_job, host, agent, away=UNTIL_GO, **options):
    job = start_job(
        STALL.format(away=away), 2, prefix=host.enter, **{"env": SLEEPING_WAITS, **options}
    )
    agent.wait_for_metric("job_ranks", [2], job_id=job.id)
    job.open("stall")
    return job


def with_the_units_capabilities():
    unit = (ROOT / "deploy/systemd/gputrace-agent.service").read_text()
    names = re.search(r"^CapabilityBoundingSet=(.*)", unit, re.M)[1].lower().split()
    return [
        "setpriv",
        "--no-new-privs",
        "--bounding-set",
        ",".join(["-all", *names]).replace("cap_", "+"),
    ]


def test_a_stall_is_saved_announced_and_cleared(gputrace, start_job, host):
    hook = HookLog(host.folder)
    agent = Agent(
        gputrace, host, *QUICK, "--on-incident", hook.path, prefix=with_the_units_capabilities()
    )
    job = start_stall(start_job, host, agent)

    line = agent.wait_for_event("incident", kind="stall", job=job.id)
    saved = Path(line["file"])
    assert saved.stat().st_mode & 0o077 == 0
    verdict = json.loads(saved.read_text())["findings"][0]
    assert (verdict["kind"], verdict["culprits"][0]["rank"]) == ("rank_absent", 1)
    agent.wait_for_metric("job_stalled", [1], job_id=job.id)
    assert agent.metric("job_working", job_id=job.id) == [0]
    assert agent.metric("findings", kind="rank_absent", severity="error") == [1]
    assert agent.metric("oldest_open_call_age_seconds")[0] >= 1
    assert agent.metric("feature_available", feature="uprobes") == [HAS_UPROBES]
    (told,) = hook.wait_for(1)
    assert told == {
        "INCIDENT_KIND": "stall",
        "INCIDENT_JOB": job.id,
        "FINDING": "rank_absent",
        "SEVERITY": "error",
        "ACTION": json.loads(saved.read_text())["jobs"][0]["action"]["kind"],
        "path": str(saved),
        "read": "gputrace",
    }

    job.open("go")
    agent.wait_for_event("incident_cleared", job=job.id, reason="resumed")
    agent.wait_for_metric("job_stalled", [0], job_id=job.id)
    cleared = {"INCIDENT_KIND": "cleared", "CLEARED": "resumed", "SEVERITY": "info"}
    assert hook.wait_for(2)[1] == {**told, **cleared, "ACTION": "none"}
    assert saved.stat().st_mode & stat.S_ISVTX
    assert len(agent.events("incident")) == 1
    assert list(agent.incidents()) == [saved.name]
    if HAS_UPROBES:
        poll(lambda: sum(agent.metric("call_duration_seconds_count")), "a sampled call")
    text = get(f"{agent.url}/metrics")[1]
    subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)
    assert not re.search(r'[{,](job|instance)="', text)
    deployed = [ROOT / "deploy/prometheus/alerts.yml", ROOT / "deploy/grafana/dashboard.json"]
    # Only a host with RDMA ports has their metrics.
    for name in re.findall(r"gputrace_(?!rdma_)\w+", "".join(map(Path.read_text, deployed))):
        assert f"# TYPE {name.removesuffix('_bucket')} " in text
    assert agent.stop() == 0


def test_a_checkpoint_is_no_error_and_idle_jobs_are_no_incident(gputrace, start_job, host):
    agent = Agent(gputrace, host, *QUICK)
    serves = """
        import socket
        comm = Comm()
        comm.barrier()
        mark("idle")
        if RANK == 0:
            listener = socket.create_server(("127.0.0.1", 0))
            listener.accept()
        comm.broadcast()
        sync()
        """
    notebook = start_job("kernel()\nsync()\nmark('idle')\ntime.sleep(3600)", prefix=host.enter)
    server = start_job(serves, 2, prefix=host.enter, env=SLEEPING_WAITS)
    notebook.wait_for("idle")
    server.wait_for("idle")
    # Not compute(), which yields, and so gets next to no CPU on a loaded machine.
    job = start_stall(start_job, host, agent, away="while True: sum(range(20000))")

    agent.wait_for_metric("findings", [1], kind="rank_slow")
    poll(lambda: agent.metric("communicator_idle_seconds", job_id=server.id) > [4], "a long idle")
    assert agent.metric("findings", severity="error") == []
    assert agent.metric("job_working", job_id=job.id) == [1]
    for quiet in (notebook, server):
        assert agent.metric("job_stalled", job_id=quiet.id) == [0]
    assert {(line["job"], line["level"]) for line in agent.events("incident")} == {
        (job.id, "warning")
    }


def test_jobs_that_replay_graphs_or_have_no_nccl_are_watched(gputrace, start_job, host):
    graph = """
        comm = Comm()
        with Graph() as graph:
            comm.all_reduce()
        while not (RANK == 1 and is_open("stall")):
            graph.replay()
            sync()
            time.sleep(0.02)
        hang()
        """
    plain = "kernel()\nsync()\ngate('stall')\nkernel_until('never')\nsync()"
    agent = Agent(gputrace, host, *QUICK)
    jobs = [
        start_job(text, size, prefix=host.enter, env=SLEEPING_WAITS)
        for text, size in [(graph, 2), (plain, 1)]
    ]
    for job in jobs:
        agent.wait_for_metric("job_ranks", [job.size], job_id=job.id)
    for job in jobs:
        job.open("stall")
    for job in jobs:
        agent.wait_for_event("incident", kind="stall", job=job.id)


def test_a_crash_outlives_a_full_disk_and_a_restart(gputrace, start_job, host):
    state = host.folder / "state"
    state.mkdir()
    host.run("mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", state)
    host.run("fallocate", "-l", "1m", state / "ballast")
    agent = Agent(gputrace, host, *QUICK)
    job = start_job("sync()\ngate('crash')\ncrash_in_callback()\nhang()", prefix=host.enter)
    agent.wait_for_metric("job_ranks", [1], job_id=job.id)
    job.open("crash")

    assert "No space" in agent.wait_for_event("incident_not_saved", kind="crash")["error"]
    agent.wait_for_metric("job_dead_ranks", [1], job_id=job.id)
    assert job.id in get(f"{agent.url}/v1/incidents", TOKEN)[1]
    host.run("rm", state / "ballast")
    agent.wait_for_event("incident", kind="crash")
    agent.stop(signal.SIGKILL)

    agent = Agent(gputrace, host)
    report = gputrace.run(
        "diagnose", "--json", agent.url, "--token-file", agent.token_file, "--since", "1h"
    )
    assert (report.status, report.kinds[0]) == (1, "rank_dead")
    assert report.processes[0]["fault"]["signal"] == "SIGSEGV"


def test_stacks_need_the_token(gputrace, host):
    agent = Agent(gputrace, host)
    for path in ("v1/snapshot", "v1/incidents"):
        statuses = [get(f"{agent.url}/{path}", token)[0] for token in (None, TOKEN[:-1], TOKEN)]
        assert statuses == [401, 401, 200]
    assert get(f"{agent.url}/healthz") == (200, "ok\n")
    assert get(f"{agent.url}/v1/other", TOKEN)[0] == 404
    (host.folder / "wrong").write_text("wrong")
    report = gputrace.run("diagnose", "--json", agent.url, "--token-file", host.folder / "wrong")
    assert report.status == 3
    assert "401" in report.host["unreachable"]

    second = gputrace.run(
        "agent", "--listen", "127.0.0.1:0", "--state-dir", agent.state, prefix=host.enter
    )
    assert (second.status, "another agent" in second.stderr) == (2, True)
    second = gputrace.run(
        "agent", "--listen", agent.address, "--state-dir", host.folder / "2", prefix=host.enter
    )
    assert (second.status, "in use" in second.stderr) == (2, True)
    assert agent.stop() == 0
    assert get(f"{Agent(gputrace, host, token=False).url}/v1/snapshot", TOKEN)[0] == 403


def test_slow_and_oversized_requests_block_nobody(gputrace, host):
    agent = Agent(gputrace, host)
    address = ("127.0.0.1", int(agent.address.split(":")[1]))
    with contextlib.ExitStack() as stack:

        def send(data):
            connection = stack.enter_context(socket.create_connection(address, timeout=60))
            connection.sendall(data)
            return connection

        slow = [send(b"GET /metr") for _ in range(100)]
        assert get(f"{agent.url}/metrics")[0] == 200
        assert b" 431 " in send(b"GET / HTTP/1.1\r\nX: " + b"x" * 20000).recv(100)
        assert b" 400 " in send(b"GET / HTTP/1.1\r\nContent-Length: 3\r\n\r\nabc").recv(100)
        assert b" 405 " in send(b"DELETE /metrics HTTP/1.1\r\n\r\n").recv(100)
        for connection in (slow[0], slow[-1]):
            with contextlib.suppress(ConnectionResetError):
                assert connection.recv(100) == b""


def test_tls_checks_the_authority_and_the_name(gputrace, host, new_certificate):
    certificate, key = new_certificate("agent", "IP:127.0.0.1")
    stranger, _ = new_certificate("stranger", "IP:127.0.0.1")
    agent = Agent(gputrace, host, "--tls-cert", certificate, "--tls-key", key)
    context = ssl.create_default_context(cafile=certificate)
    assert get(f"https://{agent.address}/metrics", context=context)[0] == 200

    def ask(address, *options):
        token = ["--token-file", agent.token_file]
        return gputrace.run("diagnose", "--json", "--hosts", address, *token, *options).host

    assert ask(agent.address, "--ca-file", certificate)["name"] == host.name
    assert "not trusted" in ask(agent.address, "--ca-file", stranger)["unreachable"]
    by_name = agent.address.replace("127.0.0.1", "localhost")
    assert "mismatch" in ask(by_name, "--ca-file", certificate)["unreachable"]
    assert "HTTPS?" in ask(agent.address)["unreachable"]
