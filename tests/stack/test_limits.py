"""A container's limits, the memory that a pause gives back, and a node whose disk fills."""

import contextlib
import os
import secrets
import shlex
import subprocess
from pathlib import Path

import pytest

import dsec
from support import wait_until
from support.cgroups import cgroup_figure, cgroups_of

MIB = 1 << 20
on_both = pytest.mark.parametrize("runtime", ["runc", "direct"])

# Writes its checksum again on each SIGUSR1.
HOLDER = """
import os, signal, zlib
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
data = os.urandom(1 << 20) * 256
open("/pid", "w").write(str(os.getpid()))
while True:
    print(zlib.crc32(data), flush=True)
    signal.sigwait([signal.SIGUSR1])
"""


@on_both
@pytest.mark.cgroups
def test_cpus(stack, episode, runtime):
    small = episode.sandbox("busybox", runtime=runtime, cpus=0.25, qos="best_effort")
    assert small.run(["nproc"]).text == "1\n"
    assert cgroup_figure(stack, small, "work/cpu.cfs_quota_us", "work/cpu.max") == 25_000
    wait_until(lambda: cgroup_figure(stack, small, "../cpu.idle") == 1)


@contextlib.contextmanager
def host_short_of_memory(stack, box, left):
    """A limit on the cgroup above the workload's stands in for the host's memory.

    That is the sandbox's on v2, and the node's on v1."""
    files = "../memory.limit_in_bytes", "../memory.memsw.limit_in_bytes", "memory.max"
    limit = cgroup_figure(stack, box, "../memory.usage_in_bytes", "memory.current") + left
    folders = cgroups_of(stack, box)
    paths = [os.path.normpath(f"{folder}/{file}") for folder in folders for file in files]
    for path in map(shlex.quote, paths):
        stack.on_node(f"[ ! -e {path} ] || echo {limit} > {path}")
    try:
        yield
    finally:
        for path in map(shlex.quote, reversed(paths)):
            stack.on_node(f"[ ! -e {path} ] || echo {1 << 50} > {path}")


@pytest.fixture(scope="module")
def lone_stack(request, new_module_stack):
    """Its node may be starved."""
    if request.config.getoption("in_guest"):
        return request.getfixturevalue("stack")
    return new_module_stack(nodes=1, settings={"container.spares": 0})


@pytest.fixture
def lone_episode(lone_stack):
    with lone_stack.client() as client:
        job = client.job(secrets.token_hex(4))
        yield job.episode("episode")
        job.end()


@pytest.mark.cgroups
def test_a_host_out_of_memory_is_no_outcome(lone_stack, lone_episode):
    box = lone_episode.sandbox("python", runtime="direct", memory_mb=1024)

    with (
        host_short_of_memory(lone_stack, box, 96 * MIB),
        pytest.raises(dsec.PlatformError, match="memory"),
    ):
        box.run(["python3", "-c", "b'x' * (600 << 20)"])

    assert box.run(["true"]).ok


def test_an_init_that_the_host_kills_is_not_the_agents_fault(lone_stack, lone_episode):
    box, other = (lone_episode.sandbox("busybox", name=name, runtime="direct") for name in "ab")
    waiter = other.spawn(["sh", "-c", "until [ -e /go ]; do sleep 0.1; done; exit 3"])
    for folder in cgroups_of(lone_stack, box):  # Earlier tests' page cache would be room.
        lone_stack.on_node(
            f"cd {folder}/.. && [ ! -e memory.force_empty ] || echo > memory.force_empty"
        )

    # Init holds a command's input.
    with host_short_of_memory(lone_stack, box, 8 * MIB), pytest.raises(dsec.PlatformError):
        box.run(["true"], stdin=bytes(48 * MIB))

    wait_until(lambda: box.state == "ended")
    assert box.reason == "platform"
    other.write("/go", b"")
    assert waiter.wait().exit_code == 3


@on_both
@pytest.mark.cgroups
def test_the_least_memory_limit_holds_the_workload_alone(episode, runtime):
    box = episode.sandbox("busybox", runtime=runtime, memory_mb=8)
    assert box.run(["wc", "-c"], stdin=bytes(12 * MIB)).text == f"{12 * MIB}\n"
    assert box.run(["dd", "if=/dev/zero", "of=/dev/null", "bs=16M", "count=1"]).outcome == "oom"


