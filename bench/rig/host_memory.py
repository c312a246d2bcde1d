"""Where the host's memory is, the kernel's included."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from rig import processes

PAGE_KIB = os.sysconf("SC_PAGE_SIZE") // 1024
GAPS = "Free objects within the slabs"


def _free_on_cpus_kib() -> int:
    """Each CPU keeps a list of free pages, up to hundreds of MiB, that MemFree leaves out."""
    counts = re.findall(r"^\s+count:\s+(\d+)$", Path("/proc/zoneinfo").read_text(), re.MULTILINE)
    return PAGE_KIB * sum(map(int, counts))


def _slabs_kib() -> list[tuple[str, int, int]]:
    """Each cache's name, and its objects in use and free. Empty if the kernel does not tell."""
    path = Path("/proc/slabinfo")
    rows = (line.split() for line in path.read_text().splitlines()[2:]) if path.exists() else ()
    return [
        (name, int(used) * int(size) // 1024, (int(total) - int(used)) * int(size) // 1024)
        for name, used, total, size, *_ in rows
    ]


def anonymous_kib(pid: int) -> int:
    return processes.kib(f"/proc/{pid}/status")["RssAnon"]


def taken_kib(pids: Mapping[str, int] | None = None) -> dict[str, int]:
    """All memory that is not free, in parts that add up but for GAPS.

    The processes named get a part each."""
    info = processes.kib("/proc/meminfo")
    named = {f"Anonymous: {name}": anonymous_kib(pid) for name, pid in (pids or {}).items()}
    parts = {
        "Slab": info["Slab"],
        "Per-CPU": info["Percpu"],
        "Page tables": info["PageTables"],
        "Kernel stacks": info["KernelStack"],
        "Page cache": info["Cached"] + info["Buffers"],
        **named,
        "Anonymous: all else": info["AnonPages"] - sum(named.values()),
    }
    taken = info["MemTotal"] - info["MemFree"] - _free_on_cpus_kib()
    gaps = sum(free for _, _, free in _slabs_kib())
    return {**parts, "Other pages of the kernel": taken - sum(parts.values()), GAPS: gaps}


def growth_kib(before: Mapping[str, int], after: Mapping[str, int], count: int) -> dict[str, float]:
    """For each of `count`. Evicting page cache is no credit, nor is filling the slabs' gaps."""
    growth = {part: (after[part] - before[part]) / count for part in before}
    growth["Slab"] -= min(growth.pop(GAPS), 0.0)
    return {**growth, "Page cache": max(growth["Page cache"], 0.0)}


def slabs_kib() -> dict[str, int]:
    """In use, by cache."""
    return {name: used for name, used, _ in _slabs_kib()}
