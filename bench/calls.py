"""Function calls on HumanEval, beside plain python3 and bubblewrap on the same cores."""

import asyncio
import contextlib
import gzip
import importlib.util
import json
import os
import secrets
import statistics
import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dsec
from rig import Bench, milliseconds, seconds

PYTHON = ["/usr/bin/python3"]
BUBBLEWRAP = ["bwrap", "--unshare-all", "--die-with-parent", "--ro-bind", "/", "/"]
BUBBLEWRAP += ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", *PYTHON]
CALLERS = 128
CORES = len(os.sched_getaffinity(0))
LATENCY_STRIDE = 4


def programs() -> list[str]:
    package = importlib.util.find_spec("human_eval")
    if package is None or package.origin is None:
        raise RuntimeError("HumanEval is missing: run `sudo scripts/setup --bench`")
    data = (Path(package.origin).parent / "data/HumanEval.jsonl.gz").read_bytes()
    return [
        "{prompt}{canonical_solution}\n{test}\ncheck({entry_point})\n".format(**json.loads(line))
        for line in gzip.decompress(data).splitlines()
    ]


class Local:
    """A new process for each program, as many at once as there are cores."""

    def __init__(self, command: Sequence[str], paths: Sequence[Path]) -> None:
        self.command, self.paths = command, paths

    def one(self, index: int) -> None:
        subprocess.run([*self.command, self.paths[index]], capture_output=True, check=True, env={})

    def burst(self) -> None:
        with ThreadPoolExecutor(CORES) as pool:
            list(pool.map(self.one, range(len(self.paths))))


class Calls:
    def __init__(self, runner: asyncio.AbstractEventLoop, job: dsec.AsyncJob, sources: list[str]):
        self.wait, self.job, self.sources = runner.run_until_complete, job, sources

    async def _call(self, source: str) -> None:
        result = await self.job.call(source)
        assert result.ok, result.text

    async def _burst(self) -> None:
        pending = iter(self.sources)

        async def caller() -> None:
            for source in pending:
                await self._call(source)

        await asyncio.gather(*(caller() for _ in range(CALLERS)))

    def one(self, index: int) -> None:
        self.wait(self._call(self.sources[index]))

    def burst(self) -> None:
        self.wait(self._burst())


def compare(bench: Bench, contestants: dict[str, Local | Calls], count: int) -> None:
    rates: dict[str, list[float]] = {name: [] for name in contestants}
    delays: dict[str, list[float]] = {name: [] for name in contestants}
    contestants["`job.call`"].burst()  # Fills the pool.
    for _ in range(bench.count(7)):  # In turn, so that a change in the load hits all alike.
        for name, contestant in contestants.items():
            rates[name].append(count / seconds(contestant.burst))
        for name, contestant in contestants.items():
            sample = range(0, count, LATENCY_STRIDE)
            delays[name] += (milliseconds(contestant.one, index) for index in sample)
    rate = {name: statistics.median(values) for name, values in rates.items()}
    delay = {name: statistics.median(values) for name, values in delays.items()}
    rows = [(name, rate[name], delay[name]) for name in contestants]
    bench.table(["Medians", "Programs a second", "One at a time, ms"], rows)
    plain, wrapped, ours = contestants
    bench.target("Calls a second, times `python3`'s", rate[ours] / rate[plain], at_least=0.6)
    bench.target("Calls a second, times bubblewrap's", rate[ours] / rate[wrapped], at_least=1)
    bench.target("One call, share of `python3`'s time", delay[ours] / delay[plain], at_most=1)


def measure(bench: Bench) -> None:
    sources = programs()
    del sources[bench.count(len(sources)) :]
    with (
        bench.stack(images="python") as stack,
        bench.folder() as folder,
        contextlib.closing(asyncio.new_event_loop()) as loop,
    ):
        paths = [folder / f"program_{index}.py" for index in range(len(sources))]
        for path, source in zip(paths, sources, strict=True):
            path.write_text(source)
        client = dsec.AsyncClient(home=str(stack.home))
        job = loop.run_until_complete(client.job(f"bench-{secrets.token_hex(4)}"))
        contestants: dict[str, Local | Calls] = {
            "`python3`": Local(PYTHON, paths),
            "bubblewrap": Local(BUBBLEWRAP, paths),
            "`job.call`": Calls(loop, job, sources),
        }
        try:
            compare(bench, contestants, len(sources))
        finally:
            loop.run_until_complete(job.end())
            loop.run_until_complete(client.close())
