"""Lines between threads, over each kind of Dask comm."""

import asyncio
import socket
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from distributed import Security
from distributed.comm import connect, inproc, listen

from dboost.cluster import wire
from dboost.cluster.lines import line_over

LARGE = np.arange(3_000_000).reshape(1000, -1)  # more than a socket's buffers hold


@pytest.fixture(params=["tcp://127.0.0.1:0", "tls://127.0.0.1:0", "inproc://"])
def connected(request, monkeypatch):
    """Runs `scenario(parent, child, in_thread)` on the loop of a pair of lines."""
    monkeypatch.setattr(inproc.global_manager, "_ip", "127.0.0.1")  # else Dask probes a route
    security = Security.temporary() if request.param.startswith("tls") else Security()

    async def play(scenario):
        loop = asyncio.get_running_loop()
        accepted = loop.create_future()

        async def accept(comm):
            await comm.write(b"")
            if hasattr(socket, "TCP_USER_TIMEOUT") and hasattr(comm, "stream"):
                # As Dask does, but with less patience.
                comm.stream.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 500)
            accepted.set_result(line_over(comm, "parent", replies=True))

        async with listen(request.param, accept, **security.get_listen_args("worker")) as listener:
            comm = await connect(listener.contact_address, **security.get_connection_args("worker"))
            await comm.read()
            lines = line_over(comm, "child", replies=False), await accepted
            with ThreadPoolExecutor(2) as threads:
                try:
                    playing = scenario(*lines, lambda *call: loop.run_in_executor(threads, *call))
                    await asyncio.wait_for(playing, 60)
                finally:
                    for line in lines:
                        line.cut()

    return lambda scenario: asyncio.run(play(scenario))


def test_values_arrive_in_order_as_copies_that_kernels_can_use(connected):
    async def scenario(parent, child, in_thread):
        values = [(1, LARGE), (2, LARGE[:3, :5].copy()), (3, LARGE.T)]
        _, received = await asyncio.gather(
            in_thread(lambda: [child.send(value) for value in values]),
            in_thread(lambda: [parent.receive() for _ in values]),
        )
        np.testing.assert_equal(received, values)
        for _, array in received:
            assert array.flags.aligned
            assert array.flags.writeable
            assert not np.shares_memory(array, LARGE)

    connected(scenario)


def test_a_failure_is_raised_and_the_line_goes_on(connected):
    async def scenario(parent, child, in_thread):
        await in_thread(child.send, wire.failure(KeyError("absent")))
        await in_thread(child.send, "next")
        with pytest.raises(KeyError, match="absent"):
            await in_thread(parent.receive)
        assert await in_thread(parent.receive) == "next"

    connected(scenario)


def test_a_cut_wakes_the_threads_at_both_ends(connected):
    async def scenario(parent, child, in_thread):
        waits = [in_thread(line.receive) for line in (parent, child)]
        await asyncio.sleep(0.05)
        parent.cut()
        losses = await asyncio.gather(*waits, return_exceptions=True)
        assert [loss.address for loss in losses] == ["child", "parent"]
        with pytest.raises(wire.WorkerLostError):
            await in_thread(parent.send, LARGE)

    connected(scenario)


@pytest.mark.parametrize("connected", ["tcp://127.0.0.1:0", "tls://127.0.0.1:0"], indirect=True)
def test_a_reply_that_is_cut_short_is_a_lost_worker(connected):
    async def scenario(parent, child, in_thread):
        sending = in_thread(child.send, LARGE)
        await asyncio.sleep(0.1)
        child.cut()
        for broken in sending, in_thread(parent.receive):
            with pytest.raises(wire.WorkerLostError):
                await broken

    connected(scenario)


@pytest.mark.skipif(not hasattr(socket, "TCP_USER_TIMEOUT"), reason="needs Linux")
@pytest.mark.parametrize("connected", ["tcp://127.0.0.1:0"], indirect=True)
def test_a_reply_may_lie_unread_for_longer_than_the_timeout_of_comms(connected):
    async def scenario(parent, child, in_thread):
        sending = in_thread(child.send, LARGE)
        await asyncio.sleep(2.5)
        np.testing.assert_equal(await in_thread(parent.receive), LARGE)
        await sending

    connected(scenario)
