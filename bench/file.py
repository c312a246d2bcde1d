"""A large file into a sandbox and out, beside a plain copy through a loopback socket.

The plain copy reads a file, sends it to another process over TCP, and writes it there. Nothing is
synced. Growth is a process's peak resident memory during the transfers, less what it had before.
"""

import multiprocessing
import os
import socket
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path

import dsec
from rig import Bench, Stack, seconds

BLOCK_BYTES = 1 << 20


def pump(
    read_into: Callable[[memoryview], int | None], write: Callable[[memoryview], object]
) -> None:
    block = memoryview(bytearray(BLOCK_BYTES))
    while size := read_into(block):
        write(block[:size])


def receive_files(listener: socket.socket, target: Path) -> None:
    while True:
        with listener.accept()[0] as peer, target.open("wb") as file:
            pump(peer.recv_into, file.write)


def send_file(source: Path, address: tuple[str, int]) -> None:
    with socket.create_connection(address) as peer, source.open("rb", buffering=0) as file:
        pump(file.readinto, peer.sendall)
        peer.shutdown(socket.SHUT_WR)
        peer.recv(1)


def status_mib(status: str, key: str) -> float:
    return int(status.partition(f"{key}:")[2].split()[0]) / 1024


def watch_memory(stack: Stack, box: dsec.Sandbox) -> Callable[[], dict[str, float]]:
    """Returns what tells the growth of each process from now on."""
    folders = {
        "client": Path("/proc/self"),
        "lifecycle": Path(f"/proc/{stack.pids()['lifecycle']}"),
    }
    for folder in folders.values():
        (folder / "clear_refs").write_text("5")  # Resets the peak.

    def read(key: str) -> dict[str, float]:
        texts = {name: (folder / "status").read_text() for name, folder in folders.items()}
        texts["init"] = box.read("/proc/1/status").decode()
        return {name: status_mib(text, key) for name, text in texts.items()}

    before = read("VmRSS")
    return lambda: {name: peak - before[name] for name, peak in read("VmHWM").items()}


def touch_memory(folder: Path, megabytes: int) -> None:
    """In a virtual machine, the first use of a page can cost more than the copy into it. Without
    this, whichever contestant does not follow a deletion pays for that alone."""
    with tempfile.TemporaryFile(dir=folder) as file:
        block = bytes(10**6)
        file.writelines(block for _ in range(megabytes))


def compare(bench: Bench, stack: Stack, folder: Path) -> None:
    megabytes = bench.count(1000)
    source, target = folder / "source", folder / "target"
    with source.open("wb") as file:
        block = os.urandom(10**6)
        file.writelines(block for _ in range(megabytes))
    listener = socket.create_server(("127.0.0.1", 0))
    receiver = multiprocessing.get_context("fork").Process(
        target=receive_files, args=(listener, target), daemon=True
    )
    receiver.start()
    speeds: dict[str, list[float]] = {"Plain copy": [], "`upload`": [], "`download`": []}

    def time(name: str, action: Callable[..., object], *arguments: object) -> None:
        os.sync()
        touch_memory(folder, megabytes)
        speeds[name].append(megabytes / seconds(action, *arguments))

    with listener, stack.client() as client, client.sandbox("busybox") as box:
        growth = watch_memory(stack, box)
        for _ in range(bench.count(7)):
            time("Plain copy", send_file, source, listener.getsockname())
            target.unlink()
            time("`upload`", box.upload, source, "/big")
            time("`download`", box.download, "/big", target)
            assert target.stat().st_size == source.stat().st_size
            target.unlink()
            box.remove("/big")
        grown = growth()
    receiver.kill()
    receiver.join()

    median = {name: statistics.median(values) for name, values in speeds.items()}
    bench.table(["", "MB/s, median"], median.items())
    for name in "`upload`", "`download`":
        share = median[name] / median["Plain copy"]
        bench.target(f"{name}, share of the plain copy's speed", share, at_least=0.5)
    bench.target("Growth of the client, `lifecycle` or init, MiB", max(grown.values()), at_most=64)


def measure(bench: Bench) -> None:
    with bench.stack() as stack, bench.folder() as folder:
        compare(bench, stack, folder)
