"""The CPU quota of this process's Linux control groups, which `docker run --cpus` and Kubernetes limits set."""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath


@cache
def read_cpu_quota(root: Path = Path("/")) -> int | None:
    """Return the smallest quota of the process's cgroups and their ancestors, under cgroup v1 or v2.

    Parameters
    ----------
    root : Path
        The directory that holds `proc` and `sys`.

    Returns
    -------
    int or None
        The quota in cores, rounded up, or None if there is none.
    """
    core_counts = []
    for paths in _list_quota_files(root):
        with suppress(OSError, ValueError):  # The files are absent, or the quota is "max".
            quota, period = (int(word) for path in paths for word in path.read_text().split())
            if quota > 0:
                core_counts.append(math.ceil(quota / period))
    return min(core_counts, default=None)


def _list_quota_files(root: Path) -> Iterator[list[Path]]:
    """For each cgroup, yield the files that hold its quota and its period."""
    try:
        lines = (root / "proc/self/cgroup").read_text(errors="surrogateescape").splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, cgroup = line.split(":", 2)
        if not controllers:
            mount, names = root / "sys/fs/cgroup", ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mount, names = root / "sys/fs/cgroup/cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        # A container may see the host's path for its cgroup, while the cgroup itself is mounted at the top.
        path = PurePosixPath(cgroup.lstrip("/"))
        for directory in (path, *path.parents):
            yield [mount / directory / name for name in names]
