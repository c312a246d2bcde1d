"""A latency sandbox beside ten spinning sandboxes for each core, with and without classes."""

import contextlib
import dataclasses
import os
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import dsec
from rig import Bench, Spread, percentile, processes

OVERCOMMIT = 10
SPIN = "while :; do :; done"
# It ends with the nanoseconds for which it ran, and for which it waited for a CPU.
TASK = "i=0; while [ $i -lt 30000 ]; do i=$((i + 1)); done; cat /proc/$$/schedstat; true"
TASKS, COMMANDS = 6, 60  # In each round.
GAP_S = 0.005  # Between commands, so that the neighbours have every core when the next one comes.
SETTLE_S = 0.3


def spinners(episode: dsec.Episode, qos: str | None, count: int) -> list[dsec.Sandbox]:
    """They are left paused."""
    boxes = [
        episode.sandbox("busybox", name=f"{qos}-{number}", runtime="direct", qos=qos)
        for number in range(count)
    ]
    for box in boxes:
        box.spawn(SPIN)
        box.pause()
    return boxes


@contextlib.contextmanager
def resumed(boxes: Sequence[dsec.Sandbox]) -> Iterator[None]:
    with ThreadPoolExecutor(len(boxes)) as threads:
        list(threads.map(lambda box: box.resume(), boxes))
        yield
        list(threads.map(lambda box: box.pause(), boxes))


def timed(box: dsec.Sandbox, command: str | list[str]) -> tuple[float, str]:
    time.sleep(GAP_S)
    began = time.perf_counter()
    result = box.run(command)
    taken = time.perf_counter() - began
    assert result.ok, result.text
    return 1000 * taken, result.text


@dataclasses.dataclass
class Case:
    name: str
    box: dsec.Sandbox
    neighbours: Callable[[], contextlib.AbstractContextManager[None]]
    tasks: list[float] = dataclasses.field(default_factory=list)
    runs: list[float] = dataclasses.field(default_factory=list)
    waits: list[float] = dataclasses.field(default_factory=list)
    commands: list[float] = dataclasses.field(default_factory=list)
    loads: list[float] = dataclasses.field(default_factory=list)

    def sample(self, tasks: int, commands: int) -> None:
        with self.neighbours():
            time.sleep(SETTLE_S)
            began, cpu_s = time.monotonic(), processes.host_cpu_seconds()
            for taken, figures in (timed(self.box, TASK) for _ in range(tasks)):
                self.tasks.append(taken)
                ran_ns, waited_ns, _ = map(int, figures.split())
                self.runs.append(ran_ns / 1e6)
                self.waits.append(waited_ns / 1e6)
            self.commands += [timed(self.box, ["true"])[0] for _ in range(commands)]
            self.loads.append((processes.host_cpu_seconds() - cpu_s) / (time.monotonic() - began))

    def row(self) -> list[str | float]:
        columns = self.loads, self.tasks, self.runs, self.waits, self.commands
        return [self.name, *map(statistics.median, columns), percentile(self.commands, 99)]


def slower(times: Sequence[float], base: Sequence[float]) -> float:
    return 100 * (statistics.median(times) / statistics.median(base) - 1)


def measure(bench: Bench) -> None:
    cores = len(os.sched_getaffinity(0))
    count = min(OVERCOMMIT * cores, bench.count(10 * OVERCOMMIT * cores, least=cores))
    with bench.stack() as stack, stack.job() as job:
        episode = job.episode("qos")
        latency = episode.sandbox("busybox", name="latency", runtime="direct", qos="latency")
        plain = episode.sandbox("busybox", name="plain", runtime="direct")
        yielding, equal = spinners(episode, "best_effort", count), spinners(episode, None, count)
        cases = alone, classes, no_classes = (
            Case("None", latency, contextlib.nullcontext),
            Case("Best effort", latency, lambda: resumed(yielding)),
            Case("Without classes", plain, lambda: resumed(equal)),
        )
        for _ in range(bench.count(1000)):
            latency.run(["true"])
        rounds = bench.count(16)
        for _ in range(rounds):  # In turn, so that a change in the machine's speed hits all alike.
            for case in alone, classes:
                case.sample(min(TASKS, rounds), COMMANDS)
        no_classes.sample(bench.count(TASKS), bench.count(3 * COMMANDS))

    header = ["Neighbours", "Busy cores", "Task, ms", "On a CPU", "Waiting for one", "Command, ms"]
    bench.table([*header, "Its 99th percentile"], [case.row() for case in cases])
    load = 100 * statistics.median(classes.loads) / cores
    bench.target("The cores' load with best-effort neighbours, %", load, at_least=95)
    beside = f"beside {count} best-effort spinners, % slower"
    bench.target(f"A CPU-bound task {beside}", slower(classes.tasks, alone.tasks), at_most=10)
    bench.target(f"A short command {beside}", slower(classes.commands, alone.commands), at_most=10)
    bench.plot(
        Spread("A CPU-bound task, by its neighbours", "ms", {c.name: c.tasks for c in cases}),
        Spread("A short command, by its neighbours", "ms", {c.name: c.commands for c in cases}),
    )
