"""What the cluster benchmarks share: quick local clusters, timed runs and a slow link."""

import asyncio
import logging
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import dask
from distributed import Client
from distributed.utils import get_mp_context

import dboost
from benchmarks.shapes import TARGET
from dboost.cluster import local_cluster


class Run(NamedTuple):
    seconds: float
    model: bytes


def timed_run(data: Any, **options: Any) -> Run:
    start = time.perf_counter()
    model = dboost.train(data, TARGET, progress=False, **options)
    seconds = time.perf_counter() - start
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder, "model.json"))
        return Run(seconds, path.read_bytes())


@contextmanager
def forked_cluster(n_workers: int) -> Iterator[Client]:
    """One-thread workers that start and restart without importing everything again."""
    with dask.config.set({"distributed.worker.multiprocessing-method": "forkserver"}):
        get_mp_context().set_forkserver_preload(["benchmarks.warm"])
        with local_cluster(n_workers, n_threads=1, memory_limit="4GB") as client:
            logging.getLogger("distributed").setLevel(logging.CRITICAL)
            yield client


@contextmanager
def delayed_link(address: str, seconds: float) -> Iterator[str]:
    """A loopback address that leads to `address`, with this delay in each direction."""
    host, port = address.removeprefix("tcp://").rsplit(":", 1)
    loop = asyncio.new_event_loop()

    async def carry(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError):
            while chunk := await reader.read(1 << 20):
                loop.call_later(seconds, writer.write, chunk)
        loop.call_later(seconds, writer.close)

    async def join(near_reader: asyncio.StreamReader, near_writer: asyncio.StreamWriter) -> None:
        far_reader, far_writer = await asyncio.open_connection(host, int(port))
        await asyncio.gather(carry(near_reader, far_writer), carry(far_reader, near_writer))

    server = loop.run_until_complete(asyncio.start_server(join, "127.0.0.1"))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    try:
        yield f"tcp://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    finally:
        loop.call_soon_threadsafe(server.close)
