"""Refuses a job that could not fit in this machine's memory."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from credent.errors import FitError


def _group_limits(root: Path) -> Iterator[int]:
    """Linux's limits on this process's control group and those above it, as in a container or a batch job."""
    for line in (root / "proc/self/cgroup").read_text().splitlines():
        _, controller, group = line.split(":", 2)
        if name := {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controller):
            for folder in (own := Path(group.lstrip("/")), *own.parents):
                # A container does not see the groups above it, and no limit is written as "max".
                with suppress(OSError, ValueError):
                    yield int((root / "sys/fs/cgroup" / controller / folder / name).read_text())


@cache
def usable_memory(root: Path = Path("/")) -> float:
    limits = [
        os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else math.inf
    ]
    with suppress(OSError):
        limits += _group_limits(root)
    return min(limits)


def require_memory(subject: str, needed: float, remedy: str = "Ask for fewer draws or chains.") -> None:
    available = usable_memory()
    if needed > available:
        raise FitError(
            f"{subject} need about {needed / 1e9:,.1f} GB, and this machine has {available / 1e9:,.1f} GB "
            f"for this process. {remedy}"
        )
