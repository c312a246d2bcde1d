"""Counts what a stack with one node holds, to find what it leaks."""

import contextlib
import os
from pathlib import Path

from rig import host_memory, processes
from rig.stack import Stack

CGROUPS = Path("/sys/fs/cgroup")
SERVERS = ("kafka", "postgres")


def descendants(pid: int) -> list[int]:
    with contextlib.suppress(OSError):  # It has just ended.
        children = processes.children(pid)
        return children + [each for child in children for each in descendants(child)]
    return []


def _anonymous_mib(*pids: int) -> float:
    total = 0
    for pid in pids:
        with contextlib.suppress(OSError, KeyError):
            total += host_memory.anonymous_kib(pid)
    return total / 1024


def _descriptors(*pids: int) -> int:
    total = 0
    for pid in pids:
        with contextlib.suppress(OSError):
            total += len(os.listdir(f"/proc/{pid}/fd"))
    return total


def _mounts(pid: int) -> int:
    return Path(f"/proc/{pid}/mountinfo").read_text().count("\n")


def _cgroups_of_host() -> int:
    """With those that were removed, and that the kernel still keeps for pages charged to them."""
    if (CGROUPS / "cgroup.stat").exists():
        counts = dict(line.split() for line in (CGROUPS / "cgroup.stat").read_text().splitlines())
        return int(counts["nr_descendants"]) + int(counts["nr_dying_descendants"])
    rows = (line.split() for line in Path("/proc/cgroups").read_text().splitlines()[1:])
    return sum({row[1]: int(row[2]) for row in rows}.values())


class Census:
    def __init__(self, stack: Stack) -> None:
        self.pids = stack.pids()
        # Only the node's own mount namespace has the disk pool.
        self.state = Path(f"/proc/{self.pids['keeper']}/root{stack.home.resolve()}/nodes/node-1")
        folder = (self.state / "containers").stat()
        self._cgroup = f"dsec-{folder.st_dev:x}-{folder.st_ino:x}"
        self._cgroup_folders = [
            Path(parent, self._cgroup)
            for parent, folders, _ in os.walk(CGROUPS)
            if self._cgroup in folders
        ]
        assert self._cgroup_folders, f"the node has no cgroup {self._cgroup}"

    def _state_folder(self) -> dict[str, float]:
        """Leaves out the images, which are a cache with a bound of its own."""
        pool = self.state / "containers/pool"
        entries, size = len(os.listdir(pool)), 0
        for parent, folders, files in os.walk(self.state):
            folders[:] = set(folders) - {"pool", "layers", "fuse", "cache"}
            entries += len(folders) + len(files)
            for name in set(files) - {"pool.img"}:
                with contextlib.suppress(FileNotFoundError):
                    size += os.lstat(f"{parent}/{name}").st_blocks * 512
        volume = os.statvfs(pool)
        return {
            "Files: state folder": entries,
            "Disk: state folder": size / 2**20,
            "Disk: pool": (volume.f_blocks - volume.f_bfree) * volume.f_frsize / 2**20,
        }

    def take(self) -> dict[str, float]:
        """Each name is "Kind: part". Sizes are in MiB."""
        pids = {**self.pids, "client": os.getpid()}
        postgres = descendants(pids["postgres"])
        services = (pid for name, pid in self.pids.items() if name != "postgres")
        children = [child for pid in services for child in descendants(pid)]
        kernel = processes.kib("/proc/meminfo")
        return {
            **{f"Descriptors: {n}": _descriptors(pid) for n, pid in pids.items()},
            "Descriptors: children of services": _descriptors(*children),
            "Mounts: node": _mounts(pids["keeper"]),
            "Mounts: host": _mounts(os.getpid()),
            "Cgroups: node": sum(1 for top in self._cgroup_folders for _ in os.walk(top)),
            "Cgroups: host, with the dying": _cgroups_of_host(),
            "Processes: children of services": len(children),
            **self._state_folder(),
            **{f"Memory: {n}": _anonymous_mib(pid) for n, pid in pids.items() if n not in SERVERS},
            "Memory: children of services": _anonymous_mib(*children),
            "Servers' memory: kafka": _anonymous_mib(pids["kafka"]),
            "Servers' memory: postgres": _anonymous_mib(pids["postgres"], *postgres),
            "Servers' memory: kernel": (kernel["SUnreclaim"] + kernel["Percpu"]) / 1024,
        }
