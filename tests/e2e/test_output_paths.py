"""Root often saves a report in a folder where other users can put things first."""

import json
import os
import stat

import pytest
from harness import ROOT, Child, skip_or_fail

SAVED = ROOT / "tests/e2e/reports/version-1-killed-rank.json"
OTHER_USER = 65534


@pytest.fixture
def path(tmp_path):
    if os.geteuid() != 0:
        skip_or_fail("only root can make a file for another user")
    return tmp_path / "report.json"


@pytest.mark.parametrize(
    "plant", [os.mkfifo, lambda path: path.symlink_to("/dev/null")], ids=["pipe", "link to device"]
)
def test_what_another_user_planted_is_replaced_and_not_written_to(gputrace, path, plant):
    plant(path)
    os.lchown(path, OTHER_USER, OTHER_USER)
    assert gputrace.run("diagnose", SAVED, "-o", path, env={}).status == 1
    assert (path.lstat().st_mode, path.lstat().st_uid) == (stat.S_IFREG | 0o600, 0)
    assert json.loads(path.read_text())["findings"]


@pytest.mark.parametrize("owner", [0, OTHER_USER], ids=["root", "the sudo user"])
def test_ones_own_pipe_is_written_to(gputrace, path, tmp_path, owner):
    os.mkfifo(path)
    os.chown(path, owner, owner)
    reader = Child(["cat", path], tmp_path / "reader")
    gputrace.run("diagnose", SAVED, "-o", path, env={"SUDO_UID": str(OTHER_USER)})
    assert reader.reap() == 0 and path.is_fifo()
    assert json.loads(reader.stdout)["findings"]
