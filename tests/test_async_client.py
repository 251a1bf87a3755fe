import asyncio
import inspect
import subprocess
import sys
import threading
from typing import get_overloads

import pytest

from harness.processes import environment
from likelens import AsyncClient, Client
from likelens.errors import NotFound
from tests.support import ids, picture


def test_it_has_every_method_of_the_client_with_its_signature():
    for name, method in inspect.getmembers(Client, inspect.isfunction):
        if not name.startswith("_") and name != "using":
            async_method = getattr(AsyncClient, name)
            assert inspect.signature(async_method) == inspect.signature(method)
            assert inspect.iscoroutinefunction(async_method) != inspect.isgeneratorfunction(method)
            assert name == "close" or async_method.__wrapped__ is method


def test_constructor_overload_has_the_signature_of_the_client():
    assert inspect.signature(get_overloads(AsyncClient.__init__)[0]) == inspect.signature(Client.__init__)


def test_it_gives_what_the_client_gives(live):
    async def stream():
        for seed in range(5):
            await asyncio.sleep(0)
            yield {"id": f"{seed}", "image": picture(seed)}

    async def use():
        async with AsyncClient(live.url) as client:
            assert (await client.index(stream())).indexed == 5
            replies = await asyncio.gather(*(client.search(picture(seed), k=1) for seed in range(5)))
            assert [*map(ids, replies)] == [[f"{seed}"] for seed in range(5)]
            assert "<img" in replies[0]._repr_html_()
            assert [item async for item in client.items()] == await client.items() == list(live.client.items())
            async with client.using("other") as other:
                with pytest.raises(NotFound, match="other"):
                    await other.info()

    asyncio.run(use())


def test_calls_run_side_by_side_and_the_loop_goes_on(live, monkeypatch):
    meeting = threading.Barrier(4)
    monkeypatch.setattr(live.service.jobs, "all", lambda: (meeting.wait(60), [])[1])

    async def use():
        async with AsyncClient(Client(live.url)) as client:
            return await asyncio.gather(*(client.jobs() for _ in range(4)))

    assert asyncio.run(use()) == [[]] * 4


def test_a_cancelled_call_sends_no_more(serve):
    live, goes_on = serve(model="none"), threading.Event()

    def stream():
        for number in range(10_000):
            if number == 1500:
                goes_on.wait(60)
            yield {"id": f"{number}", "vector": [1, number]}

    async def use():
        async with AsyncClient(live.url) as client:
            await client.create()
            indexing = asyncio.ensure_future(client.index(stream()))
            while not (await client.info()).count:
                await asyncio.sleep(0.01)
            indexing.cancel()
            await asyncio.wait([indexing])
            goes_on.set()
            client._executor.get().shutdown()  # waits for the call to end

    asyncio.run(use())
    assert live.client.info().count == 1000


CANCELLING = """
import asyncio, likelens

async def read_queue(queue):
    while True:
        yield await queue.get()

async def cancel_calls():
    async with likelens.AsyncClient(URL) as client:
        queue = asyncio.Queue()
        for _ in range(likelens.client.asynchronous.MAX_CONCURRENT_CALLS + 1):
            await queue.put({"id": "unsent", "vector": [1, 0]})
            indexing = asyncio.ensure_future(client.index(read_queue(queue)))
            while not queue.empty():
                await asyncio.sleep(0)
            await asyncio.sleep(0.002)
            indexing.cancel()
            queue.put_nowait("later")
            await asyncio.wait([indexing])
            assert queue.get_nowait() == "later"
        assert (await client.index({"id": "a", "vector": [1, 0]})).ids == ["a"]
        asyncio.ensure_future(client.index(read_queue(queue)))  # the end of the loop cancels this one
        await asyncio.sleep(0.05)

asyncio.run(cancel_calls())
"""


def test_a_cancelled_call_takes_no_later_item_and_frees_its_thread(serve):
    live = serve(model="none")
    command = [sys.executable, "-c", CANCELLING.replace("URL", repr(live.url))]
    done = subprocess.run(command, env=environment(), capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
    assert [item.id for item in live.client.items()] == ["a"]


def test_a_cancelled_call_stops_reading_a_plain_iterator(serve):
    live, reading, cancelled = serve(model="none"), threading.Event(), threading.Event()

    def generate_items():
        for number in range(100):
            if number == 10:
                reading.set()
                cancelled.wait(60)
            yield {"id": f"{number}", "vector": [1, number]}

    async def cancel_call(items):
        async with AsyncClient(live.url) as client:
            indexing = asyncio.ensure_future(client.index(items))
            await asyncio.to_thread(reading.wait, 60)
            indexing.cancel()
            await asyncio.wait([indexing])
            cancelled.set()
            client._executor.get().shutdown()

    asyncio.run(cancel_call(items := generate_items()))
    assert [item["id"] for item in items] == [f"{number}" for number in range(11, 100)]
