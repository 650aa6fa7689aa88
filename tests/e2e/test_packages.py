"""What `cmake --install`, the .deb and the tarball deliver works away from the checkout."""

import gzip
import os
import subprocess

import pytest
from harness import BUILD


def output(*command, **options):
    return subprocess.check_output(command, text=True, cwd="/", **options)


def check_installed(prefix):
    version = output(prefix / "bin/gputrace", "--version", env={})
    assert version == output(BUILD / "gputrace", "--version")
    share = prefix / "share"
    assert b".TH" in gzip.decompress((share / "man/man1/gputrace.1.gz").read_bytes())
    completions = share / "bash-completion/completions/gputrace"
    assert "gputrace" in output("bash", "-c", '. "$0" && complete -p gputrace', completions)
    for name in (
        "zsh/vendor-completions/_gputrace",
        "fish/vendor_completions.d/gputrace.fish",
        "gputrace/report.schema.json",
        "gputrace/deploy/kubernetes/daemonset.yaml",
        "doc/gputrace/docs/install.md",
    ):
        assert (share / name).stat().st_size > 0


def package(generator, folder, pattern):
    output("cpack", "--config", BUILD / "CPackConfig.cmake", "-G", generator, "-B", folder)
    (made,) = folder.glob(pattern)
    return made


def test_install_to_a_prefix(tmp_path):
    output("cmake", "--install", BUILD, "--prefix", tmp_path)
    check_installed(tmp_path)


def test_tarball(tmp_path):
    output("tar", "-xf", package("TGZ", tmp_path, "*.tar.gz"), "-C", tmp_path, "--strip=1")
    check_installed(tmp_path)
    assert (tmp_path / "share/doc/gputrace/third-party/libelf.txt").stat().st_size > 0


@pytest.mark.skipif(os.geteuid() != 0, reason="dpkg and chroot need root")
def test_deb_installs_into_an_empty_root_runs_there_and_is_removed(tmp_path):
    root = tmp_path / "root"
    (root / "var/lib/dpkg").mkdir(parents=True)
    dpkg = ("dpkg", f"--root={root}", "--log=/dev/null", "--path-include=*")
    output(*dpkg, "--install", package("DEB", tmp_path, "*.deb"))
    check_installed(root / "usr")
    assert (root / "usr/lib/systemd/system/gputrace-agent.service").exists()
    # No C library and no loader are there.
    assert output("chroot", root, "/usr/bin/gputrace", "--version").startswith("gputrace ")
    output(*dpkg, "--purge", "gputrace")
    assert not (root / "usr").exists()
