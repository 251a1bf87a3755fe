"""The values that pass between the service and a store."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from likelens.common.arrays import Vectors
from likelens.errors import LikelensError, NotFound, TooLarge
from likelens.filters import Filter, Scalar, field_value
from likelens.limits import MAX_REPLY_METADATA_BYTES
from likelens.schemas.fields import IndexKind
from likelens.schemas.items import Outcome

QueryKind = Literal["image", "text"]
SpaceKind = Literal["backbone", "head", "blocks", "vectors", "regions"]
"""A model as it came; a trained map of one; one with trained blocks; users' own vectors; or parts of pictures."""
VECTOR_CONTENT = "vector:"  # starts the content of an item that has no image
FLOAT_BUILDS = ("float32", "bfloat16")  # every other build is spot-checked
NO_VECTOR: Vectors = np.empty(0, np.float32)  # with it as the query, all scores are 0, and items rank by arrival


class Stale(Exception):
    """What a write was computed from changed before it was stored. Compute it again."""


@dataclass(frozen=True)
class Space:
    key: int
    name: str
    model_name: str
    model: str | None  # the exact recipe, as JSON; None when users bring their own vectors
    dimension: int | None  # None until the first such vector
    parent: int | None = None  # the space whose vectors a trained head maps to these
    weights: str | None = None  # the blob with trained weights
    build: str | None = None  # the int8 build in use, and the name of its blob; None means float
    checked: int = 0  # int8 vectors up to this sequence number have passed a spot check
    calibrate_at: int = 0  # the count at which int8 is next tried
    setbacks: int = 0  # failed spot checks so far
    count: int = 0
    regions: Space | None = None  # of a backbone, if its collection has them; no user names that space
    regions_of: int | None = None  # in a regions space, the key of its backbone

    @property
    def kind(self) -> SpaceKind:
        if self.weights:
            return "head" if self.parent else "blocks"
        return "regions" if self.regions_of else "backbone" if self.model else "vectors"

    @property
    def is_trained(self) -> bool:
        return self.kind in ("head", "blocks")

    @property
    def has_encoder(self) -> bool:
        """Whether its vectors are made from images, rather than sent or derived from another space's."""
        return self.kind in ("backbone", "blocks")


@dataclass(frozen=True)
class Collection:
    key: int
    name: str
    index: IndexKind
    count: int
    version: int  # rises whenever the spaces or the pointers to them change
    scratch: bool
    spaces: tuple[Space, ...]  # oldest first, so a parent stands before its heads
    image_space: Space
    text_space: Space | None
    history: tuple[tuple[int, int | None], ...]  # earlier (image, text) spaces, for rollback
    keep_queries: bool = False
    private_fields: tuple[str, ...] = ()
    public_filter: str | None = None  # as JSON
    field_names: str = "{}"  # as JSON; see `tables.field_names`
    cursor_cipher_key: str = field(default="", repr=False)
    hides_items: bool = False  # it was read for a key with a forced filter; `count` still includes the hidden items

    @property
    def regions(self) -> list[Space]:
        return [space.regions for space in self.spaces if space.regions]

    def space(self, key: int) -> Space:
        return next(space for space in self.spaces if space.key == key)

    def space_named(self, name: str) -> Space:
        for space in self.spaces:
            if space.name == name:
                return space
        names = ", ".join(space.name for space in self.spaces)
        raise NotFound("space_not_found", f"The collection {self.name!r} has no space {name!r}. It has: {names}.")

    def under(self, space: Space) -> Space:
        """Return the space whose encoder, or whose users, supply the input of `space`. That may be `space` itself."""
        return self.space(key) if (key := space.parent or space.regions_of) else space


def space_keys(collections: Iterable[Collection]) -> set[int]:
    return {space.key for collection in collections for space in (*collection.spaces, *collection.regions)}


class StoredVector(NamedTuple):
    vector: Vectors
    build: str | None  # the encoder build that made it; None if a user sent it or a head derived it
    boxes: Vectors | None = None  # in a space of regions, where `vector` has a row for each


class StoredImage(NamedTuple):
    """A working copy, and what is known of its original."""

    copy: bytes
    taken: str | None
    width: int
    height: int
    file_bytes: int
    format: str


