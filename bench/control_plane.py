"""A whole cluster's creations, on simulated nodes and the real Kafka, Postgres and services."""

import contextlib
import dataclasses
import queue
import secrets
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import psycopg

import dsec
from rig import Bars, Bench, Lines, Stack, processes, simulated

SANDBOXES = 380_000
JOBS = 12
RATE = 5000
OFFERED_RATE = 5500
STRETCH_S = 10
VIEW_POLL_S = 0.05
VIEW_TIMEOUT_S = 300
SERVICES = ["placer", "reaper", "projector"]
Series = list[tuple[float, float]]


@dataclasses.dataclass
class Run:
    alive: Series = dataclasses.field(default_factory=list)
    lag: Series = dataclasses.field(default_factory=list)
    mib: dict[str, Series] = dataclasses.field(default_factory=dict)
    cpu_us: dict[str, float] = dataclasses.field(default_factory=dict)

    def rate(self) -> float:
        seconds, started = self.alive[-1]
        return started / seconds

    def lowest_rate(self) -> float:
        """Of the stretches of ten seconds from the first start on, or else of the whole."""
        rates = []
        for began, before in self.alive:
            later = ((at, count) for at, count in self.alive if at >= began + STRETCH_S)
            if end := next(later, None):
                rates.append((end[1] - before) / (end[0] - began))
        return min(rates, default=self.rate())

    def worst_lag(self) -> float:
        return max(lag for _, lag in self.lag)


def watch_views(stack: Stack, seen: queue.Queue[tuple[float, simulated.Progress] | None]) -> Series:
    """How long after the trainer saw a sandbox started Postgres has it as running."""
    lags = []
    options = f"-c search_path={stack.setting('kafka.prefix', 'dsec')}"
    query = "SELECT FROM sandboxes WHERE id = %s AND state = 'running'"
    with psycopg.connect(stack.setting("postgres.url"), autocommit=True, options=options) as views:
        for seen_at, progress in iter(seen.get, None):
            while not views.execute(query, [progress.latest_id]).rowcount:
                if time.monotonic() > seen_at + VIEW_TIMEOUT_S:
                    raise RuntimeError(f"{progress.latest_id} has not reached the views")
                time.sleep(VIEW_POLL_S)
            lags.append((progress.seconds, time.monotonic() - seen_at))
    return lags


def observe(stack: Stack, nodes: simulated.Nodes, trainer: simulated.Trainer, count: int) -> Run:
    run, pids = Run(), stack.pids()
    meter = processes.CpuMeter(
        {name: pids[name] for name in ["kafka", "postgres", *SERVICES]}
        | {"simulated nodes": nodes.pid, "trainer": trainer.pid}
    )
    seen = queue.Queue[tuple[float, simulated.Progress] | None]()
    with ThreadPoolExecutor() as threads:
        watcher = threads.submit(watch_views, stack, seen)
        try:
            for progress in trainer.progress(count):
                seen.put((time.monotonic(), progress))
                run.alive.append((progress.seconds, progress.started))
                for name in SERVICES:
                    kib = processes.kib(f"/proc/{pids[name]}/status")["VmRSS"]
                    run.mib.setdefault(name, []).append((progress.seconds, kib / 1024))
        finally:
            seen.put(None)
        run.lag = watcher.result()
    run.cpu_us = {name: 1e6 * used / count for name, used in meter.read_with_rest().items()}
    return run


@contextlib.contextmanager
def filled(
    bench: Bench, stack: Stack, nodes: simulated.Nodes, count: int, project: str
) -> Iterator[Run]:
    jobs = [f"bench-{secrets.token_hex(4)}" for _ in range(JOBS)]
    with simulated.trainer(stack, jobs, count, OFFERED_RATE, project) as trainer:
        yield observe(stack, nodes, trainer, count)
        if bench.home:
            with dsec.Client(home=stack.home, settings={"client.project": project}) as client:
                for name in jobs:
                    client.get_job(name).end()


def peak_kib(stack: Stack) -> dict[str, int]:
    pids = stack.pids()
    peaks = {n: processes.kib(f"/proc/{pids[n]}/status")["VmHWM"] for n in [*SERVICES, "kafka"]}
    family = [pids["postgres"], *processes.children(pids["postgres"])]
    for pid in family:
        with contextlib.suppress(OSError, KeyError):
            share = processes.kib(f"/proc/{pid}/smaps_rollup")["Pss"]
            peaks["postgres"] = peaks.get("postgres", 0) + share
    return peaks


def report(bench: Bench, run: Run, limited: Run, peaks: dict[str, int]) -> None:
    count, more = int(run.alive[-1][1]), int(limited.alive[-1][1])
    bench.table(
        ["Simulated nodes", "Started a second", f"In the slowest {STRETCH_S} s", "Views' lag, s"],
        [
            [what, each.rate(), each.lowest_rate(), each.worst_lag()]
            for what, each in [(f"{count:,}", run), (f"Then {more:,} under a quota", limited)]
        ],
    )
    memory = {name: (kib / 1024, kib / count) for name, kib in peaks.items()}
    rows: list[list[str | float]] = [
        [name, used, limited.cpu_us[name], *memory.get(name, ("", ""))]
        for name, used in run.cpu_us.items()
    ]
    bench.table(
        ["Simulated nodes", "CPU a creation, µs", "Under a quota", "Memory, MiB", "KiB a sandbox"],
        [*rows, ["sum", sum(run.cpu_us.values()), sum(limited.cpu_us.values()), "", ""]],
    )
    bench.target(f"Creations a second until {count:,}, simulated nodes", run.rate(), at_least=RATE)
    bench.target(f"The same in the slowest {STRETCH_S} s", run.lowest_rate(), at_least=RATE)
    lag = max(run.worst_lag(), limited.worst_lag())
    bench.target("The views' greatest lag, simulated nodes, s", lag, at_most=5)
    for name in SERVICES:
        what = f"The {name}'s peak memory a sandbox, simulated nodes, KiB"
        bench.target(what, peaks[name] / count, at_most=1)
    target = [(0.0, 0.0), (count / RATE, float(count))]
    bench.plot(
        Lines("Alive on simulated nodes", "s", "sandboxes", {"dsec": run.alive, "target": target}),
        Lines("The views' lag", "s", "s", {"lag": run.lag}),
        Lines("Resident memory", "s", "MiB", run.mib),
        Bars("CPU time of a creation", "µs", run.cpu_us),
    )


def measure(bench: Bench) -> None:
    count, more = bench.count(SANDBOXES), bench.count(SANDBOXES // 10)
    project = f"bench-{secrets.token_hex(4)}"
    with (
        simulated.warm_stack(bench) as stack,
        simulated.nodes(stack, simulated.node_count(bench.size)) as nodes,
        filled(bench, stack, nodes, count, "default") as run,
    ):
        nodes.expect(running=count)
        peaks = peak_kib(stack)
        with stack.client() as client:
            client.create_project(project, sandboxes=more)
        with filled(bench, stack, nodes, more, project) as limited:
            nodes.expect(running=count + more)
        report(bench, run, limited, peaks)
