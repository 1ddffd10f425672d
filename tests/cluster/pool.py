"""Real worker processes on loopback, which tests can start, stop and make misbehave."""

import asyncio
import functools
import itertools
import logging
import multiprocessing
import os
import re
import signal
import threading
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
from distributed import Client, LocalCluster, Worker

import dboost
from dboost.cluster import wire
from dboost.cluster.seat import Seat
from dboost.shards.host import ShardHost

LOOPBACK = {
    "host": "127.0.0.1",
    "dashboard_address": None,
    "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    "silence_logs": logging.CRITICAL,
}
OPTIONS = {"target": "y", "n_estimators": 12, "max_depth": 4, "subsample": 0.8, "progress": False}
_ORIGINALS = {name: getattr(ShardHost, name) for name in ("load", "answer", "begin", "catch_up")}

# Workers are forked from a process that has done the imports, which saves seconds on each.
PROCESSES = multiprocessing.get_context(
    "forkserver" if "forkserver" in multiprocessing.get_all_start_methods() else "spawn"
)
PROCESSES.set_forkserver_preload(["benchmarks.warm", __name__])


def make_frame(n_rows, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(n_rows, 12))).add_prefix("x")
    frame["kind"] = random.choice(list("abcdefg"), n_rows)
    frame["y"] = frame.x0 * frame.x1 + (frame.kind < "d") + random.normal(size=n_rows) > 0.5
    frame.loc[random.random(n_rows) < 0.1, "x0"] = np.nan
    return frame


def model_bytes(folder, data, **options):
    path = Path(folder, f"model-{threading.get_ident()}.json")
    dboost.train(data, **OPTIONS | options).save(path)
    return path.read_bytes()


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "The condition never held."
        time.sleep(0.02)
    return outcome


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def freeze():
    os.kill(os.getpid(), signal.SIGSTOP)


def _inject(method, action, calls):
    numbers = itertools.count(1)

    @functools.wraps(_ORIGINALS[method])
    def faulty(*arguments, **named):
        if calls is None or next(numbers) in calls:
            action()
        return _ORIGINALS[method](*arguments, **named)

    setattr(ShardHost, method, faulty)


def _heal():
    for method, original in _ORIGINALS.items():
        setattr(ShardHost, method, original)


def cut_lines_slowly():
    """Lines to children first, and then a pause in which the seat's thread can tell its parent."""
    cut = Seat._cut

    def slowly(seat, lines):
        cut(seat, [line for line in lines if line in seat._child_lines])
        time.sleep(0.1)
        cut(seat, lines)

    Seat._cut = slowly


async def close_seats(dask_worker):
    """As a worker does when it is retired. Returns how many there were."""
    plugin = dask_worker.plugins["dboost"]
    return len([await plugin._close(key) for key in list(plugin.seats)])


def holdings(dask_worker):
    """The ids of the parts in each seat."""
    seats = dask_worker.plugins["dboost"].seats if "dboost" in dask_worker.plugins else {}
    return [sorted(seat._host.part_ids) for seat in seats.values()]


def spill_files(folder):
    """Links to this process's open files that have no name and lie in the folder."""
    links = []
    for link in Path("/proc/self/fd").glob("*"):
        with suppress(FileNotFoundError):
            if re.fullmatch(rf"{re.escape(str(folder))}/.* \(deleted\)", str(link.readlink())):
                links.append(str(link))
    return links


def leftovers(dask_worker):
    threads = [each.name for each in threading.enumerate() if each.name.startswith("dboost")]
    files = spill_files(dask_worker.local_directory)
    return [*holdings(dask_worker), *threads, *files, *map(str, dask_worker.state.tasks)]


def _serve(scheduler, prepare, options):
    async def serve():
        async with Worker(
            scheduler, host="127.0.0.1", dashboard_address="127.0.0.1:0", **options
        ) as worker:
            await worker.finished()

    logging.disable(logging.CRITICAL)
    if prepare:
        prepare()
    asyncio.run(serve())


class Pool:
    def __init__(self, folder):
        self._folder = folder
        self._cluster = LocalCluster(n_workers=0, **LOOPBACK)
        self._names = itertools.count()
        self._processes = {}
        self.client = Client(self._cluster, set_as_default=False)
        self.scheduler = self._cluster.scheduler

    @property
    def addresses(self):
        """The first is the coordinator's."""
        return sorted(self.scheduler.workers)

    def add(self, count=1, prepare=None, **options):
        names = [next(self._names) for _ in range(count)]
        for name in names:
            given = {"nthreads": 1, "memory_limit": "2GB", **options}
            given |= {"name": name, "local_directory": str(self._folder / f"worker-{name}")}
            self._processes[name] = PROCESSES.Process(
                target=_serve, args=(self.scheduler.address, prepare, given), daemon=True
            )
            self._processes[name].start()
        until(lambda: all(name in self.scheduler.aliases for name in names))
        addresses = [self.scheduler.aliases[name] for name in names]
        until(lambda: set(addresses) <= {each.address for each in set(self.scheduler.running)})
        return addresses

    def process(self, address):
        return self._processes[self.scheduler.workers[address].name]

    def kill(self, *addresses):
        for process in [self.process(address) for address in addresses]:
            process.kill()
        until(lambda: not set(addresses) & set(self.addresses))

    def resize(self, count):
        self.kill(*self.addresses[count:])
        self.add(count - len(self.addresses))
        self.client.run(_heal)

    def inject(self, addresses, method, action, calls=None):
        """Run `action` before these calls of a ShardHost method, counted from 1, or before all."""
        self.client.run(_inject, method, action, calls, workers=addresses)

    def holders(self):
        replies = self.client.run(holdings, on_error="ignore")
        return {address: seats for address, seats in replies.items() if any(seats)}

    def assert_clean(self):
        deadline = time.monotonic() + 20
        while left := [
            *self.scheduler.tasks,
            *itertools.chain(*self.client.run(leftovers).values()),
        ]:
            assert time.monotonic() < deadline, left
            time.sleep(0.05)

    def close(self):
        for process in self._processes.values():
            process.kill()
            process.join()
        self.client.close()
        self._cluster.close()


def send(client, address, key, action, epoch):
    call = wire.call_worker(client, wire.Place(address, key), action, epoch, wire.pack(()))
    return wire.unpack(asyncio.run_coroutine_threadsafe(call, client.loop.asyncio_loop).result())
