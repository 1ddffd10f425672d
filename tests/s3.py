"""A real S3 server on loopback. Import both fixtures: `from tests.s3 import bucket, s3_server`."""

import socket
import subprocess
import sys
import time
import uuid
from dataclasses import dataclass

import pytest


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for_port(port, process):
    while process.poll() is None:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.05)
    raise RuntimeError(f"{process.args[0]} ended before it listened")


def environment(endpoint):
    """All that keeps a client from trying a metadata address or a real endpoint."""
    return {
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ACCESS_KEY_ID": "testkey",
        "AWS_SECRET_ACCESS_KEY": "testsecret",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": endpoint,
    }


@dataclass(frozen=True)
class Bucket:
    url: str  # s3://name, with no final slash
    storage_options: dict

    @property
    def store(self):
        import s3fs

        return s3fs.S3FileSystem(**self.storage_options, use_listings_cache=False)


def new_bucket(endpoint):
    options = {"key": "testkey", "secret": "testsecret", "endpoint_url": endpoint}
    made = Bucket(f"s3://test-{uuid.uuid4().hex[:12]}", options)
    made.store.mkdir(made.url)
    return made


@pytest.fixture(scope="session")
def s3_server():
    """The endpoint of a moto server."""
    port = free_port()
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            wait_for_port(port, server)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


@pytest.fixture
def bucket(s3_server, monkeypatch):
    """An empty bucket, with the environment pointing at its server."""
    for name, value in environment(s3_server).items():
        monkeypatch.setenv(name, value)
    return new_bucket(s3_server)
