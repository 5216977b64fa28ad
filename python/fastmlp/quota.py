"""The CPU time that Linux's cgroups allow this process, which OpenMP does not look at."""

from __future__ import annotations

import math
import os
from contextlib import suppress


def core_quota(membership: str = "/proc/self/cgroup", mount: str = "/sys/fs/cgroup") -> int | None:
    """The tightest quota of the process's cgroups and their ancestors, in cores, rounded up."""
    quotas = []
    for line in _read(membership).splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        # Version 2 has no controller names, and keeps the quota and the period in one file.
        files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
        parts = path.strip("/").split("/")
        for depth in range(len(parts) + 1):
            folder = os.path.join(mount, controllers, *parts[:depth])
            words = " ".join(_read(os.path.join(folder, name)) for name in files).split()
            if len(words) == 2 and words[0].isdigit():  # "max" and -1 mean no limit
                quotas.append(math.ceil(int(words[0]) / int(words[1])))
    return min(quotas, default=None)


def _read(path: str) -> str:
    with suppress(OSError), open(path, errors="replace") as file:
        return file.read()
    return ""
