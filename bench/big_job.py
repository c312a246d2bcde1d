"""One large job, and so one partition, on simulated nodes and the real services."""

import asyncio
import contextlib
import secrets
import statistics
import time
from collections.abc import Iterator

import dsec
from rig import Bench, Lines, Stack, processes, simulated

SANDBOXES = 32_000
UNDER_WAY = 4096
PROCESSES = ["kafka", "postgres", "placer", "reaper", "projector"]
STARTED = "All started, from C"
STARTED_FROM_PYTHON = "All started, from Python"
PREEMPTED = "Preempted: all paused"
ATTACHED = "Attached to: all resumed, episodes listed"
REOPENED = "Every episode and sandbox attached to, from C"
ENDED = "Ended: all dead"


class Stopwatch:
    """Seconds, and each process's CPU time, by phase."""

    def __init__(self, stack: Stack, nodes: simulated.Nodes) -> None:
        self._stack, self._nodes = stack, nodes
        self.seconds: dict[str, float] = {}
        self.cpu: dict[str, dict[str, float]] = {}

    @contextlib.contextmanager
    def phase(self, name: str) -> Iterator[None]:
        meter, began = self._stack.cpu_meter(nodes=self._nodes.pid), time.monotonic()
        yield
        self.seconds[name] = time.monotonic() - began
        self.cpu[name] = meter.read()

    def train(self, name: str, job: str, count: int) -> list[tuple[float, float]]:
        """The trainer's own clock runs from its first episode to its last start."""
        with contextlib.ExitStack() as exits, self.phase(name):
            trainer = exits.enter_context(simulated.trainer(self._stack, [job], count))
            started = [(each.seconds, float(each.started)) for each in trainer.progress(count)]
            used = processes.cpu_seconds(trainer.pid)
        self.seconds[name], self.cpu[name]["client"] = started[-1][0], used
        return started


async def train_in_python(stack: Stack, name: str, count: int) -> list[tuple[float, float]]:
    started: list[tuple[float, float]] = []
    boxes: list[dsec.AsyncSandbox] = []
    numbers = iter(range(count))

    async def roll_out() -> None:
        for number in numbers:
            episode = await job.episode(f"task-{number // 16}/{number % 16}")
            boxes.append(await episode.sandbox("busybox", node_labels=simulated.LABELS))
            started.append((time.monotonic() - began, len(boxes)))

    async with dsec.AsyncClient(home=stack.home) as client:
        job = await client.job(name)
        began = time.monotonic()
        await asyncio.gather(*(roll_out() for _ in range(min(UNDER_WAY, count))))
    return started


def await_views(client: dsec.Client) -> None:
    """So that no phase pays for the one before. A query waits for the projector."""
    client.view("jobs")


def exercise(bench: Bench, stack: Stack, nodes: simulated.Nodes, client: dsec.Client) -> Stopwatch:
    count, watch = bench.count(SANDBOXES), Stopwatch(stack, nodes)
    rehearsal, first, name = (f"bench-{secrets.token_hex(4)}" for _ in range(3))
    # Java compiles the broker's handling of batches only once it has seen some.
    Stopwatch(stack, nodes).train(STARTED, rehearsal, count)
    client.get_job(rehearsal).end()
    await_views(client)

    with watch.phase(STARTED_FROM_PYTHON):
        from_python = asyncio.run(train_in_python(stack, first, count))
    nodes.expect(running=count)
    client.get_job(first).end()
    await_views(client)

    from_c = watch.train(STARTED, name, count)
    held = sorted(nodes.expect(running=count).running)
    job = client.job(name)
    await_views(client)
    with watch.phase(PREEMPTED):
        job.preempt()
    nodes.expect(paused=count)
    await_views(client)
    with watch.phase(ATTACHED):
        job = client.job(name)
        listed = len(job.episodes())
    if listed != count:
        raise RuntimeError(f"{listed} of {count} episodes are listed")
    nodes.expect(running=count)
    watch.train(REOPENED, name, count)
    nodes.expect(running=count)
    await_views(client)
    with watch.phase(ENDED):
        job.end()
    nodes.expect()

    excess = 100 * (held[-1] / statistics.mean(held) - 1)
    bench.target("The fullest simulated node above the mean, %", excess, at_most=10)
    bench.plot(
        Lines("Started on simulated nodes", "s", "sandboxes", {"C": from_c, "Python": from_python}),
        Lines("Sandboxes a node", "nodes, in order", "sandboxes", {"": list(enumerate(held, 1))}),
    )
    return watch


def measure(bench: Bench) -> None:
    with (
        simulated.warm_stack(bench) as stack,
        simulated.nodes(stack, simulated.node_count(bench.size)) as nodes,
        stack.client() as client,
    ):
        watch = exercise(bench, stack, nodes, client)
    count, columns = bench.count(SANDBOXES), [*PROCESSES, "nodes", "client"]
    bench.table(
        [f"{count:,} on simulated nodes", "Seconds", "CPU, s: " + columns[0], *columns[1:]],
        [
            [phase, seconds, *(f"{watch.cpu[phase][name]:.2f}" for name in columns)]
            for phase, seconds in watch.seconds.items()
        ],
    )
    for phase in STARTED, STARTED_FROM_PYTHON, PREEMPTED, ATTACHED, REOPENED, ENDED:
        what = f"{phase} (a job of {count:,}, simulated nodes), s"
        bench.target(what, watch.seconds[phase], at_most=7 if "started" in phase else 10)
