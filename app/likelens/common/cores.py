"""How many threads are worth running."""

import math
import os
from functools import cache
from pathlib import Path


@cache
def available_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The cores that this process may use, within a container's CPU limit and LIKELENS_CORES."""
    cores = os.process_cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):  # cgroup versions 2 and 1
        if (cgroup / files[0]).exists():
            quota, period = " ".join((cgroup / name).read_text() for name in files).split()
            if quota not in ("max", "-1"):
                cores = min(cores, math.ceil(int(quota) / int(period)))
    return min(cores, max(1, int(os.environ.get("LIKELENS_CORES") or cores)))
