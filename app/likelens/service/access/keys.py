"""Creating, revoking and recognising stored API keys."""

import hashlib
import math
import secrets
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from likelens import filters
from likelens.errors import NotFound, RateLimited, Unauthorized, Unavailable
from likelens.schemas.keys import KEY_PREFIX, CreatedKey, KeyInfo, KeyRequest
from likelens.service.access.grants import Grant
from likelens.store.tables.keys import Keys

CACHE_SECONDS = 2  # the longest that a key still works on one replica after another has revoked it


def hash_secret(secret: bytes) -> str:
    """A secret has 256 random bits, so it needs neither a salt nor a slow hash."""
    return hashlib.sha256(secret).hexdigest()


@dataclass
class StoredKey:
    """A key with this replica's token bucket for it. The bucket holds a minute's requests."""

    info: KeyInfo
    grant: Grant
    spent_tokens: float = 0
    refilled_at: float = 0

    @property
    def has_expired(self) -> bool:
        return self.info.expires_at is not None and self.info.expires_at <= time.time()

    def check_expiry(self) -> None:
        if self.has_expired:
            raise Unauthorized("key_expired", f"The API key with the id {self.info.id} has expired.")

    def spend_tokens(self, cost: float, now: float) -> None:
        """Only the event loop calls this, so it needs no lock."""
        if not (limit := self.info.rate_limit):
            return
        self.spent_tokens = max(0, self.spent_tokens - (now - self.refilled_at) * limit / 60)
        self.refilled_at = now
        if (excess := self.spent_tokens + cost - limit) > 0:
            raise RateLimited(f"This key's rate_limit is {limit} requests a minute.", math.ceil(60 * excess / limit))
        self.spent_tokens += cost


class KeyRing:
    """The store is the only truth. This keeps a copy, so that a request with a known key reads nothing."""

    def __init__(self, table: Keys) -> None:
        self._table, self._refreshing = table, threading.Lock()
        self._by_digest: dict[str, StoredKey] = {}
        self._read_at = self._failed_at = -math.inf
        self._failure: Unavailable | None = None
        self.on_change: Callable[[], None] = lambda: None

    @property
    def is_empty(self) -> bool:
        return not self._by_digest

    @property
    def is_stale(self) -> bool:
        return time.monotonic() - self._read_at > CACHE_SECONDS

    def find_cached(self, secret: bytes) -> StoredKey | None:
        return self._by_digest.get(hash_secret(secret))

    def refresh(self, since: float | None = None) -> None:
        """Read the store, unless another thread has begun to do so after the monotonic time `since`."""
        since = time.monotonic() if since is None else since
        with self._refreshing:
            if self._read_at > since:
                return
            if self._failure and self._failed_at > since:  # or waiting requests would each take a timeout in turn
                raise type(self._failure)(self._failure.code, self._failure.message)
            started_at = time.monotonic()
            try:
                self._read_keys()
            except Unavailable as error:
                self._failure, self._failed_at = error, time.monotonic()
                raise
            self._read_at = started_at

    def _read_keys(self) -> None:
        cached = self._by_digest
        if self._table.read_ids() != {key.info.id for key in cached.values()}:  # a key's row never changes
            self._by_digest = {
                digest: cached.get(digest) or StoredKey(info, Grant.from_key(info))
                for digest, info in self._table.read_all().items()
            }
            self.on_change()

    def list_search_grants(self) -> set[Grant]:
        self.refresh()
        return {key.grant for key in self._by_digest.values() if key.info.role == "search" and not key.has_expired}

    def list_keys(self) -> list[KeyInfo]:
        return list(self._table.read_all().values())

    def create_key(self, request: KeyRequest) -> CreatedKey:
        filters.parse(request.filter)
        secret = KEY_PREFIX + secrets.token_urlsafe(32)
        values = request.model_dump() | {"expires_at": request.expires_at and request.expires_at.timestamp()}
        info = KeyInfo(id=secrets.token_hex(6), created=time.time(), **values)
        self._table.add(hash_secret(secret.encode()), info)
        self.refresh()
        return CreatedKey(key=secret, **dict(info))

    def revoke_key(self, key_id: str) -> None:
        if not self._table.delete(key_id):
            # The message leaves out `key_id`, which may be a secret that was given by mistake.
            raise NotFound("key_not_found", "There is no key with this id. `likelens keys` lists the ids.")
        self.refresh()
