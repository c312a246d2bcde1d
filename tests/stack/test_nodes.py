"""Labels, cordons, drains and overflow, on two regular nodes and one for overflow."""

import os
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import dsec
from support import wait_until, wire
from support.trainers import marker, sleepers, trainer


@pytest.fixture(scope="module")
def mirror():
    return Path(tempfile.mkdtemp(prefix="mirror-", dir=os.environ["DSEC_TEST_SITE"]))


@pytest.fixture(scope="module")
def stack(new_module_stack, mirror):
    settings = {
        "node.sandboxes": 3,
        "reaper.node_timeout": 600,
        "stack.node-1.labels": "zone=a",
        "stack.node-2.labels": "zone=b ssd",
        "stack.node-3.overflow": True,
        "stack.node-3.mirror": mirror,
    }
    return new_module_stack(nodes=3, settings=settings)


@pytest.fixture(scope="module")
def client(stack):
    with stack.client(retry=300) as client:
        yield client


@pytest.fixture
def uncordon(stack):
    yield
    stack.cli("node", "uncordon", "node-1", "node-2")
    wait_until(lambda: not any(node["closed"] for node in stack.json("node", "ls")))


def create(episode, name="main", **options):
    return episode.sandbox("busybox", name=name, runtime="direct", memory_mb=64, **options)


def listed(stack, name):
    lines = stack.cli("node", "ls").stdout.splitlines()
    return next((line.split() for line in lines if line.startswith(name)), [""] * 7)


def cordoned(stack):
    """As the views have it, which hear of a change with the node's next heartbeat."""
    return [node["name"] for node in stack.json("node", "ls") if node["cordoned"]]


def test_a_sandbox_goes_to_a_node_with_all_its_labels(stack, episode):
    assert {create(episode, name, node_labels=["ssd", "zone=b"]).node for name in "ab"} == {
        "node-2"
    }
    box = stack.cli("create", "busybox", "--node-label", "zone=a").stdout.strip()
    assert [row["node"] for row in stack.json("ls") if row["id"] == box] == ["node-1"]
    stack.cli("stop", box)

    with pytest.raises(dsec.InvalidArgument, match="label zone=a together"):
        create(episode, node_labels=["zone=a", "ssd"])
    with pytest.raises(dsec.InvalidArgument, match="node label"):
        create(episode, node_labels=["a b"])
    wait_until(lambda: listed(stack, "node-2")[3:6] == ["2/3", "2", "128"])
    memory, labels = listed(stack, "node-2")[6:]
    available, total = map(int, memory.split("/"))
    assert 0 < available < total and labels == "zone=b,ssd"
    assert "overflow" in listed(stack, "node-3")[1]


def test_a_cordon_keeps_new_work_away_across_restarts(stack, job, episode, uncordon):
    box = create(episode, node_labels=["zone=a"])

    stack.cli("node", "cordon", "node-1")
    stack.kill("lifecycle")
    stack.kill("placer")
    stack.up()

    assert {create(episode, name).node for name in "ab"} == {"node-2"}
    with pytest.raises(dsec.Unavailable, match="no node with its labels"):
        create(episode, "c", node_labels=["zone=a"], create_timeout=0.5)
    assert all(job.call("true", "bash").ok for _ in range(6))
    assert [wire.counters_of(stack, f"lifecycle{n}")["calls"] for n in ("", "-3")] == [0, 0]
    assert episode.grade(box, keep=["/tmp"], command="true").ok
    wait_until(lambda: "cordoned" in listed(stack, "node-1")[1])

    stack.cli("node", "uncordon", "node-1")
    assert create(episode, "c", node_labels=["zone=a"]).node == "node-1"


def test_a_drain_waits_until_the_node_is_empty(stack, episode, uncordon):
    box = create(episode, node_labels=["zone=a"])

    impatient = stack.cli("node", "drain", "node-1", "--timeout", "0.1", check=False)
    assert impatient.returncode == 1
    assert "sandboxes: 1" in impatient.stderr

    command = stack.command("node", "drain", "node-1")
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as drain:
        assert b"Waiting for node-1" in drain.stderr.readline()
        assert box.run("true").ok
        episode.end(reward=1)
        assert b"node-1 is empty" in drain.stdout.read()
    assert drain.returncode == 0


def test_what_a_forced_drain_ends_is_no_result(stack, client, job, episode, uncordon):
    working, graded = (create(episode, name, node_labels=["zone=a"]) for name in "ab")
    stack.cli("node", "cordon", "node-2")
    wait_until(lambda: cordoned(stack) == ["node-2"])
    seconds = marker()

    caller = "client.get_job(arguments[0]).call(arguments[1], 'bash', timeout=3600)"

    with ThreadPoolExecutor(2) as pool, trainer(stack, caller, job.name, f"sleep {seconds}"):
        running = pool.submit(working.run, ["sleep", seconds])
        grading = pool.submit(episode.grade, graded, keep=["/tmp"], command=["sleep", seconds])
        wait_until(lambda: sleepers(seconds) == 3)
        calls = wire.counters_of(stack, "lifecycle-2")["calls"]

        stack.cli("node", "uncordon", "node-2")
        wait_until(lambda: not cordoned(stack))
        stack.cli("node", "drain", "node-1", "--timeout", "0", "--force")

        with pytest.raises(dsec.SandboxLost, match="node-1 was drained"):
            running.result()
        with pytest.raises(dsec.PlatformError, match="node-1 was drained"):
            grading.result()
        wait_until(lambda: wire.counters_of(stack, "lifecycle-2")["calls"] == calls + 1)
        wait_until(lambda: sleepers(seconds) == 1)

    wait_until(lambda: sum(event.type == "reaped" for event in job.events()) == 3)
    assert "verdict" not in [event.type for event in job.events()]
    rows = client.view("sandboxes", job=job.name)
    assert {(row.reason, row.agent_caused) for row in rows} == {("platform", False)}
    assert job.get_episode("episode").reward is None


def test_only_an_operator_cordons_and_only_a_node_that_exists(stack, client):
    assert "there is no node node-9" in stack.cli("node", "cordon", "node-9", check=False).stderr

    token = client.grant("tenant").token
    environment = {**stack.environment, "DSEC_AUTH_TOKEN": token}
    refused = stack.cli("node", "cordon", "node-1", check=False, env=environment)
    assert refused.returncode == 1
    assert "operator" in refused.stderr
    assert not (stack.home / "nodes/node-1/cordoned").exists()


def test_overflow_begins_above_80_percent_and_only_for_mirrored_images(stack, job, episode, mirror):
    store = Path(stack.setting("store.url"))
    residents = [create(episode, name) for name in "abcdef"]
    assert {box.node for box in residents} == {"node-1", "node-2"}
    with pytest.raises(dsec.Unavailable, match="room"):
        create(episode, "g", create_timeout=1)

    plan = next(event.plan for event in job.events() if event.type == "create")
    for folder in ("data", "layers"):
        (mirror / folder).mkdir()
        for layer in plan["layers"]:
            for part in (store / folder).glob(layer["digest"].removeprefix("sha256:") + "*"):
                shutil.copy(part, mirror / folder)
    box = create(episode, "g")
    assert box.node == "node-3"

    # What it writes is in the shared store, so a fork can go elsewhere.
    box.write("/tmp/made", b"there")
    # Four, since each node's last heartbeat may still count a stopped sandbox.
    for resident in residents[2:]:
        resident.stop()
    (child,) = box.fork(into=[job.episode("child")])
    assert child.node != "node-3"
    assert child.read("/tmp/made") == b"there"
    child.stop()
    assert create(episode, "h").node != "node-3"
