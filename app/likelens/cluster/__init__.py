"""Bulk embedding on a Ray cluster. Workers read, decode and embed; the server alone stores."""

import os
from importlib.util import find_spec

from likelens.common.extras import install_advice
from likelens.errors import InvalidInput

os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
if find_spec("ray") is None:
    raise InvalidInput("ray_not_installed", f"Ray is not installed. {install_advice('ray')}, here and on every node.")

from likelens.cluster.driver import IMAGES_A_BATCH, connected

__all__ = ["IMAGES_A_BATCH", "connected"]