class Listing(NamedTuple):
    """Where a source has an item, and what its sync was told to undo."""

    source: str
    manifest: str | None = None
    origin: str | None = None  # a digest
    undelete: bool = False
    overwrite: bool = False
    snapshot_time: int | None = None


def vector_digest(space: str, packed: bytes) -> str:
    """Name an item that came as a vector. The check of a backup computes this again to find damage."""
    return hashlib.sha256(f"{space}\0".encode() + packed).hexdigest()


@dataclass
class Write:
    """One upsert. Without `vectors`, the content must be in the collection already, and is shared."""

    id: str  # empty if the store is to find it by the listing's origin
    content: str | None  # the hash of the original file or of a vector that a user sent; None if neither came
    changes: dict[str, Any]  # those of label, metadata, stamp and original that were mentioned
    vectors: dict[int, StoredVector] = field(default_factory=dict)
    image: StoredImage | None = None
    listing: Listing | None = None
    overwrite: bool = False  # whether a vector may replace a stored image

    @property
    def is_edit(self) -> bool:
        """Whether it brings only new values for an item that is stored."""
        return not (self.content or self.listing or self.changes.get("stamp"))


class Written(NamedTuple):
    outcome: Outcome | None
    id: str
    error: LikelensError | None = None


class Item(NamedTuple):
    key: int
    id: str
    label: str | None
    metadata: dict[str, Any]
    content: str
    stamp: str | None
    original: str | None

    @property
    def has_image(self) -> bool:
        return not self.content.startswith(VECTOR_CONTENT)

    def value(self, field: str) -> Any:
        return field_value(field, self.id, self.label, self.metadata)


class Slot(NamedTuple):
    """An item as it was when work on it began. The work is dropped if its content changes meanwhile."""

    item: int
    content: str
    seq: int = 0
    build: str | None = None


class ReplyRoom:
    """What is left of the metadata that one reply may hold."""

    def __init__(self) -> None:
        self._bytes = MAX_REPLY_METADATA_BYTES

    def take(self, size: int) -> None:
        self._bytes -= size
        if self._bytes < 0:
            limit = f"{MAX_REPLY_METADATA_BYTES // 2**20} MiB"
            raise TooLarge("reply_too_large", f"The results have over {limit} of metadata. Ask for fewer at once.")


class Boost(NamedTuple):
    """Items that have these words rank as if their cosine were higher by the bonus. Only an item's best one counts."""

    words: Filter
    bonus: float


@dataclass(frozen=True)
class Query:
    vector: Vectors
    kind: QueryKind = "image"
    k: int = 10
    offset: int = 0
    filter: Filter | None = None
    min_score: float | None = None
    group: str | None = None  # the field of whose values only the best item each is wanted
    exact: bool = False
    only_page: bool = False  # no other page will be asked for, so the ranking may depend on k
    room: ReplyRoom | None = None
    boosts: tuple[Boost, ...] = ()
    only_boosted: bool = False
    unsorted: bool = False  # the page keeps the ranking's order, so that pages can be cut from it

    @property
    def is_plain(self) -> bool:
        """Whether its results are simply the nearest items that pass its filter."""
        return not (self.group or self.boosts or self.only_boosted)


class Hit(NamedTuple):
    score: float
    item: Item
    bonus: float = 0  # from a boost
    box: tuple[float, float, float, float] | None = None  # of the part that matched


class Counting(NamedTuple):
    filter: Filter | None
    fields: tuple[str, ...] = ()
    group: str | None = None  # count the values of this field, rather than items
    limit: int = 0  # of the values of each field


class Count(NamedTuple):
    value: Scalar
    items: int

    def order(self) -> tuple[int, bool, bool, Scalar]:
        """The most common first; then booleans, numbers and texts, each ascending."""
        return -self.items, isinstance(self.value, str), not isinstance(self.value, bool), self.value


class Counts(NamedTuple):
    total: int
    by_field: dict[str, list[Count]]


class IndexStatus(NamedTuple):
    type: IndexKind
    bytes: int


@dataclass(frozen=True)
class IndexGoal:
    kind: IndexKind
    recall: float
    serves_text: bool
    seen: tuple[QueryKind, ...] = ()  # the kinds for which enough of users' own queries are at hand
