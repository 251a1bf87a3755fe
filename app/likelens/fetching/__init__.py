"""Downloading images from URLs that anyone may have written."""

from likelens.fetching.addresses import is_public
from likelens.fetching.fetcher import Fetcher
from likelens.fetching.pauses import HostPaused
from likelens.fetching.urls import redact, without_credentials
from likelens.fetching.versions import is_stamp_of

__all__ = ["Fetcher", "HostPaused", "is_public", "is_stamp_of", "redact", "without_credentials"]
