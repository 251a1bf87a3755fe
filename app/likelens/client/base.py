"""What the groups of client methods share."""

import os
from typing import Any
from urllib.parse import quote

from pydantic import BaseModel

from likelens.client.transport import Transport, as_json

Filter = dict[str, Any]
PathLike = str | os.PathLike[str]


class Caller:
    collection: str
    encoding: str | None
    _transport: Transport

    def _call[Model: BaseModel](
        self, reply: type[Model], method: str, path: str, body: Any = None, **options: Any
    ) -> Model:
        if body is not None:
            options |= {"content": as_json(body), "headers": {"Content-Type": "application/json"}}
        return reply.model_validate_json(self._transport.read(method, path, **options))


def path_to(route: str, name: str) -> str:
    # Dots are escaped too, or an id such as "a/../b" would be normalised into another.
    return f"/{route}/{quote(name, safe='').replace('.', '%2E')}"
