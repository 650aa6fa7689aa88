"""--html, --perfetto and --redact: what is handed to other people, read by programs not our own."""

import json
import socket

import pytest
from browser import Browser
from sample_reports import hung_job, with_pcie_fault

HANG = """
comm = Comm()
for step in range(20):
    if step == 10:
        mark("ready"); gate("go")
    comm.all_reduce(); sync()
if RANK == 1:
    mark("hung"); hang()
comm.all_reduce(); mark_when_waiting("hung"); sync()
"""

# The reader behind the Performance panel of Chromium's developer tools.
TRACE_ENGINE = "devtools://devtools/bundled/models/trace/trace.js"
IMPORT_TRACE = """(async text => {
  const model = (await import(location.href)).TraceModel.Model.createWithAllHandlers();
  await model.parse(JSON.parse(text).traceEvents);
  const {Meta, Renderer} = model.parsedTrace().data;
  return Object.fromEntries([...Renderer.processes].map(([pid, {threads}]) => [
    Meta.processNames.get(pid).args.name,
    [...threads.values()].flatMap(thread =>
      thread.entries.map(({name, ts, dur}) => ({name, start: ts, end: ts + (dur ?? 0)}))),
  ]));
})"""


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    chromium = Browser(tmp_path_factory.mktemp("browser"))
    yield chromium
    chromium.close()


@pytest.fixture
def diagnose(gputrace, tmp_path):
    def run(document, *arguments):
        (tmp_path / "saved.json").write_text(json.dumps(document))
        return gputrace.run("diagnose", tmp_path / "saved.json", *arguments)

    return run


def load_page(browser, path, **size):
    """Also checks that it asks for nothing, logs no error and needs no sideways scrolling."""
    browser.open(path.as_uri(), **size)
    assert browser.evaluate("document.documentElement.scrollWidth <= innerWidth")
    requests = {request["request"]["url"] for request in browser.seen("Network.requestWillBeSent")}
    assert requests - {"data:,"} == {path.as_uri()}
    assert browser.seen("Log.entryAdded") == []


def load_timeline(browser, path):
    browser.open(TRACE_ENGINE)
    return browser.evaluate(f"{IMPORT_TRACE}({json.dumps(path.read_text())})")


def verdict(report):
    return [
        (f["kind"], f["severity"], f["confidence"], [c["rank"] for c in f["culprits"]])
        for f in report.findings
    ]


def test_a_traced_hang_as_a_page_and_a_timeline(start_job, gputrace, browser, tmp_path):
    page, timeline = tmp_path / "page.html", tmp_path / "timeline.json"
    job = start_job(HANG, 3, env={"STANDIN_WAIT": "sleep"})
    job.wait_for("ready")
    files = ["--html", page, "--perfetto", timeline]
    tracer = gputrace.attach(job, "--budget", "off", "--stuck-after", "1s", *files)
    job.open("go")
    job.wait_for("hung")
    tracer.wait_for_line("never launched")
    report = tracer.stop()

    load_page(browser, page)
    assert report.findings[0]["summary"].replace("`", "") == browser.text("h1")
    assert browser.text("#ranks b.culprit") == "1"
    assert "ranks 0,2" in browser.text("#waits .waiting")
    assert browser.text("#operations .first").split()[:3] == ["#21", "not", "launched"]
    assert f"train.py:{job.line_of('hang()')}" in browser.text("#stacks .culprit")
    assert "stuck in cuStreamSynchronize" in browser.text("#timeline")
    assert "ncclAllReduce" in browser.text("#latency")

    tracks = load_timeline(browser, timeline)
    (waiting,) = [slices for name, slices in tracks.items() if name.startswith("rank 0 ")]
    assert [s["name"] for s in waiting].count("ncclAllReduce") == 11
    (stuck,) = [s for s in waiting if s["name"] == "cuStreamSynchronize (stuck)"]
    assert stuck["end"] == pytest.approx(tracks["gputrace"][0]["start"])


def test_a_pcie_fault_is_marked_in_the_tree_and_on_the_timeline(diagnose, browser, tmp_path):
    page, timeline = tmp_path / "page.html", tmp_path / "timeline.json"
    diagnose(with_pcie_fault(hung_job(8)), "--html", page, "--perfetto", timeline)
    load_page(browser, page, width=420)
    assert browser.text("#pcie .faulty").startswith("0000:43:00.0 GPU 2, rank 2")
    (fault,) = load_timeline(browser, timeline)["kernel of gpu-node-0"]
    assert fault["name"].startswith("pcie_aer CmpltTO") and fault["start"] == fault["end"]


@pytest.mark.parametrize("ranks", [1024, pytest.param(16384, marks=pytest.mark.slow)])
def test_the_culprit_of_a_large_job_is_easy_to_find(diagnose, browser, tmp_path, ranks):
    report = diagnose(hung_job(ranks, absent=777), "--html", tmp_path / "page.html")
    assert report.status == 1 and len(report.stdout.splitlines()) < 70
    load_page(browser, tmp_path / "page.html")
    assert browser.evaluate("document.querySelectorAll('.map g').length") == ranks // 8
    assert browser.evaluate("document.querySelector('.map').getBoundingClientRect().height") < 400
    assert browser.text("#ranks .host").split()[0] == "gpu-node-97"
    assert browser.text("#ranks b.culprit") == "777"


def test_hostile_names_stay_text(diagnose, browser, tmp_path):
    hostile = "</title><img id=evil src=x onerror=alert(1)>'\"\\&lt;"
    saved = json.dumps(hung_job(4, absent=2))
    for name in ("gpu-node-0", "next_batch", "train.py", "moonshot-7", "cuLaunchKernel"):
        saved = saved.replace(name, json.dumps(hostile + "\x1b[2J")[1:-1])
    page, timeline = tmp_path / "page.html", tmp_path / "timeline.json"
    report = diagnose(json.loads(saved), "--html", page, "--perfetto", timeline)
    assert hostile in report.stdout and "\x1b" not in report.stdout
    load_page(browser, page)
    assert browser.evaluate("document.querySelectorAll('#evil, img, script').length") == 0
    assert hostile in browser.text("#ranks") and hostile in browser.text("#stacks")
    assert any(hostile in name for name in load_timeline(browser, timeline))


@pytest.mark.parametrize("saved", [hung_job(16, absent=9), with_pcie_fault(hung_job(16))])
def test_a_redacted_report_diagnoses_the_same(diagnose, tmp_path, saved):
    files = [tmp_path / name for name in ("public.json", "page.html", "timeline.json")]
    options = ["-o", files[0], "--html", files[1], "--perfetto", files[2]]
    printed = diagnose(saved, "--redact", *options).stdout
    for output in [printed, *(file.read_text() for file in files)]:
        assert not [name for name in ("mallory", "moonshot", "gpu-node") if name in output]
    again = diagnose(json.loads(files[0].read_text()), "--json")
    assert again.status == 1
    assert verdict(again) == verdict(diagnose(saved, "--json"))


def test_a_redacted_trace_names_neither_this_host_nor_the_job(start_job, gputrace, diagnose):
    job = start_job(HANG, 2, env={"STANDIN_WAIT": "sleep"})
    job.open("go")
    job.wait_for("hung")
    report = gputrace.watch(job, "--redact")
    for private in (f'"{socket.gethostname()}"', job.id, str(job.folder), job.folder.parent.name):
        assert private not in report.stdout
    assert report.finding("rank_absent")["culprits"][0]["rank"] == 1
    assert verdict(diagnose(report.document, "--json")) == verdict(report)
