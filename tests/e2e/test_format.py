"""The document keeps to its schema, and to what earlier releases wrote."""

import json
import subprocess

import jsonschema
import pytest
from harness import BUILD, ROOT

SCHEMA_FILE = ROOT / "share/report.schema.json"
STORED = sorted((ROOT / "tests/e2e/reports").glob("version-1-*.json"))


def validator(exact):
    """An exact one also demands every key of the schema, and allows no other."""
    schema = json.loads(SCHEMA_FILE.read_text())
    if exact:
        for struct in schema["$defs"].values():
            struct.update(additionalProperties=False, required=list(struct["properties"]))
    return jsonschema.Draft202012Validator(schema)


def lost(stored, read, path=""):
    """The paths of the values in `stored` that `read` lacks or has changed."""
    if isinstance(stored, dict) and isinstance(read, dict):
        pairs = [(key, value, read.get(key, "(absent)")) for key, value in stored.items()]
    elif isinstance(stored, list) and isinstance(read, list) and len(stored) == len(read):
        pairs = [(index, value, read[index]) for index, value in enumerate(stored)]
    else:
        return [] if stored == read else [path]
    return [found for key, old, new in pairs for found in lost(old, new, f"{path}/{key}")]


def test_schema_is_that_of_the_model():
    printed = subprocess.check_output([BUILD / "tests/schema/print_schema"], text=True)
    assert SCHEMA_FILE.read_text() == printed, "run: scripts/build --tests update_schema"
    jsonschema.Draft202012Validator.check_schema(json.loads(printed))


def test_schema_refuses_a_wrong_document():
    empty = {"format": "gputrace", "version": 1, "hosts": [], "findings": []}
    assert validator(exact=False).is_valid({**empty, "added_later": 1})
    for change in ({"version": 2}, {"hosts": None}, {"hosts": [{}]}, {"findings": [{"kind": 1}]}):
        assert not validator(exact=False).is_valid({**empty, **change})


def test_tracing_commands_write_the_schema(start_job, gputrace, tmp_path):
    program = """
        comm = Comm()
        comm.all_reduce(); sync()
        if RANK == 1: mark("hung"); hang()
        comm.all_reduce(); mark_when_waiting("hung"); sync()
    """
    job = start_job(program, 2, env={"STANDIN_WAIT": "sleep"})
    job.wait_for("hung")
    saved = tmp_path / "saved.json"
    for report in (
        gputrace.watch(job, "-o", saved),
        gputrace.snapshot(job, "--redact"),
        gputrace.run("diagnose", "--json", saved),
    ):
        assert len(report.processes) == 2 and report.findings
        validator(exact=True).validate(report.document)
    validator(exact=True).validate(json.loads(saved.read_text()))


def test_host_commands_write_the_schema(gputrace, tmp_path):
    log = tmp_path / "kernel.log"
    log.write_text("[ 12.345678] NVRM: Xid (PCI:0000:41:00): 79, GPU has fallen off the bus.\n")
    explained = gputrace.run("klog", "--json", log)
    assert explained.host["kernel_events"]
    validator(exact=True).validate(explained.document)
    validator(exact=True).validate(gputrace.run("doctor", "--json").document)


@pytest.mark.parametrize("path", STORED or [None], ids=lambda path: path and path.stem)
def test_stored_report_is_read_whole(gputrace, path):
    stored = json.loads(path.read_text())
    validator(exact=False).validate(stored)
    read = gputrace.run("diagnose", "--json", path).document
    assert lost(stored["hosts"], read["hosts"]) == []
