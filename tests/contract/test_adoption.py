"""A node that is killed and started again takes over its sandboxes as they are."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from support import wait_until

APPEND = "echo x >> /tmp/f; wc -l < /tmp/f"


@pytest.fixture(scope="module")
def stack(new_module_stack, request):
    """Its node is not given up however long a restart takes."""
    if request.config.getoption("in_guest"):
        return request.getfixturevalue("guest_stack")
    return new_module_stack(settings={"reaper.node_timeout": 3600, "stack.images": "busybox"})


@pytest.fixture(scope="module")
def client(stack, reach):
    with reach(stack).client(retry=300) as client:
        yield client


@pytest.mark.smoke
@pytest.mark.core
def test_commands_records_pauses_and_shells_outlive_lifecycle(stack, new_box):
    busy, paused = new_box("busybox"), new_box("busybox")
    paused.run(APPEND, step=0)
    paused.shell().run("cd /tmp; kept=yes")
    paused.pause()
    # Its output is under way when the node dies.
    talker = busy.spawn("seq 400000", paced=True)
    first = talker.read().data
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(busy.run, f"mkfifo /gate; cat /gate; {APPEND}")
        wait_until(lambda: busy.run("test -e /gate").ok)

        stack.kill("lifecycle")
        stack.up()

        assert busy.run("echo open > /gate").ok
        assert running.result().stdout == b"open\n1\n"
    whole = first + b"".join(chunk.data for chunk in talker)
    assert whole == b"".join(b"%d\n" % number for number in range(1, 400001))
    assert paused.state == "paused"
    assert paused.run(APPEND, step=0).replayed
    assert paused.shell().run("echo $PWD $kept; cat f").stdout == b"/tmp yes\nx\n"
    assert [step.sequence for step in paused.steps()] == [1, 2, 3]
