"""MicroVMs: a start from the template against a cold boot, and layers by DAX against virtio-blk.

Starts are timed from the Python call until it returns, and until the
first command's result. Memory is the sum of the QEMU processes' proportional set sizes after each
guest has read the same file. That counts the mapped layer once for DAX, and leaves out the host's
cache of it for virtio-blk.
"""

import contextlib
import os
import secrets
import statistics
import time
from pathlib import Path

import dsec
from rig import Bench, Stack, processes

MEMORY_MB = 512
DEFAULT_MEMORY_MB = 2048
SETTLE_S = 5  # Guests report free pages every 2 s.


def restart_with(stack: Stack, settings: dict[str, object]) -> None:
    stack.cli("down")
    stack.configure(settings)
    stack.cli("up")


def time_starts(job: dsec.Job, rounds: int) -> tuple[float, float]:
    """The medians of both times, in seconds. An untimed start comes first."""
    times = []
    for _ in range(1 + rounds):
        episode = job.episode(secrets.token_hex(8))
        began = time.perf_counter()
        box = episode.sandbox("python", backend="microvm", memory_mb=MEMORY_MB)
        started = time.perf_counter()
        assert box.run(["true"]).ok
        times.append((started - began, time.perf_counter() - began))
        episode.end()
    starts, results = zip(*times[1:], strict=True)
    return statistics.median(starts), statistics.median(results)


def proportional_mb(boxes: list[dsec.Sandbox]) -> float:
    total_kb = 0
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if any(f"/{box.id}/" in (process / "cgroup").read_text() for box in boxes):
                total_kb += processes.kib(process / "smaps_rollup")["Pss"]
    return total_kb / 1024


def weigh_readers(job: dsec.Job, guests: int, memory_mb: int) -> float:
    """The guests' memory after they have read."""
    episode = job.episode(secrets.token_hex(8))
    boxes = [
        episode.sandbox(
            "busybox",
            name=f"reader-{number}",
            layers=["data"],
            backend="microvm",
            memory_mb=memory_mb,
        )
        for number in range(guests)
    ]
    for box in boxes:
        assert "+0 records in" in box.run("dd if=/data of=/dev/null bs=1M").text
    time.sleep(SETTLE_S)
    loaded = proportional_mb(boxes)
    episode.end()
    return loaded


def measure(bench: Bench) -> None:
    guests, sizes = bench.count(8), (MEMORY_MB, DEFAULT_MEMORY_MB)
    with bench.new_stack({"stack.images": "busybox python"}) as stack, bench.folder() as data:
        (data / "data").write_bytes(os.urandom(bench.count(200) << 20))
        stack.cli("image", "import", data, "data")
        with stack.job() as job:
            clone = time_starts(job, bench.count(15))
            dax = {size: weigh_readers(job, guests, size) for size in sizes}
        restart_with(stack, {"vm.templates": 0})
        with stack.job() as job:
            cold = time_starts(job, bench.count(5))
        restart_with(stack, {"vm.templates": len(sizes), "vm.dax": "false"})
        with stack.job() as job:
            disks = {size: weigh_readers(job, guests, size) for size in sizes}

    rows = [("A cold boot", *cold), ("From the template", *clone)]
    bench.table(["Median, s", "Until started", "Until the first result"], rows)
    bench.table(
        ["`memory_mb`", "virtio-blk, MiB", "DAX, MiB"], [(s, disks[s], dax[s]) for s in sizes]
    )
    bench.target("From the template, times faster than a cold boot", cold[0] / clone[0], at_least=8)
    for size in sizes:
        saved = 100 * (1 - dax[size] / disks[size])
        bench.target(f"Memory saved by DAX with `memory_mb={size}`, %", saved, at_least=50)
