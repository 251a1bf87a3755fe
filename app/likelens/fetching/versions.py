"""A stamp for a download, with which a later request can ask whether the file has changed (RFC 9110, section 13)."""

import re
from email.message import Message
from email.utils import parsedate_tz

import httpx

from likelens.fetching.urls import parse
from likelens.schemas.sources import origin_digest

_STAMP = re.compile(r"url:(\w+):(\w+):(If-None-Match|If-Modified-Since):([!-~][ -~]{0,500})", re.ASCII)
# The parameters that change with each presigned URL of one object: on S3, Cloud Storage and CloudFront, and on Azure.
_SIGNING_PARAMETER = re.compile(r"x-(?:amz|goog)-[\w-]+|awsaccesskeyid|expires|policy|signature|sig|sk?[et]")
_EXPIRY_PARAMETERS = frozenset(("x-amz-expires", "x-goog-expires", "expires", "policy", "se"))
_SIGNATURE_PARAMETERS = frozenset(("x-amz-signature", "x-goog-signature", "signature", "sig"))


def stamp_of(asked: str, answering: httpx.URL, headers: Message) -> str | None:
    """None if the host offers no way to ask. `answering` is where the redirects have led."""
    if "etag" in headers:
        condition = f"If-None-Match:{headers['etag']}"
    elif (modified := parsedate_tz(headers.get("last-modified", ""))) and modified != parsedate_tz(
        headers.get("date", "")
    ):
        condition = f"If-Modified-Since:{headers['last-modified']}"  # or it could change again within that second
    else:
        return None
    stamp = f"url:{origin_digest(asked)}:{_hash_target(asked, answering)}:{condition}"
    return stamp if _STAMP.fullmatch(stamp) else None


def is_stamp_of(url: str, stamp: str | None) -> bool:
    return bool((parts := _STAMP.fullmatch(stamp or "")) and parts[1] == origin_digest(url))


def get_conditional_headers(stamp: str | None, requested_url: str, target: httpx.URL) -> dict[str, str]:
    """Empty unless `target` gave the stamp's validator: a redirect from `requested_url` may now lead elsewhere."""
    parts = _STAMP.fullmatch(stamp or "")
    return {parts[3]: parts[4]} if parts and parts[2] == _hash_target(requested_url, target) else {}


def _hash_target(requested_url: str, target: httpx.URL) -> str:
    """The query counts only after a redirect, because a stamp also holds the digest of the whole `requested_url`."""
    query = "" if target == parse(requested_url) else f"?{_strip_signature(target)}"
    return origin_digest(f"{target.netloc.decode()}{target.path}{query}")[:8]


def _strip_signature(url: httpx.URL) -> str:
    """Return the query of `url`, without the parameters that sign it if it is presigned."""
    parameters = [(parameter.partition("=")[0].lower(), parameter) for parameter in url.query.decode().split("&")]
    names = {name for name, _ in parameters}
    is_presigned = names & _SIGNATURE_PARAMETERS and names & _EXPIRY_PARAMETERS
    return "&".join(text for name, text in parameters if not (is_presigned and _SIGNING_PARAMETER.fullmatch(name)))
