"""The contract that every backend and launcher keeps. A new one joins with a row in TARGETS."""

import itertools
import os
import secrets
from pathlib import Path

import pytest

from support.machines import needs_machines
from support.tenants import Tenant

TARGETS = {
    "runc": {"backend": "container", "runtime": "runc"},
    "direct": {"backend": "container", "runtime": "direct"},
    "gateway": {"backend": "container", "runtime": "direct"},  # As a tenant: see `reach`.
    "microvm": {"backend": "microvm"},
    "vm": {"backend": "vm"},
}
# Each other size of a guest costs a boot, so sandboxes share this one where they can.
MEMORY_MB = 512
BOOT_ID = Path("/proc/sys/kernel/random/boot_id")

# Forks until that is refused, and prints how often it worked.
COUNT_FORKS = """
import os, signal
children = []
try:
    while len(children) < 200:
        children.append(os.fork() or signal.pause())
except BlockingIOError:
    pass
for child in children:
    os.kill(child, 9), os.waitpid(child, 0)
print(len(children))
"""


def target_of(item):
    return getattr(getattr(item, "callspec", None), "params", {}).get("target")


def is_left_out(item, config):
    if config.getoption("in_guest", False):
        # The node is itself an emulated machine, and cannot enter a network of the host's.
        return target_of(item) in ("gateway", "microvm", "vm") or "world" in item.fixturenames
    # On an image's layers a full VM has a microVM's guest, which need not be tried twice.
    is_wanted = item.get_closest_marker("core") or os.environ.get("DSEC_TEST_WHOLE_VM")
    return target_of(item) == "vm" and not is_wanted


def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=[item for item in items if is_left_out(item, config)])
    items[:] = [item for item in items if not is_left_out(item, config)]
    for item in items:
        if target_of(item) in ("microvm", "vm"):
            item.add_marker(needs_machines)
        is_sampled = target_of(item) in ("gateway", "microvm")
        if target_of(item) == "vm" or (is_sampled and not item.get_closest_marker("smoke")):
            item.add_marker(pytest.mark.unsanitized)
        elif target_of(item) in ("runc", "direct"):
            item.add_marker(pytest.mark.twice)


@pytest.fixture(scope="module", params=TARGETS)
def target(request):
    """The options of `episode.sandbox` that choose what is under test."""
    return TARGETS[request.param]


@pytest.fixture(scope="module")
def reach(target):
    """Gives a stack as the target's clients have it."""
    return Tenant if target is TARGETS["gateway"] else lambda stack: stack


@pytest.fixture(scope="module")
def stack(stack, reach):
    return reach(stack)


@pytest.fixture(scope="module")
def client(stack):
    with stack.client() as client:
        yield client


@pytest.fixture(scope="module")
def scale(target, pytestconfig):
    """Divides the largest sizes and multiplies the shortest times: a guest may be emulated."""
    return 10 if target["backend"] != "container" or pytestconfig.getoption("in_guest") else 1


@pytest.fixture(scope="module")
def box(client, target):
    """A sandbox that the tests of a file share. They leave it usable."""
    with client.sandbox("python", memory_mb=MEMORY_MB, **target) as sandbox:
        yield sandbox


@pytest.fixture
def new_box(episode, target):
    """Makes sandboxes of the test's own."""
    numbers = itertools.count()

    def make(image="python", **options):
        options = {"name": f"box-{next(numbers)}", "memory_mb": MEMORY_MB, **target, **options}
        return episode.sandbox(image, **options)

    return make


@pytest.fixture
def doomed(new_box, tmp_path):
    """A small sandbox for destructive commands, first shown to be limited and apart from us."""
    sandbox = new_box(memory_mb=128, pids=64, disk_mb=64)
    # Another kernel may give a namespace the same number.
    facts = sandbox.run(f"cat /proc/1/comm {BOOT_ID}; readlink /proc/self/ns/pid").text.split()
    assert facts[0] == "dsec-init" and facts[2].startswith("pid:")
    assert facts[1:] != [BOOT_ID.read_text().strip(), os.readlink("/proc/self/ns/pid")]
    assert sandbox.run(["test", "-e", str(tmp_path)]).exit_code == 1
    assert sandbox.run(["python3", "-c", COUNT_FORKS]).stdout == b"63\n"
    return sandbox


@pytest.fixture
def folder(box):
    """An empty directory in the shared sandbox."""
    path = f"/tmp/{secrets.token_hex(4)}"
    box.mkdir(path, mode=0o777)
    return path


@pytest.fixture
def count_running(box):
    """How many live processes of the shared sandbox have exactly this command line."""
    return lambda line: int(box.run(["pgrep", "-cfx", line]).stdout)
