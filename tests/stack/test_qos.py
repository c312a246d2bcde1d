"""Classes of service: who yields to whom."""

import ctypes
import errno
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support import wait_until
from support.cgroups import cgroup_figure, cgroups_of
from support.monitoring import total

PR_SCHED_CORE = 62
on_both = pytest.mark.parametrize("runtime", ["runc", "direct"])

# Prints the nanoseconds that a busy rival gets while this shell, on the same CPU, takes 0.3 s.
CONTEST = """
taskset -p 1 $$ >/dev/null; taskset -p 1 {0} >/dev/null
read before _ < /proc/{0}/schedstat
own=0; while [ $own -lt 300000000 ]; do read own _ < /proc/$$/schedstat; done
read after _ < /proc/{0}/schedstat; echo $((after - before))"""


def workload_of(stack, box):
    """The host's ids of its processes."""
    files = " ".join(f"{folder}/work/cgroup.procs" for folder in cgroups_of(stack, box))
    return set(map(int, stack.on_node(f"cat {files} 2>/dev/null; true").split()))


def spawner_of(stack):
    lifecycle = stack.services()["lifecycle"]["pid"]
    return int(stack.on_node(f"pgrep --parent {lifecycle} --exact dsec-spawner"))


def cookie_of(pid):
    """Processes share a core only if theirs are equal. Raises OSError without core scheduling."""
    cookie, libc = ctypes.c_uint64(), ctypes.CDLL(None, use_errno=True)
    words = map(ctypes.c_ulong, (0, pid, 0))
    if libc.prctl(PR_SCHED_CORE, *words, ctypes.byref(cookie)) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return cookie.value


def lack_of_core_scheduling():
    try:
        cookie_of(0)
    except OSError as error:
        return error.errno
    return None


@pytest.mark.cgroups
def test_best_effort_yields_to_a_process_beside_the_services(stack, episode):
    box = episode.sandbox("busybox", runtime="direct", qos="best_effort")
    box.spawn(["sh", "-c", "while :; do :; done"])
    (spinner,) = wait_until(lambda: workload_of(stack, box))

    taken_ns = int(stack.on_node(f"setsid sh -c '{CONTEST.format(spinner)}' | cat"))

    assert taken_ns < 100_000_000  # As an equal it would get all of 0.3 s.


def test_best_effort_is_lent_cpu_time_while_a_start_is_overdue(new_stack):
    stack = new_stack(settings={"stack.images": "busybox"})
    with stack.client() as client, ThreadPoolExecutor() as threads:
        episode = client.job("job").episode("episode")
        first = episode.sandbox("busybox", name="first", runtime="direct", qos="best_effort")
        spawner = spawner_of(stack)
        os.kill(spawner, signal.SIGSTOP)
        try:
            second = threads.submit(episode.sandbox, "busybox", qos="best_effort")
            wait_until(lambda: cgroup_figure(stack, first, "../cpu.idle") == 0)
            assert total(
                stack.services()["lifecycle"]["monitor"], "dsec_node_best_effort_loans_total"
            )
        finally:
            os.kill(spawner, signal.SIGCONT)
        second.result()
        wait_until(lambda: cgroup_figure(stack, first, "../cpu.idle") == 1)

        # A new lifecycle finds them in their own cgroup.
        first.pause()
        stack.kill("lifecycle")
        stack.up()
        assert first.run("true").ok
        folders = cgroups_of(stack, first)
        first.stop()
        assert folders and not any(map(os.path.exists, folders))
    stack.down()
    assert not any(Path(folder).parent.exists() for folder in folders)


@on_both
def test_a_latency_sandbox_shares_no_core(stack, episode, runtime):
    if lack := lack_of_core_scheduling():
        pytest.skip("cores have one thread" if lack == errno.ENODEV else "no CONFIG_SCHED_CORE")
    cookies = []
    for name, qos in ("one", "latency"), ("two", "latency"), ("other", "best_effort"):
        box = episode.sandbox("busybox", name=name, runtime=runtime, qos=qos)
        box.spawn(["sleep", "999"])
        cookies += map(cookie_of, wait_until(lambda box=box: workload_of(stack, box)))

    assert len(set(cookies)) == 3 and cookies[-1] == 0


def test_the_doctor_knows_whether_there_is_core_scheduling(stack):
    rows = stack.cli("doctor", check=False).stdout.splitlines()
    (row,) = (row for row in rows if " core scheduling" in row and row[0] != " ")

    assert row.startswith("warning" if lack_of_core_scheduling() == errno.EINVAL else "ok")


@on_both
@pytest.mark.cgroups
def test_a_started_sandbox_has_its_own_weight_and_no_favour(stack, episode, runtime):
    box = episode.sandbox("busybox", runtime=runtime, cpus=2)
    nices = box.run("cut -d ' ' -f 19 /proc/self/stat /proc/1/stat").text.split()
    assert [int(nice) >= 0 for nice in nices] == [True, True]
    assert cgroup_figure(stack, box, "cpu.shares", "cpu.weight") in (2000, 201)


def test_of_the_threads_of_lifecycle_only_the_loop_is_favoured(stack):
    if os.nice(0) != 0 or os.sched_getscheduler(0) != os.SCHED_OTHER:
        pytest.skip("the tests were given a priority, and lifecycle keeps such a choice")
    if "commands get no priority" in stack.log("lifecycle"):
        pytest.skip("this host does not grant CAP_SYS_NICE")
    pid = stack.services()["lifecycle"]["pid"]
    threads = stack.on_node(f"cut -d ' ' -f 1,19 /proc/{pid}/task/*/stat 2>/dev/null; true")
    favoured = [line for line in threads.splitlines() if "-" in line]
    assert favoured == [f"{pid} -15"]
