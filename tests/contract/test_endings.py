"""What is reaped is dead, and its callers are told why."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import dsec
from support import wait_until
from support.machines import remains_of


@pytest.mark.core
def test_ending_an_episode_ends_its_commands_and_leaves_nothing(stack, episode, new_box):
    busy, paused = new_box("busybox"), new_box("busybox")
    assert paused.run("setsid sleep 600 > /dev/null 2>&1 &").ok
    paused.pause()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(busy.run, "touch /began; sleep 600")
        wait_until(lambda: busy.run("test -e /began").ok)
        assert remains_of(stack, busy) and remains_of(stack, paused)

        episode.end()

        with pytest.raises(dsec.SandboxEnded) as raised:
            running.result()
    assert (raised.value.reason, raised.value.agent_caused) == ("episode_ended", False)
    assert remains_of(stack, busy) == remains_of(stack, paused) == []


def test_the_ttl_ends_even_a_busy_sandbox(new_box):
    with pytest.raises(dsec.SandboxEnded) as raised:
        new_box("busybox", ttl=2).run("sleep 300")

    assert (raised.value.reason, raised.value.agent_caused) == ("ttl", False)
