"""Train from MinIO against local files on one cluster, and time many small files against pyarrow.

Needs `minio` on the PATH (conda-forge's minio-server).
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import click
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from distributed import Client

import dboost
from benchmarks.clusters import timed_run
from benchmarks.shapes import SHAPES, TARGET, generate
from tests.proxy import proxy
from tests.s3 import Bucket, environment, free_port, new_bucket, wait_for_port

N_SMALL_FILES = 5_000
UNUSED = slice(3, 6)  # columns that the counted run excludes


@contextmanager
def running(*command: str, port: int | None = None) -> Iterator[None]:
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            if port:
                wait_for_port(port, process)
            yield
        finally:
            process.kill()


@contextmanager
def minio(folder: Path) -> Iterator[Bucket]:
    port = free_port()
    os.environ.update(
        environment(f"http://127.0.0.1:{port}"),
        MINIO_ROOT_USER="testkey",
        MINIO_ROOT_PASSWORD="testsecret",
        MINIO_UPDATE="off",
        MINIO_BROWSER="off",
        MINIO_CALLHOME_ENABLE="off",
    )
    flags = ["--address", f"127.0.0.1:{port}", "--certs-dir", str(folder / "certs"), "--quiet"]
    with running("minio", "server", str(folder / "objects"), *flags, port=port):
        yield new_bucket(f"http://127.0.0.1:{port}")


@contextmanager
def separate_cluster(n_workers: int) -> Iterator[Client]:
    port = free_port()
    dask = [sys.executable, "-m", "dask"]
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    address = f"tcp://127.0.0.1:{port}"
    with ExitStack() as stack:
        stack.enter_context(running(*dask, "scheduler", "--port", str(port), *local, port=port))
        for _ in range(n_workers):
            stack.enter_context(
                running(*dask, "worker", address, "--nthreads=1", "--no-nanny", *local)
            )
        client = stack.enter_context(Client(address))
        client.wait_for_workers(n_workers, timeout=120)
        yield client


def check(holds: bool, claim: str) -> None:
    if not holds:
        raise click.ClickException(f"It is not true that {claim}.")
    click.echo(f"Checked: {claim}.")


def count_reads(local: Path, bucket: Bucket, client: Client) -> None:
    files = sorted(local.iterdir())
    unused = pq.read_schema(files[0]).names[UNUSED]
    with proxy(bucket.storage_options["endpoint_url"]) as counter:
        options = {**bucket.storage_options, "endpoint_url": counter.endpoint}
        url = f"{bucket.url}/train"
        timed_run(url, client=client, storage_options=options, exclude=unused, n_estimators=1)
    most, n_needed, n_served = {True: 0, False: 0}, 0, 0
    for file in files:
        times = np.zeros(file.stat().st_size, np.uint8)
        for start, stop in counter.ranges(file.name):
            times[start:stop] += 1
            n_served += stop - start
        footer = pq.read_metadata(file)
        for group in map(footer.row_group, range(footer.num_row_groups)):
            for chunk in map(group.column, range(group.num_columns)):
                start = chunk.dictionary_page_offset or chunk.data_page_offset
                needed = chunk.path_in_schema not in unused
                most[needed] = max(most[needed], times[start:][: chunk.total_compressed_size].max())
                n_needed += needed * chunk.total_compressed_size
    click.echo(
        f"Served {n_served / n_needed:.4f} times the needed columns' bytes, footers included."
    )
    check(most[True] <= 2 and not most[False], "needed columns were read twice, and others never")


def race_minio(local: Path, scratch: Path, n_estimators: int) -> None:
    with minio(scratch) as bucket, separate_cluster(2) as client:
        bucket.store.put(f"{local}/", url := f"{bucket.url}/train", recursive=True)
        options = {"client": client, "n_estimators": n_estimators, "max_depth": 8}
        timed_run(url, **{**options, "n_estimators": 1})  # imports and compiled kernels
        near, far = timed_run(local, **options), timed_run(url, **options)
        ratio = far.seconds / near.seconds
        click.echo(f"Local {near.seconds:.1f} s, MinIO {far.seconds:.1f} s: {ratio:.2f}x")
        check(near.model == far.model, "the model from MinIO equals the local one")

        def stop_half_way(*_: object) -> bool:
            return next(countdown, 0) <= 1

        countdown = iter(range(n_estimators // 2, 0, -1))
        options["checkpoint"] = f"{bucket.url}/checkpoint"
        timed_run(url, callbacks=[stop_half_way], **options)
        dboost.train(url, TARGET, progress=False, **options).save(
            saved := f"{bucket.url}/model.json"
        )
        check(
            bucket.store.cat_file(saved) == near.model, "the resumed and saved model equals it too"
        )
        dboost.load(saved).predict_parquet(url, scores := f"{bucket.url}/scores", client=client)
        n_scored = pq.read_table(scores.removeprefix("s3://"), filesystem=bucket.store).num_rows
        n_rows = sum(pq.read_metadata(file).num_rows for file in local.iterdir())
        check(n_scored == n_rows, "every row was scored into the bucket")
        count_reads(local, bucket, client)
        try:
            timed_run(url, storage_options={**bucket.storage_options, "secret": "wrong-secret"})
        except dboost.DboostError as error:
            check(
                "credentials" in str(error) and "wrong-secret" not in str(error),
                "a wrong secret is named as the cause, and not shown",
            )
        else:
            raise click.ClickException("A wrong secret was accepted.")


def race_small_files(folder: Path) -> None:
    random = np.random.default_rng(0)
    names = [*(f"x{index}" for index in range(10)), TARGET]
    folder.mkdir()
    for index in range(N_SMALL_FILES):
        pq.write_table(pa.table(list(random.random((11, 10))), names), folder / f"{index}.parquet")
    seconds = []
    for read in (pq.read_table, lambda data: dboost.prepare(data, TARGET, progress=False).close()):
        read(folder / "0.parquet")
        start = time.perf_counter()
        read(folder)
        seconds.append(time.perf_counter() - start)
    click.echo(
        f"{N_SMALL_FILES:,} files: pyarrow {seconds[0]:.2f} s, dboost {seconds[1]:.2f} s: "
        f"{seconds[1] / seconds[0]:.2f}x"
    )


@click.command(help=__doc__)
@click.option("--data-dir", type=Path, default=Path(tempfile.gettempdir(), "dboost-race"))
@click.option("--scale", default=1.0, help="Share of the 4M x 28 rows.")
@click.option("--stages", "n_estimators", type=click.IntRange(2), default=100)
def main(data_dir: Path, scale: float, n_estimators: int) -> None:
    if not shutil.which("minio"):
        raise click.ClickException("minio is not on the PATH.")
    with tempfile.TemporaryDirectory() as scratch:
        race_small_files(Path(scratch, "small"))
        local = generate(SHAPES["tall"], data_dir, scale=scale) / "train"
        race_minio(local, Path(scratch), n_estimators)


if __name__ == "__main__":
    main()
