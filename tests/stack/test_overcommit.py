"""A node whose memory runs short."""

import re
import secrets
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import dsec
from support import squeezed, wait_until

pytestmark = [pytest.mark.cgroups, pytest.mark.unsanitized]

FLOOR_MB, PROMISE_MB = 64, 5
# Each is smaller than a service, and holds its memory until one of them is killed.
SWARM = """mkfifo /full; exec 3<>/full
for i in $(seq 40); do { dd if=/dev/zero bs=6M count=1 >&3 || kill 0; } & done; wait"""


@pytest.fixture(scope="module")
def node(request):
    if request.config.getoption("in_guest"):
        yield squeezed.in_guest(request.getfixturevalue("stack"))
    else:
        with squeezed.on_this_host(request.getfixturevalue("new_module_stack")) as node:
            yield node


@pytest.fixture
def job(node):
    with node.stack.client() as client:
        job = client.job(f"test-{secrets.token_hex(6)}")
        yield job
        job.end()


def start(episode, name, runtime="direct", **options):
    return episode.sandbox("busybox", name=name, runtime=runtime, memory_mb=8192, **options)


def test_a_node_that_is_short_pauses_the_idle_in_order_and_new_ones_wait(node, job, episode):
    with node.limited(room_mb=200), ThreadPoolExecutor() as threads:
        latency = start(episode, "latency", qos="latency")
        older, newer = start(episode, "older"), start(episode, "newer")
        best_effort = start(episode, "best_effort", qos="best_effort")
        busy = start(episode, "busy")
        running = threads.submit(busy.run, "touch /began; until [ -e /end ]; do sleep 1; done")
        wait_until(lambda: busy.run("ls /began").ok)
        older.write("/dev/shm/note", b"kept")
        newer.run("true")
        time.sleep(node.pause_idle)
        order = [box.id for box in (best_effort, older, newer, latency)]
        try:
            node.fill(busy, node.spare_mb() - 40)

            wait_until(lambda: latency.state == "paused")
            pauses = [line for line in node.log().splitlines() if "pausing the idle" in line]
            assert re.findall("|".join([*order, busy.id]), str(pauses)) == order
            assert "the node is short of memory: " in pauses[-1]
            wait_until(lambda: node.listed()["closed"])
            assert node.listed()["available_memory_mb"] < 2 * FLOOR_MB
            told = [event for event in job.events() if event["type"] == "paused"]
            assert told and all(event["memory_pressure"] for event in told)
            with pytest.raises(dsec.Unavailable, match="no node had room"):
                start(episode, "impatient", create_timeout=1)
            patient = threads.submit(start, episode, "patient")
            assert older.read("/dev/shm/note") == b"kept"
            assert not patient.done()
        finally:
            busy.run("rm /dev/shm/ballast; touch /end")

        assert patient.result().run("true").ok and running.result().ok
        assert (newer.state, newer.run("true").ok) == ("paused", True)


def test_what_a_burst_cannot_be_promised_waits_until_the_rest_is_measured(node, episode):
    node.await_calm()
    with node.limited(room_mb=128) as limit_mb, ThreadPoolExecutor(32) as threads:
        wait_until(lambda: node.listed()["total_memory_mb"] == limit_mb)
        count = (node.spare_mb() - FLOOR_MB) // PROMISE_MB + 6
        began = time.monotonic()

        boxes = list(threads.map(lambda number: start(episode, f"box-{number}"), range(count)))

        assert time.monotonic() - began > 4.9
        assert all(box.run("true").ok for box in boxes)


def test_with_swap_a_pause_ends_the_shortage(node, episode):
    idle = start(episode, "idle")
    node.fill(idle, 128)
    before = idle.run("cksum /dev/shm/ballast").text
    with node.limited(room_mb=40, swap=True):
        wait_until(lambda: idle.state == "paused")
        wait_until(lambda: node.spare_mb() > 128, timeout=300)

        assert start(episode, "new").run("true").ok
    assert idle.run("cksum /dev/shm/ballast").text == before


def test_an_earlier_oom_of_its_own_is_not_held_against_a_sandbox(node, episode):
    box = episode.sandbox("busybox", runtime="direct", memory_mb=256)
    node.fill(box, 32)
    eat = "dd if=/dev/zero of=/dev/null count=1 bs="
    process = box.spawn(
        f"{eat}300M; echo hit; sleep 8; until [ -e /go ]; do sleep 1; done; {eat}200M"
    )
    assert process.read().data

    with node.limited(room_mb=100), pytest.raises(dsec.PlatformError, match="memory"):
        box.write("/go", b"")
        process.wait()


@pytest.mark.parametrize("runtime", ["runc", "direct"])
def test_running_out_is_a_platform_error_and_the_services_survive(node, episode, runtime):
    services = node.services()
    box, bystander = start(episode, "box", runtime), start(episode, "bystander")
    node.fill(box, 32)

    with node.limited(room_mb=100), pytest.raises(dsec.PlatformError, match="memory"):
        box.run(SWARM)

    assert len(services) == 3 and node.services() == services
    assert bystander.run("true").ok
