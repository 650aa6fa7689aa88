import subprocess

import pytest
from harness.agent import Host


@pytest.fixture
def new_host(tmp_path):
    hosts = []

    def create(name, **options):
        hosts.append(Host(tmp_path, name, **options))
        return hosts[-1]

    yield create
    for host in hosts:
        host.close()


@pytest.fixture
def host(new_host):
    return new_host("node-1")


@pytest.fixture
def new_certificate(tmp_path):
    """Makes a self-signed certificate for one subject, such as IP:127.0.0.1, and its key."""

    def create(name, subject):
        certificate, key = tmp_path / f"{name}.crt", tmp_path / f"{name}.key"
        request = f"openssl req -x509 -newkey ed25519 -nodes -subj /CN={name} -days 1".split()
        files = ["-addext", f"subjectAltName={subject}", "-out", certificate, "-keyout", key]
        subprocess.run([*request, *files], check=True, capture_output=True)
        return certificate, key

    return create
