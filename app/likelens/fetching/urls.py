"""Checking URLs, and making them fit to show."""

import re
from functools import lru_cache

import httpx

from likelens.errors import InvalidInput

_SCHEME = re.compile(r"(?:[a-z][a-z0-9+.-]*:)?/+|", re.IGNORECASE)
_HARMLESS = re.compile(
    r"(?:v|ver|version|id|product_id|image_id|sku|file|filename|image|img|w|h|width|height|size|scale|dpr|fit|crop|resize|auto"
    r"|format|fm|q|quality)=[\w.,%-]*",
    re.IGNORECASE | re.ASCII,
)
_OBJECT = re.compile(r"s3://[\w.-]+/[^?]*(?:\?[^=]*)?")  # in the name of an object, # and ? are plain characters
_HOST_AND_PORT = re.compile(r"(?:\[[^\]]*\]|[^:]*)(?::\d+)?")


def redact(url: str) -> str:
    """The URL without its credentials, query and fragment. It need not be a valid one."""
    url = url.strip()
    rest = _SCHEME.sub("", url, count=1)
    scheme = url.removesuffix(rest)
    authority = re.split(r"[/?#]", rest, maxsplit=1)[0]
    host = authority.rpartition("@")[2]
    # If this is not a host and a port, it is the start of a password with an unescaped / ? or # in it.
    rest = host + rest.removeprefix(authority) if _HOST_AND_PORT.fullmatch(host) else rest.rpartition("@")[2]
    return scheme + re.split(r"[?#]", rest, maxsplit=1)[0].encode(errors="replace").decode()


def without_credentials(url: str) -> str:
    """Like `redact`, but fit to follow. A secret can have any name, so only parameters known to be none are kept."""
    if _OBJECT.fullmatch(url):
        return url
    query = url.strip().partition("#")[0].partition("?")[2].split("&")
    kept = "&".join(each for each in query if _HARMLESS.fullmatch(each))
    return f"{redact(url)}?{kept}" if kept else redact(url)


@lru_cache(64)  # a request parses its URL again to check for a redirect
def parse(url: str, base: httpx.URL | None = None) -> httpx.URL:
    try:
        parsed = base.join(url) if base else httpx.URL(url.strip())
        valid = parsed.scheme in ("http", "https") and bool(parsed.host) and 0 <= (parsed.port or 0) < 2**16
    except httpx.InvalidURL, ValueError:
        valid = False
    if not valid:
        source = f", to which {redact(str(base))} redirects," if base else ""
        raise InvalidInput(
            "invalid_url", f"'{redact(url)}'{source} is not a valid URL. Give one that starts with http:// or https://."
        )
    return parsed
