"""Image search by picture or phrase. `Client` talks to a running server, and `open` needs none."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

# These libraries report usage, or fetch code, unless told otherwise before their import. Child processes inherit this.
os.environ.update(
    OPENVINO_TELEMETRY_OPTOUT="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    USE_HUB_KERNELS="0",
    DISABLE_SAFETENSORS_CONVERSION="1",
)

from likelens.errors import LikelensError
from likelens.version import __version__ as __version__

if TYPE_CHECKING:
    from likelens.client import Client
    from likelens.client.asynchronous import AsyncClient
    from likelens.client.opening import open as open

__all__ = ["AsyncClient", "Client", "LikelensError"]  # without `open`, which `import *` would put over Python's own
_MODULES = {"AsyncClient": "client.asynchronous", "Client": "client", "open": "client.opening"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'likelens' has no attribute {name!r}")
    return getattr(import_module(f"likelens.{_MODULES[name]}"), name)  # on demand, so that `likelens --help` is instant


def __dir__() -> list[str]:
    return [*__all__, "open"]
