"""The inputs of `gputrace diagnose`. These need no root: the agents are mocks on loopback."""

import http.server
import json
import socket
import threading
import time
import urllib.parse

import pytest
from harness.agent import TOKEN, write_token


def document(rank, job=None):
    """With only the keys that every document has. Rank 2 of three is one collective behind."""
    call = {"function": "cuStreamSynchronize", "age_ns": 30 * 10**9, "stuck": True}
    launched = {"AllReduce": 37 if rank == 2 else 38}
    process = {
        "pid": 100,
        "rank": rank,
        "job": job,
        "communicators": [{"id": f"id-{job}", "rank": rank, "size": 3, "launched": launched}],
        "threads": [
            {
                "tid": 100,
                "call": None if rank == 2 else call,
                "python_stack": [{"function": "step", "file": "train.py", "line": 88}],
            }
        ],
    }
    hosts = [{"name": f"node-{rank}", "processes": [process]}]
    return {"format": "gputrace", "version": 1, "hosts": hosts, "findings": []}


def assert_names_rank_2(report):
    assert report.status == 1, report
    assert report.kinds[0] == "rank_absent"
    assert [(c["host"], c["rank"]) for c in report.findings[0]["culprits"]] == [("node-2", 2)]


@pytest.fixture
def folder(tmp_path):
    reports = tmp_path / "reports"
    reports.mkdir()
    for rank in range(3):
        (reports / f"node-{rank}.json").write_text(json.dumps(document(rank), indent=rank or None))
    return reports


@pytest.fixture
def serve():
    """Starts a server whose `answer(path)` gives status, body and headers. It notes requests."""
    servers = []

    def start(answer):
        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                self.server.requests.append((self.path, self.headers["Authorization"]))
                status, body, headers = answer(self.path)
                self.send_response(status)
                for header in headers.items():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(json.dumps(body).encode())

        server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
        server.requests, server.address = [], f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        servers.append(server)
        return server

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def agents(serve):
    return [serve(lambda _, rank=rank: (200, document(rank, "7"), {})) for rank in range(3)]


def test_files_folders_and_its_own_output_give_one_verdict(gputrace, folder, tmp_path):
    (folder / "config.json").write_text('{"version": "1.2"}')
    (folder / "notes.txt").write_text("not read")
    merged = tmp_path / "merged.json"
    assert_names_rank_2(gputrace.run("diagnose", "--json", *folder.glob("node-*"), "-o", merged))
    assert_names_rank_2(gputrace.run("diagnose", "--json", merged, folder / "node-0.json"))
    report = gputrace.run("diagnose", "--json", folder)
    assert_names_rank_2(report)
    assert "config.json holds no gputrace report" in report.stderr
    assert "incomplete_view" not in report.kinds


def test_pdsh_output_with_noise(gputrace, tmp_path):
    lines = [json.dumps(document(rank), indent=1).splitlines() for rank in range(3)]
    mixed = sorted((at, f"n{n}: {line}") for n in range(3) for at, line in enumerate(lines[n]))
    text = "n1: sudo: unable to resolve host\n" + "\n".join(line for _, line in mixed)
    (tmp_path / "in").write_text(text)
    with open(tmp_path / "in") as stream:
        report = gputrace.run("diagnose", "--json", "-", stdin=stream)
    assert_names_rank_2(report)
    assert "line 1: n1: sudo" in report.stderr


@pytest.mark.parametrize("length", [0, 80])
def test_a_damaged_file_costs_its_host_in_a_folder_and_is_refused_by_name(gputrace, folder, length):
    damaged = folder / "node-2.json"
    damaged.write_text(damaged.read_text()[:length])
    report = gputrace.run("diagnose", "--json", folder)
    assert "node-2" in report.finding("incomplete_view")["summary"]
    assert "rank_dead" not in report.kinds
    report = gputrace.run("diagnose", "--json", damaged)
    assert (report.status, report.stdout) == (2, "")
    assert str(damaged) in report.stderr


@pytest.mark.parametrize(
    "arguments, words",
    [
        ([], "name a saved report"),
        (["/no/such/file"], "No such file"),
        (["/dev/zero"], "longer than the limit"),
        (["-"], "it is empty"),
        (["--hosts", "gpu[9-1]"], "host list"),
        (["http://127.0.0.1:1"], "--token-file"),
        (["--prometheus", "http://127.0.0.1:1"], "--job"),
        (["--since", "yesterday", "-"], "not a duration"),
    ],
)
def test_bad_input(gputrace, arguments, words):
    report = gputrace.run("diagnose", *arguments)
    assert (report.status, report.stdout) == (2, "")
    assert words in report.stderr


def test_a_job_or_a_time_that_matches_nothing_is_not_a_clean_verdict(gputrace, tmp_path):
    old = document(0, "7")
    old["hosts"][0]["time_ns"] = time.time_ns() - 2 * 3600 * 10**9
    (tmp_path / "old.json").write_text(json.dumps(old))
    assert gputrace.run("diagnose", tmp_path / "old.json", "--job", "8").status == 3
    assert gputrace.run("diagnose", tmp_path / "old.json", "--since", "1h").status == 3
    assert (
        gputrace.run("diagnose", tmp_path / "old.json", "--since", "3h", "--job", "7").status == 1
    )


def test_hosts_that_do_not_answer_are_named(gputrace, agents, serve, tmp_path):
    elsewhere = serve(lambda _: (200, {}, {}))
    redirect = serve(lambda _: (302, "", {"Location": f"http://{elsewhere.address}/"}))
    foreign = serve(lambda _: (200, {"status": "ok"}, {}))
    with socket.create_server(("127.0.0.1", 0)) as silent, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        bad = [f"localhost:{one.getsockname()[1]}" for one in (silent, closed)]
        bad += [redirect.address, foreign.address]
        ports = ",".join(str(agent.server_port) for agent in agents)
        hosts = ["--hosts", f"127.0.0.1:[{ports}]", "--hosts", ",".join(bad), "--timeout", "3s"]
        report = gputrace.run("diagnose", "--json", *hosts, "--token-file", write_token(tmp_path))
    assert_names_rank_2(report)
    reasons = {host["name"]: host["unreachable"] for host in report.document["hosts"]}
    for name, words in zip(bad, ["no answer within", "refused", "HTTP 302", "no gputrace report"]):
        assert words in reasons[name]
    assert "3 of 7 answered" in report.stderr
    assert elsewhere.requests == []
    assert TOKEN not in report.stdout + report.stderr


def test_prometheus_finds_the_agents_and_never_gets_their_token(gputrace, agents, serve, tmp_path):
    result = [{"metric": {"instance": agent.address}} for agent in agents]
    prometheus = serve(lambda _: (200, {"data": {"result": result}}, {}))
    source = ["--prometheus", f"http://{prometheus.address}/prom", "--job", "7"]
    assert_names_rank_2(
        gputrace.run("diagnose", "--json", *source, "--token-file", write_token(tmp_path))
    )
    ((path, authorization),) = prometheus.requests
    assert path.startswith("/prom/api/v1/query?") and 'job_id="7"' in urllib.parse.unquote(path)
    assert authorization is None
    assert agents[0].requests == [("/v1/snapshot", f"Bearer {TOKEN}")]
