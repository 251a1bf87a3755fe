"""What search requires of `service.recognition`, which is a higher layer."""

from collections.abc import Sequence
from typing import Protocol

from likelens.common.arrays import Vectors
from likelens.schemas.search import Thresholds
from likelens.service.search.terms import Target
from likelens.store.records import Collection, Space


class LabelMatcher(Protocol):
    def match_label(self, collection: Collection, target: Target, excluded_ids: Sequence[str], /) -> str | None: ...


class QueryRecorder(Protocol):
    def record_query(self, collection: Collection, space: Space, vector: Vectors, /) -> None: ...


class ThresholdProvider(Protocol):
    def get_thresholds(
        self, collection: Collection, space: Space, false_match_rate: float | None = None, /
    ) -> Thresholds: ...
