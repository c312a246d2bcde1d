"""What an operation costs on a node with ten times the live sandboxes, or ten times the steps."""

import dataclasses
import functools
import random
import secrets
import statistics
import time
from collections.abc import Callable, Mapping, Sequence

import dsec
from rig import Bars, Bench, milliseconds, processes
from rig.crowd import populate, side_by_side
from rig.stack import STEADY_KAFKA

FACTOR = 10
FEW_SANDBOXES = 200
FEW_STEPS = 3000
WARM_UP = 400
STARTS = 150
COMMANDS = 1500
BATCH = 10  # So few more than the crowd are alive.
SETTLE_S = 4  # A sandbox is audited 3 s after a command.
TEARDOWN_S = 0.05  # The kernel takes a container apart after it is gone.


@dataclasses.dataclass
class Cost:
    times_ms: list[float] = dataclasses.field(default_factory=list)
    cpu_s: float = 0
    kernel_s: float = 0  # The part of it that the kernel's own threads took.

    def add(self, actions: Sequence[Callable[[], object]], aftermath_s: float = 0) -> None:
        kernel = processes.KernelMeter()
        before = processes.host_cpu_seconds()
        self.times_ms += map(milliseconds, actions)
        time.sleep(aftermath_s)
        self.cpu_s += processes.host_cpu_seconds() - before
        self.kernel_s += kernel.read()

    @property
    def median_ms(self) -> float:
        return statistics.median(self.times_ms)

    @property
    def cpu_ms(self) -> float:
        return 1000 * max(self.cpu_s, 1 / processes.TICKS_PER_S) / len(self.times_ms)


def new_costs() -> dict[str, Cost]:
    return {name: Cost() for name in ("Create", "Command", "Replayed step", "Stop")}


@dataclasses.dataclass
class Trajectory:
    box: dsec.Sandbox
    length: int = 0

    def step(self, key: int) -> None:
        result = self.box.run(["true"], step=key)
        assert result.ok and result.replayed == (key < self.length), result

    def next_steps(self, count: int) -> list[Callable[[], object]]:
        return [functools.partial(self.step, self.length + i) for i in range(count)]

    def extend_to(self, length: int) -> None:
        side_by_side(self.step, range(self.length, length), threads=4)
        self.length = max(length, self.length)


def time_starts_and_stops(job: dsec.Job, count: int, costs: Mapping[str, Cost]) -> None:
    boxes: list[dsec.Sandbox] = []

    def create(episode: dsec.Episode) -> None:
        boxes.append(episode.sandbox("busybox", runtime="direct"))

    for first in range(0, count, BATCH):
        episodes = [job.episode(secrets.token_hex(8)) for _ in range(min(BATCH, count - first))]
        costs["Create"].add([functools.partial(create, each) for each in episodes], TEARDOWN_S)
        costs["Stop"].add([box.stop for box in boxes], TEARDOWN_S)
        boxes.clear()


def probe(bench: Bench, job: dsec.Job, subject: Trajectory, costs: Mapping[str, Cost]) -> None:
    time.sleep(SETTLE_S * min(bench.size, 1))
    count = bench.count(COMMANDS)
    costs["Command"].add(subject.next_steps(count))
    subject.length += count
    keys = random.Random(0).choices(range(subject.length), k=count)
    costs["Replayed step"].add([functools.partial(subject.step, key) for key in keys])
    time_starts_and_stops(job, bench.count(STARTS), costs)


def compare(bench: Bench, what: str, few: Mapping[str, Cost], many: Mapping[str, Cost]) -> None:
    of_time = {name: many[name].median_ms / few[name].median_ms for name in few}
    of_cpu = {name: many[name].cpu_ms / few[name].cpu_ms for name in few}
    rows = [
        (name, a.median_ms, b.median_ms, of_time[name], a.cpu_ms, b.cpu_ms, of_cpu[name])
        for (name, a), b in zip(few.items(), many.values(), strict=True)
    ]
    header = ["Median ms, few", "Many", "Ratio", "Host's CPU ms, few", "Many", "Ratio"]
    bench.table([what, *header], rows)
    of_few, of_many = (
        1000 * each["Stop"].kernel_s / len(each["Stop"].times_ms) for each in (few, many)
    )
    bench.remark(
        f"Of a stop's CPU time, the kernel's threads took {of_few:.1f} and {of_many:.1f} ms."
    )
    bench.target(f"{what}: the highest ratio of times", max(of_time.values()), at_most=1.5)
    bench.target(f"{what}: the highest ratio of CPU times", max(of_cpu.values()), at_most=1.5)
    bench.plot(Bars(what, "Ratio of median times", of_time))


def grow_sandboxes(bench: Bench, job: dsec.Job) -> None:
    count = bench.count(FEW_SANDBOXES)
    few, many = new_costs(), new_costs()
    for more, costs in (count, few), (count * (FACTOR - 1), many):
        probe(bench, job, Trajectory(populate(job, more)[0]), costs)
    compare(bench, f"From {count:,} to {count * FACTOR:,} live sandboxes", few, many)


def grow_steps(bench: Bench, job: dsec.Job) -> None:
    count = bench.count(FEW_STEPS)
    few, many = new_costs(), new_costs()
    subject = Trajectory(populate(job, 1)[0])
    for length, costs in (count, few), (count * FACTOR, many):
        subject.extend_to(length)
        probe(bench, job, subject, costs)
    compare(bench, f"From {count:,} to {count * FACTOR:,} steps", few, many)


def measure(bench: Bench) -> None:
    with bench.new_stack(STEADY_KAFKA) as stack, stack.client() as client:
        job = client.job("growth")  # `dsec down` ends its sandboxes.
        side_by_side(lambda box: box.stop(), populate(job, bench.count(WARM_UP)))
        grow_steps(bench, job)
        grow_sandboxes(bench, job)
