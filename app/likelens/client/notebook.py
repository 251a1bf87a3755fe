"""A search reply that a notebook shows as a grid of pictures."""

import base64
from collections.abc import Callable
from html import escape
from typing import Self

from likelens.errors import LikelensError
from likelens.schemas.search import Result, SearchReply

SIDE = 160
MOST_SHOWN = 60


class ShownReply(SearchReply):
    __slots__ = ("_thumbnail",)  # outside the model's state, so that replies still compare, copy and pickle

    def showing(self, thumbnail: Callable[[str, int], bytes]) -> Self:
        object.__setattr__(self, "_thumbnail", thumbnail)
        return self

    def _repr_html_(self) -> str:
        tiles = "".join(map(self._tile, self.results[:MOST_SHOWN])) or "Nothing matches."
        more = f"<p>{len(self.results) - MOST_SHOWN} more are not shown.</p>" * (len(self.results) > MOST_SHOWN)
        return f'<div class="mathjax_ignore" style="display:flex;flex-wrap:wrap;gap:12px">{tiles}</div>{more}'

    def _tile(self, result: Result) -> str:
        # The picture is embedded, so that a saved notebook needs neither the server nor its key.
        try:
            data = object.__getattribute__(self, "_thumbnail")(result.id, SIDE)
            kind = "png" if data.startswith(b"\x89PNG") else "jpeg"
            picture = f'<img alt="" src="data:image/{kind};base64,{base64.b64encode(data).decode()}">'
        except LikelensError, RuntimeError, AttributeError:  # no image, or no open client
            picture = "no image"
        score = "" if result.score is None else f"{result.score:.3f}"
        return (
            f'<figure style="margin:0;width:{SIDE}px;overflow-wrap:anywhere" title="{escape(str(result.metadata))}">'
            f'<div style="height:{SIDE}px">{picture}</div><figcaption><b>{score}</b> '
            f"{escape(result.label or '')}<br><small>{escape(result.id)}</small></figcaption></figure>"
        )
