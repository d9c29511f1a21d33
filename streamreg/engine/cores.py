"""How many cores the process may use."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path


def usable_cores() -> int:
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    return min(cores, quota_cores() or cores)


@cache
def quota_cores(root: Path = Path("/")) -> int | None:
    """The tightest CPU quota on the process's control group or one above it, rounded up."""
    quotas = []
    for folder in _control_groups(root):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):  # No limit is "max" in version 2, and -1 in 1.
                words = (word for name in names for word in (folder / name).read_text().split())
                time, period = map(int, words)
                if time > 0:
                    quotas.append(math.ceil(time / period))
    return min(quotas, default=None)


def _control_groups(root: Path) -> Iterator[Path]:
    with suppress(OSError, ValueError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                # A container may see its own group at the top, under the host's path for it.
                group = Path(path.lstrip("/"))
                top = root / "sys/fs/cgroup" / controllers
                yield from (top / each for each in (group, *group.parents))
