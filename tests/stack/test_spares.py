"""Containers made ahead of demand: what a sandbox gets from one, and that none is left behind."""

import os
import signal
from pathlib import Path

import pytest

import dsec
from support import process_is_gone, wait_until
from support.chaos.remains import Remains
from support.spares import cgroup_name, ready_spares, spare_of

SPARES = 2
SURVEY = r"""cut -d' ' -f4- /proc/self/mountinfo | sed 's/,[ug]id=[0-9]*//g' | sort
grep -hE '^(Cap|Seccomp|Uid|Gid|Groups)' /proc/1/status /proc/self/status
cat /proc/self/cgroup /proc/self/oom_score_adj; ls -A / /dev /dev/shm /proc/1/task; nproc"""


@pytest.fixture(scope="module")
def own(new_module_stack):
    return new_module_stack(nodes=1, settings={"container.spares": SPARES})


@pytest.fixture
def own_episode(own):
    with own.client() as client:
        job = client.job(os.urandom(4).hex())
        yield job.episode("episode")
        job.end()


def stocked(stack, episode, count=SPARES):
    """A node begins to make them at its first direct start."""
    episode.sandbox("busybox", name=f"first-{os.urandom(4).hex()}", runtime="direct").stop()
    return wait_until(lambda: len(spares := ready_spares(stack)) >= count and spares)


def init_of(spare):
    for path in Path("/proc").glob("[0-9]*/cgroup"):
        try:
            if f"/{spare}" in path.read_text():
                return int(path.parent.name)
        except OSError:
            continue
    raise AssertionError(f"{spare} has no process")


def test_sys_shows_no_interface_but_a_sandboxs_own(own, own_episode):
    def interfaces(box):
        return box.run("ls /sys/class/net").text.split()

    stocked(own, own_episode)
    plain = own_episode.sandbox("busybox", name="plain", runtime="direct")
    linked = own_episode.sandbox("busybox", name="linked", runtime="direct", link="pair")
    assert interfaces(plain) == ["lo"]
    assert interfaces(linked) == ["eth0", "lo"]

    own.kill("lifecycle")
    own.up()
    later = own_episode.sandbox("busybox", name="later", runtime="direct")
    assert interfaces(plain) == ["lo"]
    assert later.run("stat -c %d /sys").text == plain.run("stat -c %d /sys").text


def test_a_sandbox_from_a_spare_is_like_any_other_and_inherits_nothing(own, own_episode):
    episode = own_episode
    options = {"memory_mb": 64, "protect": ["/bin"]}
    wanted = episode.sandbox("busybox", name="runc", runtime="runc", **options).run(SURVEY)
    assert wanted.ok and "size=32768k" in wanted.text
    used = set()
    for turn in range(SPARES + 1):
        spares = stocked(own, episode)
        assert len(spares) == SPARES
        box = episode.sandbox("busybox", name=f"direct-{turn}", runtime="direct", **options)
        assert spare_of(own, box) in spares - used
        used.add(spare_of(own, box))
        assert box.run(SURVEY).text == wanted.text
        assert box.run("touch /left /dev/left /dev/shm/left").ok
        box.stop()


def test_other_kinds_of_sandbox_take_none(own, own_episode):
    episode = own_episode
    spares = stocked(own, episode)
    episode.sandbox("busybox", name="runc", runtime="runc")
    episode.sandbox("busybox", name="idle", runtime="direct", qos="best_effort")
    assert ready_spares(own) == spares


def test_dead_spares_and_failed_starts_cost_no_later_start(own, own_episode):
    episode = own_episode
    stocked(own, episode)
    with pytest.raises(dsec.InvalidArgument, match="/missing"):
        episode.sandbox("busybox", name="bad", runtime="direct", protect=["/missing"])
    dead = stocked(own, episode)
    for pid in map(init_of, dead):
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda pid=pid: process_is_gone(pid))

    assert episode.sandbox("busybox", runtime="direct").run("true").ok

    episode.end()
    wait_until(lambda: not dead & ready_spares(own) and not Remains(own).beyond_services([]))


def test_none_outlives_its_lifecycle_or_the_stack(own):
    remains = Remains(own)
    with own.client() as client:
        episode = client.job("crash").episode("episode")
        stocked(own, episode)
        box = episode.sandbox("busybox", runtime="direct")
        assert spare_of(own, box) and box.run("echo kept > /file").ok
        old = stocked(own, episode)
        assert all(any(name in line for line in remains.everything()) for name in old)

        own.kill("lifecycle")
        own.up()

        assert box.run("cat /file").text == "kept\n"
        box.stop()
        wait_until(lambda: not ready_spares(own) and not remains.beyond_services([box.id]))
        stocked(own, episode)
    own.down()
    assert remains.everything() == []


@pytest.mark.cgroups
def test_a_spare_gets_the_limits_and_is_removed_under_its_names(stack, episode):
    def from_a_spare():
        """Each node makes its own, and the placer may pick another."""
        name = os.urandom(4).hex()
        stocked(stack, episode, count=1)
        box = episode.sandbox("busybox", name=name, runtime="direct", memory_mb=32, disk_mb=8)
        return box if spare_of(stack, box) else box.stop()

    box = wait_until(from_a_spare, timeout=600)
    names = cgroup_name(stack, box), spare_of(stack, box)
    search = "find /sys/fs/cgroup -name {} -o -name {} 2>/dev/null; true".format(*names)
    assert stack.on_node(search)
    assert box.run("dd if=/dev/zero of=/dev/null bs=64M count=1").outcome == "oom"
    assert "quota" in box.run("dd if=/dev/zero of=/big bs=1M count=16").text
    box.stop()
    assert stack.on_node(search) == ""
