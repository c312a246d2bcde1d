"""The first Python command on a node that has nothing of the image, beside a pull and unpack.

The image is `python` plus this machine's libraries, up to 1 GB. The pull is `curl | tar xz` through
the same limited link, followed by a chroot, so it pays for no container. Then a 100 MB workspace is
added as a layer, beside unpacking its tar.gz.
"""

import itertools
import os
import shutil
import statistics
import subprocess
import tarfile
import time
from pathlib import Path

from rig import Bench, Stack, seconds
from rig.slow_store import SlowStore
from rig.stack import CACHE

COMMAND = ["/usr/bin/python3", "-c", "import json, subprocess, unittest; print('ready')"]
MB = 1_000_000
LINK_MB_PER_S = 100
REQUEST_DELAY_S = 0.002


def fill(archive: Path, top: str, source: Path, size_bytes: int) -> None:
    """Appends real files, the same ones again if need be, until the archive has that size."""
    files = [path for path in sorted(source.rglob("*")) if path.is_file() and not path.is_symlink()]
    with tarfile.open(archive, "a", dereference=True) as stream:
        for number, path in enumerate(itertools.cycle(files)):
            if stream.offset >= size_bytes:
                return
            stream.add(path, f"{top}/{number // 100}/{number}")


def compress(source: Path, target: Path) -> None:
    with target.open("wb") as stream:
        subprocess.run(["gzip", "-c", source], stdout=stream, check=True)


def disk_bytes(folder: Path) -> int:
    return int(subprocess.check_output(["du", "-sB1", folder]).split()[0])


class Node(Stack):
    @property
    def cache(self) -> Path:
        return next(self.home.glob("*/*/images/cache"))

    def make_cold(self) -> None:
        self.cli("down")
        shutil.rmtree(self.cache)
        self.cli("up")
        self.first_result("busybox", [], ["true"])

    def first_result(self, image: str, layers: list[str], command: list[str]) -> float:
        with self.job() as job:
            episode = job.episode("e")
            began = time.perf_counter()
            result = episode.sandbox(image, layers=layers).run(command)
            took = time.perf_counter() - began
        if not result.ok:
            raise RuntimeError(result.text)
        return took


def cold_start(bench: Bench, work: Path, store: SlowStore, node: Node) -> None:
    image, root = work / "image.tar", work / "root"
    shutil.copy(CACHE / "images/python.tar", image)
    fill(image, "opt/libraries", Path("/usr/lib"), bench.count(1024) * MB)
    compress(image, store.folder / "_image")
    node.cli("image", "import", image, "large")
    root.mkdir()
    os.sync()

    pull = [
        "sh",
        "-c",
        'curl -sSf --noproxy "*" "$0" | tar xz -C "$1"',
        f"{store.url}/image",
        str(root),
    ]
    store.sent_bytes = 0
    pull_s = seconds(lambda: subprocess.run(pull, check=True))
    pull_s += seconds(lambda: subprocess.check_output(["chroot", root, *COMMAND]))
    rows = {"Pull and unpack": (pull_s, store.sent_bytes, disk_bytes(root))}
    shutil.rmtree(root)
    for label in ("A cold node", "A cold node, with an earlier start's profile"):
        node.make_cold()
        store.sent_bytes, before = 0, disk_bytes(node.cache)
        took = node.first_result("large", [], COMMAND)
        time.sleep(6)  # Prefetching counts too, and the profile is saved.
        rows[label] = (took, store.sent_bytes, disk_bytes(node.cache) - before)

    bench.table(
        [f"An image of {image.stat().st_size / MB:,.0f} MB", "Seconds", "MB fetched", "MB written"],
        [(label, took, got / MB, written / MB) for label, (took, got, written) in rows.items()],
    )
    pulled, lazy, _ = rows.values()
    time_share, fetched_share, written_share = (a / b for a, b in zip(lazy, pulled, strict=True))
    bench.target("A cold node, times sooner than a pull", 1 / time_share, at_least=5)
    bench.target("Fetched, % of the pull's bytes", 100 * fetched_share, at_most=15)
    bench.target("Written, % of the pull's bytes", 100 * written_share, at_most=20)


def workspace(bench: Bench, work: Path, node: Node) -> None:
    rounds = bench.count(5)
    plain, packed = work / "workspace.tar", work / "workspace.tar.gz"
    fill(plain, "workspace", Path("/usr/include"), bench.count(100) * MB)
    compress(plain, packed)
    for number in range(rounds):
        fill(plain, f"round-{number}", Path("/usr/include"), plain.stat().st_size + 1)
        node.cli("image", "import", plain, f"workspace-{number}")
    node.make_cold()
    command = ["test", "-s", "/workspace/0/0"]
    unpack_s, added_s = [], []
    for number in range(rounds):
        (target := work / f"unpacked-{number}").mkdir()
        began = time.perf_counter()
        subprocess.run(["tar", "xzf", packed, "-C", target], check=True)
        unpack_s.append(time.perf_counter() - began)
        bare = node.first_result("busybox", [], ["true"])
        added_s.append(node.first_result("busybox", [f"workspace-{number}"], command) - bare)
    unpack, added = statistics.median(unpack_s), max(statistics.median(added_s), 0.001)
    bench.remark(
        f"`tar xzf` of the workspace takes {unpack * 1000:.0f} ms. As a layer that the node lacks, "
        f"it adds {added * 1000:.0f} ms to a start."
    )
    bench.target("A workspace as a layer, times faster than `tar xzf`", unpack / added, at_least=10)


def measure(bench: Bench) -> None:
    with bench.folder() as work:
        (work / "store").mkdir()
        store = SlowStore(work / "store", LINK_MB_PER_S * MB, REQUEST_DELAY_S)
        settings = {"store.url": "s3://bench", "store.s3_endpoint": store.url}
        with bench.new_stack({**settings, "images.profile_time": 5}) as stack:
            cold_start(bench, work, store, Node(stack.home))
            workspace(bench, work, Node(stack.home))
