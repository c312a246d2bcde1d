"""A command in a running sandbox, beside `docker exec`, and while another client makes a burst."""

import asyncio
import multiprocessing
import os
import secrets
import statistics
import time
from collections.abc import Callable
from multiprocessing.connection import Connection

import dsec
from rig import Bars, Bench, Spread, Stack, milliseconds, percentile
from rig.docker import docker
from rig.runc import runc

PAUSE_S = 0.005  # Without it the commands would take a core from the burst.
PER_ROUND = 50
BURSTS = 3


def spawn_locally() -> None:
    assert os.waitpid(os.posix_spawn("/usr/bin/true", ["true"], {}), 0)[1] == 0


def succeeding(run: Callable[[], dsec.Result]) -> Callable[[], None]:
    def checked() -> None:
        result = run()
        assert result.ok, result.text

    return checked


def after_pause(action: Callable[[], object]) -> float:
    time.sleep(PAUSE_S)
    return milliseconds(action)


async def create_bursts(home: str, count: int, line: Connection) -> None:
    """Tells `line` when each burst is ready, and its seconds; and awaits a word after either."""
    async with dsec.AsyncClient(home=home) as client:
        for _ in range(BURSTS):
            job = await client.job(f"bench-{secrets.token_hex(4)}")
            try:
                episodes = await asyncio.gather(*(job.episode(str(i)) for i in range(count)))
                line.send(0)
                line.recv()
                began = time.perf_counter()
                await asyncio.gather(*(e.sandbox("busybox", runtime="direct") for e in episodes))
                line.send(time.perf_counter() - began)
                line.recv()
            finally:
                await job.end()


def other_trainer(home: str, count: int, line: Connection) -> None:
    os.setsid()  # The kernel may share the CPUs out by session.
    asyncio.run(create_bursts(home, count, line))


def during_bursts(
    stack: Stack, count: int, command: Callable[[], None]
) -> tuple[list[float], float]:
    """The command's times, and the sandboxes created a second meanwhile."""
    context = multiprocessing.get_context("spawn")
    line, theirs = context.Pipe()
    trainer = context.Process(target=other_trainer, args=(str(stack.home), count, theirs))
    trainer.start()
    theirs.close()
    times: list[float] = []
    spent_s = 0.0
    with line:
        for _ in range(BURSTS):
            line.recv()
            line.send(0)
            times.append(after_pause(command))
            while not line.poll():
                times.append(after_pause(command))
            spent_s += line.recv()
            line.send(0)
        trainer.join()
    return times, BURSTS * count / spent_s


def beside_peers(bench: Bench, box: dsec.Sandbox) -> dict[str, list[float]]:
    with runc() as bare, docker() as daemon:
        shell, of_runc, of_docker = box.shell(), bare.start(), daemon.start()
        contestants: dict[str, tuple[int, Callable[[], object]]] = {
            "`box.run`, a list": (PER_ROUND, succeeding(lambda: box.run(["true"]))),
            "`box.run`, a string": (PER_ROUND, succeeding(lambda: box.run("true"))),
            "`shell.run`": (PER_ROUND, succeeding(lambda: shell.run("true"))),
            "Local `posix_spawn`": (PER_ROUND, spawn_locally),
            "`runc exec`": (2, lambda: bare.exec(of_runc)),
            "`docker exec`": (2, lambda: daemon.exec(of_docker)),
        }
        times: dict[str, list[float]] = {name: [] for name in contestants}
        for _ in range(bench.count(20)):  # In turn, so that a change in the load hits all alike.
            for name, (count, action) in contestants.items():
                times[name] += [after_pause(action) for _ in range(bench.count(count, least=2))]
        return times


def measure(bench: Bench) -> None:
    with bench.stack() as stack, stack.job() as job:
        bench.warm_up(stack)
        box = job.episode("warm").sandbox("busybox", runtime="direct")
        times = beside_peers(bench, box)
        command = succeeding(lambda: box.run(["true"]))
        meter = stack.cpu_meter()
        loaded, rate = during_bursts(stack, bench.count(1000), command)
        cpu_s = meter.read_with_rest()

    idle, *_, of_docker = times.values()
    times["`box.run`, a list, during bursts"] = loaded
    bench.table(
        ["ms", "Runs", "Median", "90th percentile", "99th", "Most"],
        [
            (
                name,
                len(runs),
                statistics.median(runs),
                *(percentile(runs, p) for p in (90, 99, 100)),
            )
            for name, runs in times.items()
        ],
    )
    bench.remark(f"The bursts made {rate:,.0f} sandboxes a second.")
    usual, slow = statistics.median(idle), percentile(loaded, 99)
    bench.target(
        "A command, times faster than `docker exec`",
        statistics.median(of_docker) / usual,
        at_least=40,
    )
    bench.target(
        "Its p99 during a burst, times the median then",
        slow / statistics.median(loaded),
        at_most=5,
    )
    bench.target("The same, times the idle median", slow / usual, at_most=5)
    samples = {"dsec, idle": idle, "dsec, during a burst": loaded, "docker exec": of_docker}
    bench.plot(
        Spread("A warm command", "ms", samples),
        Bars("CPU time of the bursts", "s", dict(sorted(cpu_s.items(), key=lambda s: -s[1]))),
    )
