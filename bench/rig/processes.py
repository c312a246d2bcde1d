"""What processes and the host have used, from /proc."""

import contextlib
import os
import time
from collections.abc import Iterable, Mapping
from pathlib import Path

KTHREADD = 2
TICKS_PER_S = os.sysconf("SC_CLK_TCK")


def kib(path: Path | str) -> dict[str, int]:
    """The sizes in a file such as /proc/meminfo or /proc/PID/status."""
    rows = (line.split() for line in Path(path).read_text().splitlines())
    return {row[0].rstrip(":"): int(row[1]) for row in rows if row[-1] == "kB"}


def children(pid: int) -> list[int]:
    found: list[int] = []
    for thread in os.listdir(f"/proc/{pid}/task"):
        with contextlib.suppress(OSError):  # It has just ended.
            found += map(int, Path(f"/proc/{pid}/task/{thread}/children").read_text().split())
    return found


def cpu_seconds(pid: int) -> float:
    """Of all the process's threads, those that have ended too."""
    return time.clock_gettime(~pid << 3 | 2)  # The id that clock_getcpuclockid() makes.


def threads_cpu_seconds(pid: int, word: str) -> float:
    """Of the process's threads that have this word in their names."""
    total_ns = 0
    for thread in Path(f"/proc/{pid}/task").iterdir():
        with contextlib.suppress(OSError):
            if word in (thread / "comm").read_text():
                total_ns += int((thread / "schedstat").read_text().split()[0])
    return total_ns / 1e9


def family_cpu_seconds(pid: int) -> float:
    """With that of its children, alive or reaped."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    total = cpu_seconds(pid) + (int(fields[13]) + int(fields[14])) / TICKS_PER_S
    for child in children(pid):
        with contextlib.suppress(OSError):
            total += cpu_seconds(child)
    return total


def host_cpu_seconds() -> float:
    """The time for which any CPU was busy, to the kernel's tick."""
    ticks = list(map(int, Path("/proc/stat").read_text().split()[1:8]))
    return (sum(ticks) - ticks[3] - ticks[4]) / TICKS_PER_S


class CpuMeter:
    """CPU time by name since it was made. Only Postgres is counted with its children."""

    def __init__(self, pids: Mapping[str, int]) -> None:
        self._pids = pids
        self._before, self._host_before = self._now(), host_cpu_seconds()

    def _now(self) -> dict[str, float]:
        return {
            name: family_cpu_seconds(pid) if name == "postgres" else cpu_seconds(pid)
            for name, pid in self._pids.items()
        }

    def read(self) -> dict[str, float]:
        return {name: now - self._before[name] for name, now in self._now().items()}

    def read_with_rest(self) -> dict[str, float]:
        """Adds what the host spent otherwise: sandboxes, helper programs, the kernel's threads."""
        named = self.read()
        rest = host_cpu_seconds() - self._host_before - sum(named.values())
        return {**named, "all else": max(rest, 0)}


def cpu_seconds_of(pids: Iterable[int]) -> float:
    total = 0.0
    for pid in pids:
        with contextlib.suppress(OSError):
            total += cpu_seconds(pid)
    return total


class KernelMeter:
    """The CPU time of the kernel's threads since it was made."""

    def __init__(self) -> None:
        self._before = self._now()

    @staticmethod
    def _now() -> dict[int, float]:
        return {pid: cpu_seconds_of([pid]) for pid in children(KTHREADD)}

    def read(self) -> float:
        return sum(max(now - self._before.get(pid, 0), 0) for pid, now in self._now().items())
