"""The limits on one request: its place in a queue, the size and pace of its body, and the pace of its reply."""

import asyncio
from collections import Counter

from starlette.datastructures import Headers
from starlette.types import Message, Receive, Send

from likelens.errors import Overloaded, TimedOut, TooLarge
from likelens.server.bodies import is_json, is_multipart
from likelens.server.json_size import JsonMeter
from likelens.server.routing import Rule

STALL_SECONDS = 20
UNREAD_SECONDS, REPLY_PART_BYTES = 60, 2**18
FREE_BYTES = 64 * 2**10  # a request that has sent less holds next to nothing, so it takes no place from others yet


class Queues:
    def __init__(self, max_waiting: int) -> None:
        self.places = {"quick": max_waiting, "bulk": max(1, max_waiting // 8), "health": 1024}
        self.taken: Counter[str] = Counter()


class ReplyUnread(Exception):
    """The client has stopped reading, so there is nobody to tell."""


async def send_while_read(send: Send, message: Message) -> None:
    """Send in parts, because the server would buffer a whole reply for as long as its client leaves it unread."""
    body = message.get("body", b"")
    try:
        for start in range(0, len(body) or 1, REPLY_PART_BYTES):
            goes_on = message.get("more_body", False) or start + REPLY_PART_BYTES < len(body)
            async with asyncio.timeout(UNREAD_SECONDS):
                await send({**message, "body": body[start : start + REPLY_PART_BYTES], "more_body": goes_on})
    except TimeoutError:
        raise ReplyUnread from None


class Admission:
    def __init__(self, queues: Queues, rule: Rule, max_body_mb: int, headers: Headers, receive: Receive) -> None:
        self._queues, self._queue, self._receive, self._headers = queues, rule.queue, receive, headers
        self._most_mb = min(max_body_mb, rule.body.most_mb or max_body_mb)
        is_image = (rule.body.takes_files and is_multipart(headers)) or (rule.body.takes_raw and not is_json(headers))
        values = rule.body.most_values
        self._meter = JsonMeter(values, rule.body.longest_list) if values and not is_image else None
        self._size, self._has_place, self._is_whole = 0, False, False

    def enter(self) -> None:
        stated = int(self._headers.get("content-length", 0))
        self._check_size(stated)
        self._check_room()
        if not stated and "transfer-encoding" not in self._headers:
            self._take_place()

    def leave(self) -> None:
        self._queues.taken[self._queue] -= self._has_place

    async def receive(self) -> Message:
        try:
            async with asyncio.timeout(None if self._is_whole else STALL_SECONDS):
                message = await self._receive()
        except TimeoutError:
            raise TimedOut("body_stalled", f"No part of the body came for {STALL_SECONDS} seconds.") from None
        chunk, self._is_whole = message.get("body", b""), not message.get("more_body")
        self._size += len(chunk)
        self._check_size(self._size)
        if self._meter:
            self._meter.add(chunk)
        if not self._has_place and (self._is_whole or self._size > FREE_BYTES):
            self._check_room()
            self._take_place()
        return message

    def _check_size(self, size: int) -> None:
        if size > self._most_mb * 2**20:
            raise TooLarge("body_too_large", f"This request may have at most {self._most_mb} MiB. Send less at once.")

    def _check_room(self) -> None:
        if self._queues.taken[self._queue] >= self._queues.places[self._queue]:
            raise Overloaded("overloaded", "The server has too many requests waiting. Try again shortly.")

    def _take_place(self) -> None:
        self._queues.taken[self._queue] += 1
        self._has_place = True
