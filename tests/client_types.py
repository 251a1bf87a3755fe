"""Static assertions on the clients' types. mypy checks this file, and pytest does not run it.

Strict mypy reports an unused `type: ignore`, so each one asserts that its line is a type error.
"""

import asyncio
from typing import assert_type

from likelens import AsyncClient, Client
from likelens.schemas.items import StoredItem
from likelens.schemas.search import SearchReply


async def check_result_types() -> None:
    async with AsyncClient("localhost:8000", timeout=5) as client:
        assert_type(await client.search("query.jpg", k=3), SearchReply)
        assert_type(await asyncio.create_task(client.using("shop").get("sku-1", vector=True)), StoredItem)
        assert_type(await client.items(), list[StoredItem])
        async for item in client.items(source="photos"):
            assert_type(item, StoredItem)


async def check_invalid_calls() -> None:
    client = AsyncClient(Client())
    AsyncClient(Client(), timeout=5)  # type: ignore[call-overload]
    await client.search_text("pear", k="3")  # type: ignore[arg-type]
    await client.get()  # type: ignore[call-arg]
    await client.missing_method()  # type: ignore[attr-defined]
    client.drop()  # type: ignore[unused-coroutine]
