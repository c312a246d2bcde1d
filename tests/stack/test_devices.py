"""Devices from CDI specs, with stand-ins for GPUs: private copies of /dev/zero."""

import itertools
import json
import os
import secrets
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

import dsec
from support import wait_until, wire

KIND = "example.com/gpu"
LOOK = "echo $GPU /dev/gpu/*; head -c 2 /dev/gpu/$GPU | wc -c; cat /opt/driver/library"


@pytest.fixture(scope="module")
def own(new_module_stack, tmp_path_factory):
    """Two nodes, of which one has two devices."""
    folder = tmp_path_factory.mktemp("cdi")

    def node(name):
        os.mknod(folder / name, stat.S_IFCHR, os.stat("/dev/zero").st_rdev)
        (folder / name).chmod(0o666)
        return {"deviceNodes": [{"path": f"/dev/gpu/{name}", "hostPath": str(folder / name)}]}

    (folder / "library").write_text("driver\n")
    (folder / "library").chmod(0o666)
    mounts = [{"hostPath": str(folder / "library"), "containerPath": "/opt/driver/library"}]
    (folder / "libgpu.so.5.1").write_text("new\n")
    (folder / "libgpu.so.4.0").write_text("old\n")
    for link, target in {"so": "so.1", "so.1": "so.5.1", "so.0": "so.4.0"}.items():
        (folder / f"libgpu.{link}").symlink_to(f"libgpu.{target}")
    mounts += [{"hostPath": f"{folder}/libgpu.so.5.1", "containerPath": "/opt/lib/libgpu.so.5.1"}]
    spec = {
        "cdiVersion": "0.6.0",
        "kind": KIND,
        "containerEdits": {**node("control"), "mounts": mounts},
        "devices": [{"name": n, "containerEdits": {**node(n), "env": [f"GPU={n}"]}} for n in "01"],
    }
    (folder / "gpu.json").write_text(json.dumps(spec))
    (folder / "broken.json").write_text("{")
    stack = new_module_stack(1, {"node.cdi": folder, "calls.slots": 4})
    stack.configure({"node.cdi": ""})
    stack.up("--nodes", 2)
    stack.configure({"node.cdi": folder})  # For the restart of the first.
    yield stack
    for name in ("control", "0", "1"):
        (folder / name).unlink()


@pytest.fixture
def job(own):
    with own.client() as client:
        job = client.job(secrets.token_hex(6))
        yield job
        job.end()


def test_a_broken_spec_is_named_and_skipped(own):
    assert "broken.json: line 1" in own.log("lifecycle")


def test_a_call_sees_only_the_device_that_it_asked_for(job):
    for number in "010101":
        result = job.call(LOOK, "bash", devices=[f"{KIND}={number}"])
        assert result.text == f"{number} /dev/gpu/{number} /dev/gpu/control\n2\ndriver\n"
    assert job.call("echo /dev/gpu*", "bash").text == "/dev/gpu*\n"


@pytest.mark.parametrize("runtime", ["runc", "direct"])
def test_a_sandbox_sees_only_the_device_that_it_asked_for(job, runtime):
    box = job.episode("one").sandbox("busybox", runtime=runtime, devices=[f"{KIND}=1"])

    assert box.run(LOOK).text == "1 /dev/gpu/1 /dev/gpu/control\n2\ndriver\n"
    assert box.run("echo x > /dev/gpu/1").ok
    assert "Read-only" in box.run("echo x > /opt/driver/library").text


def test_a_library_also_has_the_names_of_the_hosts_links(job):
    result = job.call("cd /opt/lib; grep . *", "bash", devices=[KIND])

    assert result.text.split() == ["libgpu.so:new", "libgpu.so.1:new", "libgpu.so.5.1:new"]


@pytest.mark.parametrize("runtime", ["runc", "direct"])
def test_an_images_link_to_another_driver_does_no_harm(job, runtime):
    maker = job.episode("maker").sandbox("busybox")
    assert maker.run("mkdir -p /opt/lib; ln -s libgpu.so.3.0 /opt/lib/libgpu.so.1").ok
    maker.pack_diff(f"stale-{runtime}", standalone=True)

    box = job.episode("one").sandbox(f"stale-{runtime}", runtime=runtime, devices=[KIND])

    assert box.run("cat /opt/lib/libgpu.so /opt/lib/libgpu.so.1").text == "new\nnew\n"


def test_exclusive_calls_take_turns(job):
    code = "echo $GPU ${EPOCHREALTIME/./}; sleep 0.05; echo ${EPOCHREALTIME/./}"

    many = job.call_many(code, "bash", [""] * 10, devices=[KIND], exclusive_devices=True)

    spans = sorted(tuple(map(int, result.text.split())) for result in many.results)
    assert {gpu for gpu, _, _ in spans} == {0, 1}
    assert all(a[0] != b[0] or a[2] <= b[1] for a, b in itertools.pairwise(spans))


def test_sandboxes_and_calls_share_one_account_that_survives_a_restart(own, job):
    def calls():
        return wire.counters_of(own, "lifecycle")["calls"]

    options = {"runtime": "direct", "devices": [KIND]}
    alone = job.episode("alone").sandbox("busybox", exclusive_devices=True, **options)
    sharing = [job.episode(name).sandbox("busybox", **options) for name in "ab"]
    held, shared, also_shared = (box.run("echo $GPU").text.strip() for box in [alone, *sharing])
    assert shared == also_shared != held

    assert job.call("echo $GPU", "bash", devices=[KIND]).text.strip() == shared
    with pytest.raises(dsec.Unavailable, match="no node had its devices free"):
        job.episode("late").sandbox("busybox", exclusive_devices=True, create_timeout=1, **options)
    own.kill("lifecycle")
    own.up()
    with pytest.raises(dsec.Unavailable):
        job.call("true", "bash", devices=[KIND], exclusive_devices=True, queue_timeout=0.5)

    with ThreadPoolExecutor() as pool:
        before = calls()
        waiting = pool.submit(job.call, "echo $GPU", "bash", devices=[f"{KIND}={held}"])
        wait_until(lambda: calls() > before)
        alone.stop()
        assert waiting.result().text.strip() == held
    assert job.episode("later").sandbox("busybox", exclusive_devices=True, **options).run("true").ok


def test_devices_that_no_node_has_are_refused(job):
    with pytest.raises(dsec.InvalidArgument, match=r"^devices: no node has example\.com/tpu"):
        job.call("pass", devices=["example.com/tpu"])
    with pytest.raises(dsec.InvalidArgument, match="these devices"):
        job.episode("many").sandbox("busybox", devices=[KIND] * 3)
