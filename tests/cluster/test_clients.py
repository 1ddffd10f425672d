import socket
import subprocess
import sys

import psutil
import pytest
from distributed import Client, LocalCluster

from dboost.cluster import ClusterRunner, clients, connect, current_client, local_cluster
from dboost.data.tasks import Capacity, Task
from dboost.errors import ClusterError, InputError
from tests.cluster.pool import LOOPBACK


def test_looking_for_a_client_does_not_import_distributed():
    script = (
        "import sys, dboost.cluster\n"
        "print(dboost.cluster.current_client(None), 'distributed' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "None False\n"


def test_the_default_client_is_found_and_a_closed_one_refused():
    with LocalCluster(n_workers=0, **LOOPBACK) as cluster:
        with connect(cluster.scheduler_address) as client:
            assert current_client(None) is client
        assert current_client(None) is None
        with pytest.raises(ClusterError, match="closed"):
            current_client(client)
        with pytest.raises(InputError, match="not LocalCluster"):
            current_client(cluster)


def test_a_local_cluster_is_quiet_and_on_loopback(capfd):
    with local_cluster(1, n_threads=2, memory_limit="1GB") as client:
        assert ClusterRunner(client, None, None).capacity == Capacity(1, 2, 350_000_000)
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        listening = {
            connection.laddr.ip
            for process in processes
            if process.status() != psutil.STATUS_ZOMBIE
            for connection in process.net_connections()
            if connection.status == psutil.CONN_LISTEN
        }
    assert listening == {"127.0.0.1"}
    assert capfd.readouterr() == ("", "")


def test_bad_requests_for_a_cluster(monkeypatch):
    monkeypatch.setattr(clients, "_CONNECT_SECONDS", 0.3)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(ClusterError, match="No Dask scheduler answered"), connect(address):
            pass
    assert current_client(None) is None
    with pytest.raises(InputError, match="scheduler address"), connect("smoke://127.0.0.1:1"):
        pass
    with pytest.raises(InputError, match="at least 1"), local_cluster(0):
        pass
    with pytest.raises(InputError, match="memory"), local_cluster(1, memory_limit="plenty"):
        pass


def test_losing_the_scheduler_is_an_error():
    with (
        LocalCluster(n_workers=0, **LOOPBACK) as cluster,
        Client(cluster.scheduler_address, timeout=1, set_as_default=False) as client,
    ):
        runner = ClusterRunner(client, None, None, on_notice=lambda text: cluster.close())
        with pytest.raises(ClusterError, match="Lost the connection to the Dask scheduler"):
            runner.map("survey", [Task("nothing", int)])
