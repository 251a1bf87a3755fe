"""Who may do what. It is decided from the headers, before any body is read."""

import hmac
import ipaddress
import re
import time
from typing import NamedTuple

from anyio import CapacityLimiter, to_thread
from starlette.datastructures import Headers, QueryParams

from likelens.errors import Forbidden, InvalidInput, Unauthorized
from likelens.schemas.keys import KEY_PREFIX, KeyRole
from likelens.server.routing import Role, Rule
from likelens.service.access.grants import FULL_ACCESS, NO_ACCESS, Grant
from likelens.service.access.keys import KeyRing
from likelens.settings import Settings


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def check_exposure(settings: Settings) -> None:
    if settings.api_key or settings.read_only_key:
        return
    if "*" in settings.allowed_origins:
        raise InvalidInput(
            "key_required",
            "Refusing to allow every origin without an API key, as any web page could read and delete your data. "
            "Name the origins, or set LIKELENS_API_KEY.",
        )
    if not is_loopback(settings.host):
        raise InvalidInput(
            "key_required",
            f"Refusing to listen on {settings.host} without an API key, as anyone could read and delete your data. "
            "Set LIKELENS_API_KEY.",
        )


class Caller(NamedTuple):
    role: Role
    grant: Grant


ANONYMOUS = Caller(Role.NOBODY, NO_ACCESS)
ROLES: dict[KeyRole, Role] = {"search": Role.SEARCHER, "read": Role.READER, "write": Role.WRITER}


class Access:
    def __init__(self, settings: Settings, owner_key: str, stored_keys: KeyRing) -> None:
        keys = ((settings.api_key, Role.ADMIN), (settings.read_only_key, Role.READER))
        self._roles = [(key.get_secret_value().encode(), role) for key, role in keys if key]
        self._has_keys = bool(self._roles)
        self._roles.append((owner_key.encode(), Role.OWNER))
        self._hosts = {host.lower() for host in settings.allowed_hosts}
        self._origins = set(settings.allowed_origins)
        self._stored_keys, self._refresh_threads = stored_keys, CapacityLimiter(1)

    async def admit(self, rule: Rule, headers: Headers, query: QueryParams) -> Caller:
        scheme, _, bearer = headers.get("authorization", "").partition(" ")
        offered = (bearer.strip() if scheme.lower() == "bearer" else headers.get("x-api-key", "")).encode("latin-1")
        if not offered and "key" in (rule.parameters or ()) and "key" in query:
            caller = await self._authenticate(query["key"].encode(), rule, headers)
            if caller.role is not Role.SEARCHER:  # URLs end up in logs, so only a public key may be in one
                raise Unauthorized("key_required", "The query parameter `key` takes only a valid search key.")
        else:
            caller = await self._authenticate(offered, rule, headers)
        if caller.role >= rule.role:
            return caller
        match caller.role:
            case Role.NOBODY:
                raise Unauthorized("key_required", "Send a valid API key as `Authorization: Bearer KEY`.")
            case Role.SEARCHER:
                raise Forbidden("search_only_key", "This key may only search, identify, count facets and fetch images.")
            case Role.READER:
                raise Forbidden("read_only_key", "This key may only read.")
        raise Forbidden(
            "admin_key_required",
            "Managing keys needs LIKELENS_API_KEY. The data directory's owner can also run `likelens keys`.",
        )

    async def _authenticate(self, secret: bytes, rule: Rule, headers: Headers) -> Caller:
        role = max((role for key, role in self._roles if hmac.compare_digest(key, secret)), default=Role.NOBODY)
        if role is not Role.NOBODY:
            return Caller(role, Grant("read") if role is Role.READER else FULL_ACCESS)
        keys, is_open = self._stored_keys, rule.role is Role.NOBODY
        # An open route never waits for the store, whose outage /health must report.
        if secret.startswith(KEY_PREFIX.encode()) and not is_open:
            if keys.is_stale or not keys.find_cached(secret):  # another replica may just have created it
                await self._refresh_keys()
            if not (key := keys.find_cached(secret)):
                return ANONYMOUS
            key.check_expiry()
            key.spend_tokens(rule.cost, time.monotonic())
            return Caller(ROLES[key.info.role], key.grant)
        if self._has_keys:
            return ANONYMOUS
        self._refuse_other_sites(headers, is_open)
        if keys.is_stale and not is_open:
            await self._refresh_keys()
        # A stored key would restrict nothing if leaving it out gave full access.
        return Caller(Role.WRITER, FULL_ACCESS) if keys.is_empty else ANONYMOUS

    async def _refresh_keys(self) -> None:
        await to_thread.run_sync(self._stored_keys.refresh, time.monotonic(), limiter=self._refresh_threads)

    def _refuse_other_sites(self, headers: Headers, is_open: bool) -> None:
        """With no key, any web page could reach the server. Checking Host also defeats DNS rebinding."""
        host = headers.get("host", "")
        name = re.sub(r":\d*$", "", host).strip("[]").lower()
        if not (is_loopback(name) or name in self._hosts):
            raise Forbidden(
                "host_not_allowed", "Reach this server as localhost, set an API key, or use --allowed-hosts."
            )
        if (origin := headers.get("origin")) in self._origins:
            return
        foreign = origin is not None and origin.partition("://")[2].lower() != host.lower()
        if foreign or (not is_open and headers.get("sec-fetch-site", "none") not in ("none", "same-origin")):
            raise Forbidden(
                "origin_not_allowed", "This site's pages may not use the server. See LIKELENS_ALLOWED_ORIGINS."
            )
