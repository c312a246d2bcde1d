"""A node inside a memory cgroup whose limit a test sets, so that only it runs short."""

import contextlib
import secrets
import time
from pathlib import Path

import pytest

from support.waiting import wait_until

MIB = 1 << 20


class SqueezedNode:
    """`folder` is the cgroup above the node's sandboxes and its services."""

    def __init__(self, stack, folder, unified, pause_idle):
        self.stack, self.folder, self.unified, self.pause_idle = stack, folder, unified, pause_idle

    def _run(self, script):
        return self.stack.on_node(f"cd {self.folder} && {{ {script}; }}")

    def log(self):
        return self._run("cat /lifecycle.log") if self.unified else self.stack.log("lifecycle")

    def listed(self):
        return wait_until(lambda: self.stack.json("node", "ls"))[0]

    def held_mb(self):
        """What is charged, less the caches."""
        usage = "memory.current" if self.unified else "memory.usage_in_bytes"
        total, *words = self._run(f"cat {usage} memory.stat").split()
        figures = dict(zip(words[::2], map(int, words[1::2]), strict=True))
        caches = ["active_file", "inactive_file", "slab_reclaimable"]
        names = caches if self.unified else [f"total_{name}" for name in caches[:2]]
        return (int(total) - sum(figures[name] for name in names)) // MIB

    def await_calm(self):
        """Until the memory of sandboxes that have ended is no longer being freed."""

        def is_steady():
            before_mb = self.held_mb()
            time.sleep(0.5)
            return before_mb - self.held_mb() < 2

        wait_until(is_steady)

    def spare_mb(self):
        limit = self._run("cat memory.max" if self.unified else "cat memory.limit_in_bytes")
        return int(limit) // MIB - self.held_mb()

    def fill(self, box, size_mb):
        """Has the sandbox take that much more, and proves that the limit is above it."""
        before_mb = self.held_mb()
        assert box.run(f"dd if=/dev/zero bs=1M count={size_mb} >> /dev/shm/ballast").ok
        assert self.held_mb() > before_mb + size_mb / 2

    @contextlib.contextmanager
    def limited(self, room_mb, swap=False):
        """Leaves that much available, and yields the limit in MiB."""
        limit = (self.held_mb() + room_mb) * MIB
        files = [("memory.limit_in_bytes", limit, -1), ("memory.memsw.limit_in_bytes", limit, -1)]
        if self.unified:
            files = [("memory.max", limit, "max"), ("memory.swap.max", 0, "max")]
        with contextlib.ExitStack() as undo:
            for name, value, lifted in files[: 1 if swap else 2]:
                if not self._run(f"ls {name} 2>/dev/null || true"):
                    pytest.skip("this kernel does not limit swap by cgroup")
                self._run(f"echo {value} > {name}")
                undo.callback(self._run, f"echo {lifted} > {name}")
            yield limit // MIB

    def services(self):
        """The ids of the node's own three."""
        members = "scope/cgroup.procs" if self.unified else "cgroup.procs"
        names = "^dsec-(keeper|imagecache|lifecycle)$"
        script = f"for pid in $(cat {members}); do grep -lsE '{names}' /proc/$pid/comm; done; true"
        return sorted(self._run(script).split())


def in_guest(stack):
    return SqueezedNode(stack, "/sys/fs/cgroup/slice", unified=True, pause_idle=10)


@contextlib.contextmanager
def on_this_host(new_stack):
    own = dict(line.split(":")[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    if "memory" not in own:
        pytest.skip("cgroup v2 is tested in a guest, by `scripts/test cgroup2`")
    folder = Path(f"/sys/fs/cgroup/memory{own['memory']}/test-{secrets.token_hex(4)}")
    stack = new_stack(settings={"node.pause_idle": 0.3, "stack.images": "busybox"}, start=False)
    outside = stack.command
    enter = ["sh", "-c", 'echo $$ > "$0/cgroup.procs" && exec "$@"', str(folder)]
    folder.mkdir()
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(stack, "command", lambda *words: [*enter, *outside(*words)])
            stack.up("--swap", "256M")
        yield SqueezedNode(stack, folder, unified=False, pause_idle=0.3)
    finally:
        stack.down()
        wait_until(lambda: not (folder / "cgroup.procs").read_text())
        folder.rmdir()
