"""A scheduler, two workers and a client, each on a host of its own: a network namespace."""

import os
import shutil
import subprocess
import sys
from contextlib import ExitStack

import pytest

from tests.cluster.pool import OPTIONS

SCHEDULER = "10.77.0.1"
WORKERS = {"first": "10.77.0.2", "second": "10.77.0.3"}
CLIENT = f"""
import sys, dboost
from distributed import Client
with Client("{SCHEDULER}:8786", timeout=120) as client:
    client.wait_for_workers(2)
    dboost.train(sys.argv[1], **{OPTIONS}).save(sys.argv[2])
    assert all(client.run(lambda dask_worker: "dboost" in dask_worker.plugins).values())
"""


def ip(command):
    subprocess.run(["ip", *command.split()], check=True, capture_output=True)


@pytest.fixture
def hosts():
    """The workers share a bridge with the scheduler. The client reaches the scheduler alone."""
    names = {role: f"dboost-{os.getpid()}-{role}" for role in ["hub", "client", *WORKERS]}
    hub = names["hub"]
    with ExitStack() as cleanup:
        for name in names.values():
            if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", name]).returncode:
                pytest.skip("needs iproute2 and the right to make network namespaces")
            cleanup.callback(ip, f"netns delete {name}")
            ip(f"-n {name} link set lo up")
        ip(f"-n {hub} link add switch up type bridge")
        ip(f"-n {hub} address add {SCHEDULER}/24 dev switch")
        for role, address in (WORKERS | {"client": "10.78.0.2"}).items():
            ip(f"-n {hub} link add {role} up type veth peer name cable netns {names[role]}")
            ip(f"-n {names[role]} address add {address}/24 dev cable")
            ip(f"-n {names[role]} link set cable up")
        for role in WORKERS:
            ip(f"-n {hub} link set {role} master switch")
        ip(f"-n {hub} address add 10.78.0.1/24 dev client")
        ip(f"-n {names['client']} route add {SCHEDULER}/32 via 10.78.0.1")

        def start(role, *arguments):
            command = ["ip", "netns", "exec", names[role], sys.executable, *map(str, arguments)]
            process = cleanup.enter_context(subprocess.Popen(command))
            cleanup.callback(process.kill)
            return process

        yield start


def test_hosts_that_share_only_dasks_ports(hosts, data, expected, tmp_path):
    def listening_on(address):
        return "--host", address, "--no-dashboard", "--dashboard-address", f"{address}:8787"

    hosts("hub", "-m", "dask", "scheduler", *listening_on(SCHEDULER))
    for role, address in WORKERS.items():
        own = "--no-nanny", "--nthreads", 1, "--local-directory", tmp_path / role
        hosts(role, "-m", "dask", "worker", f"{SCHEDULER}:8786", *listening_on(address), *own)
    assert hosts("client", "-c", CLIENT, data, tmp_path / "model.json").wait() == 0
    assert (tmp_path / "model.json").read_bytes() == expected