@on_both
@pytest.mark.cgroups
def test_a_stop_leaves_no_cgroup_even_when_paused(stack, episode, runtime):
    box = episode.sandbox("busybox", runtime=runtime)
    assert box.run("setsid sleep 999 > /dev/null 2>&1 &").ok
    assert cgroups_of(stack, box)
    box.pause()
    box.stop()
    assert cgroups_of(stack, box) == []


@pytest.mark.unsanitized
def test_a_pause_gives_memory_back(new_stack):
    stack = new_stack(start=False)
    stack.up("--swap", "512M")
    with stack.client() as client:
        box = client.job("job").episode("episode").sandbox("python", runtime="direct")
        box.write("/holder.py", HOLDER.encode())
        assert box.run("python3 /holder.py > /sums 2>&1 &").ok
        first = wait_until(lambda: box.run("grep . /sums").stdout)

        def resident():
            return cgroup_figure(stack, box, "memory.usage_in_bytes", "memory.current")

        assert resident() > 256 * MIB
        box.pause()
        wait_until(lambda: resident() <= 0.1 * 256 * MIB, timeout=300)
        assert box.run("kill -USR1 $(cat /pid)").ok
        wait_until(lambda: box.read("/sums") == first * 2)
        # Swap must not soften the limit of a sandbox that runs.
        tight = client.job("job").episode("tight").sandbox("python", memory_mb=64)
        assert tight.run(["python3", "-c", "b'x' * (128 << 20)"]).outcome == "oom"


@pytest.fixture
def small_disk(new_stack, monkeypatch):
    """A stack whose containers lie on a small file system in a mount namespace of its own."""
    settings = {"container.disk_floor": "32M", "container.disk_headroom": "128M"}
    stack = new_stack(settings=settings, start=False)
    folder = stack.home / "nodes/node-1/containers"
    folder.mkdir(parents=True)
    script = 'mount -t tmpfs -o size=900m small "$0" && echo && exec cat'
    command = ["unshare", "--mount", "sh", "-c", script, folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline()
        outside = stack.command
        enter = ["nsenter", f"--mount=/proc/{holder.pid}/ns/mnt"]
        monkeypatch.setattr(stack, "command", lambda *words: [*enter, *outside(*words)])
        try:
            stack.up()
            yield stack, Path(f"/proc/{holder.pid}/root{folder}")
        finally:
            stack.down()
            monkeypatch.undo()


def pool_bytes(box):
    blocks, size = box.run(["stat", "-fc", "%b %S", "/"]).text.split()
    return int(blocks) * int(size)


@pytest.mark.unsanitized
def test_a_full_host_disk_is_a_platform_error_and_loses_no_write(small_disk):
    stack, disk = small_disk
    with stack.client() as client:
        episode = client.job("job").episode("episode")
        box = episode.sandbox("busybox", runtime="direct")
        data = secrets.token_bytes(8 * MIB)
        box.write("/before", data)

        with (disk / "filler").open("wb") as filler, pytest.raises(OSError, match="No space"):
            for offset in range(0, 1024 * MIB, MIB):
                os.posix_fallocate(filler.fileno(), offset, MIB)
        wait_until(lambda: "disk is nearly full" in stack.log("lifecycle"))
        reserved = (disk / "pool.img").stat().st_blocks * 512
        wait_until(lambda: pool_bytes(box) <= reserved)
        with pytest.raises(dsec.PlatformError):
            episode.sandbox("busybox", name="refused", runtime="direct", create_timeout=3)
        assert box.run("cp /before /during").ok
        with pytest.raises(dsec.PlatformError, match="ran out of disk"):
            box.run("dd if=/dev/zero of=/flood bs=1M count=2000 oflag=direct")
        (disk / "filler").unlink()
        wait_until(lambda: pool_bytes(box) > reserved)
        for name in "before", "during":  # Direct reads come from the disk, not the cache.
            read = box.run(f"dd if=/{name} bs=1M iflag=direct status=none", max_output=16 * MIB)
            assert read.stdout == data
        # The node would refuse this if the pool had lost a write.
        assert episode.sandbox("busybox", name="later", runtime="direct").run(["true"]).ok
