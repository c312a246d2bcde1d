"""A virtual machine as its host sees it."""

import contextlib
import json
import os
import socket
from pathlib import Path

import pytest

from support.spares import cgroup_name

CACHE = Path(os.environ.get("DSEC_STACK_CACHE", "/var/cache/dsec"))

needs_machines = pytest.mark.skipif(
    not (CACHE / "guest-1/vmlinuz").exists() or not Path("/dev/net/tun").exists(),
    reason="this host has no guest kernel from scripts/setup, or no /dev/net/tun",
)


def processes_of(box):
    """The processes in the sandbox's cgroups, by name."""
    found = {}
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if f"/{box.id}/" in (entry / "cgroup").read_text():
                found[(entry / "comm").read_text().strip()] = int(entry.name)
    return found


def qemu_of(box):
    (pid,) = (pid for name, pid in processes_of(box).items() if name != "dsec-warden")
    return pid


def status_of(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return {name: value.split() for name, _, value in (line.partition(":") for line in lines)}


def folders_of(stack, box):
    return list(stack.home.glob(f"nodes/*/*vms/boxes/{box.id}"))


def remains_of(stack, box):
    """Its processes, cgroups and folders. Other sandboxes' come and go during the search."""
    name = cgroup_name(stack, box)
    search = f"grep -ls /{name}/ /proc/[0-9]*/cgroup; find /sys/fs/cgroup -name {name}"
    return [*stack.on_node(f"({search}) 2>/dev/null; true").split(), *folders_of(stack, box)]


def tell_qemu(stack, box, command):
    (folder,) = folders_of(stack, box)
    folder_fd = os.open(folder, os.O_PATH)  # The whole path is too long for a socket's address.
    with socket.socket(socket.AF_UNIX) as control:
        control.connect(f"/proc/self/fd/{folder_fd}/control.socket")
        os.close(folder_fd)
        with control.makefile("rw") as stream:
            for name in ("qmp_capabilities", command):
                print(json.dumps({"execute": name}), file=stream, flush=True)
                assert any("return" in json.loads(line) for line in stream)
