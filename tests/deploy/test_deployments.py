"""The commands in deploy/, run as local processes with only addresses and paths replaced."""

import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
import yaml

import dboost
from dboost.cluster import connect
from dboost.data import storage
from dboost.errors import StorageError
from dboost.model.format import dumps
from tests.s3 import bucket, environment, free_port, s3_server, wait_for_port  # noqa: F401

PROJECT = Path(__file__).parents[2]
DEPLOY = PROJECT / "deploy"
STAGES = 6

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these deployments run on Linux")


def read(name):
    return yaml.safe_load((DEPLOY / name).read_text())


@pytest.fixture
def data(tmp_path):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.normal(size=3_000), "month": np.arange(3_000) // 1_000})
    frame["label"] = frame["x"] + frame["month"] + random.normal(size=3_000) > 1
    frame.to_parquet(tmp_path / "rows", partition_cols=["month"])
    return tmp_path / "rows"


@pytest.fixture
def expected(data, tmp_path):
    dboost.train(data, "label", n_estimators=STAGES).save(tmp_path / "expected.json")
    return (tmp_path / "expected.json").read_bytes()


class Machine:
    """Runs a deployment's commands on loopback."""

    def __init__(self, folder):
        self.ports = {port: free_port() for port in (8786, 8787, 9000)}
        self.variables = {}
        self.paths = {"/scratch": folder / "scratch", "/home/mambauser/data": folder / "minio"}
        self.processes = []

    def local(self, text):
        def variable(found):
            return self.variables.get(found[1], found[2])

        text = re.sub(r"\$[{(](\w+)(?::-([^}]*)|:\?[^}]*)?[})]", variable, str(text))
        text = re.sub(
            r"\b(dboost-scheduler|scheduler|minio):(?=\d)|0\.0\.0\.0:", "127.0.0.1:", text
        )
        text = re.sub(r"--host=.*", "--host=127.0.0.1", text)
        text = re.sub(
            r"(?<=[:=])(8786|8787|9000)\b", lambda port: str(self.ports[int(port[0])]), text
        )
        paths = "|".join(self.paths)
        return re.sub(f'(?:^|(?<=[="]))({paths})', lambda path: str(self.paths[path[0]]), text)

    def start(self, command, variables=(), **more):
        settings = os.environ | {k: self.local(v) for k, v in dict(variables).items()}
        settings["PATH"] = f"{Path(sys.executable).parent}:{settings['PATH']}"
        words = list(map(self.local, command))
        self.processes.append(subprocess.Popen(words, env=settings, **more))
        return self.processes[-1]

    def stop(self):
        for process in (process for process in self.processes if process.poll() is None):
            parent = psutil.Process(process.pid)
            for member in (parent, *parent.children(recursive=True)):
                with suppress(psutil.NoSuchProcess):
                    member.kill()
            process.wait()


@pytest.fixture
def machine(tmp_path):
    made = Machine(tmp_path)
    yield made
    made.stop()


@pytest.mark.skipif(not shutil.which("minio"), reason="needs MinIO (conda-forge's minio-server)")
def test_compose_trains_resumes_and_scores_on_minio(machine, data, expected, tmp_path, monkeypatch):
    services = read("compose.yaml")["services"]
    machine.paths["/data"] = data
    machine.variables = {
        "MINIO_ROOT_USER": "testkey",
        "MINIO_ROOT_PASSWORD": "testsecret",
        "TARGET": "label",
        "STAGES": str(STAGES),
    }

    def start(name, **more):
        return machine.start(services[name]["command"], services[name]["environment"] | more)

    wait_for_port(machine.ports[9000], start("minio", HOME=tmp_path))
    for name in ("scheduler", "worker", "worker"):
        start(name)
    assert start("upload").wait() == 0
    assert start("train").wait() == 0

    endpoint = machine.local("http://minio:9000")
    for name, value in environment(endpoint).items():
        monkeypatch.setenv(name, value)
    store = {"endpoint_url": endpoint}
    assert storage.read_bytes("s3://dboost/first/model.json", store) == expected

    longer = {"target": "label", "n_estimators": STAGES + 2}
    with connect(machine.local("tcp://scheduler:8786")) as client:
        place, seen = {"client": client, "storage_options": store}, []
        resuming = {"checkpoint": "s3://dboost/first/checkpoint", "callbacks": [seen.append]}
        model = dboost.train("s3://dboost/data", **longer, **resuming, **place)
        model.predict_parquet("s3://dboost/data", "s3://dboost/scores", **place)
    assert len(seen) == 2
    assert dumps(model.ensemble) == dumps(dboost.train(data, **longer).ensemble)
    scored = pd.read_parquet("s3://dboost/scores", storage_options=store)
    np.testing.assert_array_equal(scored.iloc[:, 1:], model.predict_proba(data))

    wrong = store | {"key": "testkey", "secret": "wrong-secret"}
    with pytest.raises(StorageError, match=r"refused.*credentials") as refusal:
        dboost.train("s3://dboost/data", "label", storage_options=wrong)
    assert "wrong-secret" not in str(refusal.value)


