"""Refuses JSON that would take too much memory to parse, while its bytes are still arriving."""

from likelens.errors import TooLarge

LONGEST_LIST = 250_000
OBJECT_COST = 4  # a key, a list or an object takes about as much memory as this many numbers


class JsonMeter:
    """Counts punctuation outside texts. Unlike parsing, that keeps nothing in memory."""

    def __init__(self, most_values: int, longest_list: int = LONGEST_LIST) -> None:
        self._most_values, self._longest_list = most_values, longest_list
        self._values = self._since_object = 0
        self._in_text, self._backslash = False, b""

    def add(self, chunk: bytes) -> None:
        marks = self._outside_texts(chunk)
        commas = marks.count(b",")
        self._values += commas + OBJECT_COST * sum(map(marks.count, (b"{", b"[", b":")))
        self._since_object = marks.rpartition(b"{")[2].count(b",") if b"{" in marks else self._since_object + commas
        if self._since_object > self._longest_list:
            raise _too_large(f"a list or an object with over {self._longest_list:,} entries")
        if self._values > self._most_values:
            raise _too_large(f"over {self._most_values:,} values, counting each key, list and object as {OBJECT_COST}")

    def _outside_texts(self, chunk: bytes) -> bytes:
        chunk = (self._backslash + chunk).replace(b"\\\\", b"")
        self._backslash = b"\\" if chunk.endswith(b"\\") else b""
        parts = chunk.replace(b'\\"', b"").split(b'"')
        outside = b"".join(parts[self._in_text :: 2])
        self._in_text ^= len(parts) % 2 == 0
        return outside


def _too_large(what: str) -> TooLarge:
    return TooLarge("body_too_large", f"The JSON has {what}. Send less in one request.")
