"""What needs a machine of its own. These are collected only with --in-guest."""

import pytest

from support import wait_until
from support.spares import cgroup_name

pytestmark = pytest.mark.cgroups

NODE_CGROUP = "/sys/fs/cgroup/slice/dsec-*"


def test_the_node_takes_the_nearest_cgroup_that_can_hand_controllers_down(stack):
    assert stack.on_node("cat /proc/$(cat /lifecycle.pid)/cgroup") == "0::/slice/scope\n"
    handed_down = stack.on_node(f"cat {NODE_CGROUP}/cgroup.subtree_control").split()
    assert {"cpu", "memory", "pids"} <= set(handed_down)


def test_a_restarted_node_adopts_running_and_paused_sandboxes(stack, episode):
    boxes = [episode.sandbox("busybox", name=name, runtime=name) for name in ("runc", "direct")]
    boxes += [episode.sandbox("busybox", name="paused", runtime="direct")]
    processes = [box.spawn(["cat"]) for box in boxes]
    boxes[-1].pause()

    stack.kill("lifecycle")
    stack.up()

    assert "frozen 1" in stack.on_node(
        f"cat {NODE_CGROUP}/{cgroup_name(stack, boxes[-1])}/cgroup.events"
    )
    for process in processes:
        process.write("still here")
        assert process.read().data == b"still here"


def test_only_a_paused_sandbox_is_swapped_out(stack, episode):
    box = episode.sandbox("busybox", runtime="direct", memory_mb=32)
    assert box.run("(seq 9999; head -c 8388608 /dev/zero) > /dev/shm/data").ok
    before = box.run("md5sum /dev/shm/data")

    box.pause()
    swapped = f"cat {NODE_CGROUP}/{cgroup_name(stack, box)}/work/memory.swap.current"
    wait_until(lambda: int(stack.on_node(swapped)) >= 8 << 20, timeout=300)

    assert before.ok and box.run("md5sum /dev/shm/data").stdout == before.stdout
    assert box.run("dd if=/dev/zero of=/dev/null bs=64M count=1").outcome == "oom"


def test_lowering_a_slots_memory_limit_kills_nothing(job):
    """Where v1 refuses a limit below the usage, v2 kills to meet it."""
    for _ in range(2):
        assert job.call("head -c 64M /dev/zero > left", "bash", memory_mb=128, timeout=600).ok
        assert job.call("true", "bash", memory_mb=16, timeout=600).ok


def test_a_calls_cpu_time_is_counted(job):
    spin = job.call("while :; do :; done", "bash", cpu_timeout=1, timeout=600)

    assert spin.outcome == "timeout" and 1 <= spin.cpu_time < 60