def test_the_kubernetes_job_resumes_from_its_checkpoint(machine, data, bucket):  # noqa: F811
    cluster = read("kubernetes/cluster.yaml")["spec"]
    [scheduler], [worker] = (
        cluster[role]["spec"]["containers"] for role in ("scheduler", "worker")
    )
    [job] = read("kubernetes/job.yaml")["spec"]["template"]["spec"]["containers"]
    bucket.store.put(f"{data}/", f"{bucket.url}/data/", recursive=True)
    machine.variables = {variable["name"]: variable["value"] for variable in job["env"]} | {
        "DATA": f"{bucket.url}/data/",
        "RUN": f"{bucket.url}/run",
        "STAGES": "1000000",
        "WORKERS": "1",
        "DASK_SCHEDULER_ADDRESS": "tcp://dboost-scheduler:8786",
        "DASK_WORKER_NAME": "first",
    }
    machine.start(scheduler["args"])
    machine.start(worker["args"])

    with machine.start(job["args"], stderr=subprocess.PIPE, text=True) as evicted:
        while evicted.poll() is None and not bucket.store.find(f"{bucket.url}/run/checkpoint"):
            time.sleep(0.1)
        evicted.terminate()
        evicted.communicate()
    assert evicted.returncode == 143
    assert not bucket.store.exists(f"{bucket.url}/run/model.json")

    n_kept = dboost.load(
        f"{bucket.url}/run/model.interrupted.json", bucket.storage_options
    ).n_stages
    machine.variables["STAGES"] = str(n_kept + 3)
    retry = machine.start(job["args"], stderr=subprocess.PIPE, text=True)
    assert f"training {n_kept}/{n_kept + 3}" in retry.communicate()[1]
    dboost.train(data, "label", n_estimators=n_kept + 3).save(data / "_whole.json")
    assert bucket.store.cat(f"{bucket.url}/run/model.json") == (data / "_whole.json").read_bytes()


def test_the_slurm_script_trains_over_tls(machine, data, expected, tmp_path):
    """sbatch and scancel are stand-ins that run and stop a job script on this machine."""
    programs = {
        "sbatch": f'cp "$1" {tmp_path}/job.sh; '
        f"setsid bash {tmp_path}/job.sh >&- 2>&- & echo $! | tee {tmp_path}/job.id",
        "scancel": 'kill -KILL -- "-$1"',
    }
    for name, script in programs.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{script}\n")
        (tmp_path / name).chmod(0o755)
    (tmp_path / "deploy").symlink_to(DEPLOY)
    words = (
        f"bash deploy/slurm/train.sbatch --interface lo --jobs 1 --cores 1 --memory 2GB -- {data} "
        f"--target label --n-estimators {STAGES} --output model.json"
    )
    path = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "TMPDIR": tmp_path}
    assert machine.start(words.split(), path, cwd=tmp_path).wait() == 0
    assert (tmp_path / "model.json").read_bytes() == expected
    assert "tls://127.0.0.1:" in (tmp_path / "job.sh").read_text()
    assert not list(tmp_path.glob(".dboost-keys-*"))
    with suppress(psutil.NoSuchProcess):
        job = psutil.Process(int((tmp_path / "job.id").read_text()))
        while job.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.05)


def test_the_image_can_compile_its_kernels():
    assert subprocess.run([sys.executable, DEPLOY / "compile_kernels.py"]).returncode == 0


def test_no_scheduler_is_published_and_no_secret_has_a_default():
    services = read("compose.yaml")["services"].values()
    published = {port for service in services for port in service.get("ports", [])}
    assert published == {"127.0.0.1:8787:8787", "127.0.0.1:9000:9000"}
    for name, value in (item for service in services for item in service["environment"].items()):
        assert not re.search("KEY|PASSWORD|USER", name) or re.fullmatch(r"\$\{\w+:\?.*}", value)
    cluster = read("kubernetes/cluster.yaml")
    assert cluster["spec"]["scheduler"]["service"]["type"] == "ClusterIP"
    guarded = read("kubernetes/network-policy.yaml")["spec"]["podSelector"]["matchLabels"]
    assert guarded == {"dask.org/cluster-name": cluster["metadata"]["name"]}
