"""Simulated nodes on a real stack, and a trainer in C that fills them. See bench/simulated."""

import contextlib
import json
import subprocess
from collections.abc import Iterator
from typing import NamedTuple

from rig.bench import Bench
from rig.stack import BUILD, Stack

NODES = 160
LABELS = ["simulated"]


class Program:
    """A child that talks in lines, and ends when its standard input does."""

    def __init__(self, name: str, *arguments: object) -> None:
        command = [str(word) for word in (BUILD / "bench" / name, *arguments)]
        self._name = name
        self._child = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self.pid = self._child.pid

    def tell(self) -> None:
        assert self._child.stdin
        print(file=self._child.stdin, flush=True)

    def hear(self) -> str:
        assert self._child.stdout
        line: str = self._child.stdout.readline()
        if not line:
            raise RuntimeError(f"{self._name} has ended with status {self._child.wait()}")
        return line

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self._child.kill()
            raise
        finally:
            self._child.communicate()
        if self._child.returncode:
            raise RuntimeError(f"{self._name} has ended with status {self._child.returncode}")


class Census(NamedTuple):
    """By node, as the nodes themselves count."""

    running: tuple[int, ...]
    paused: tuple[int, ...]


class Nodes(Program):
    def census(self) -> Census:
        self.tell()
        return Census(*zip(*json.loads(self.hear()), strict=True))

    def expect(self, *, running: int = 0, paused: int = 0) -> Census:
        census = self.census()
        found = sum(census.running), sum(census.paused)
        if found != (running, paused):
            raise RuntimeError(f"{found} sandboxes run and are paused, not {running, paused}")
        return census


class Progress(NamedTuple):
    seconds: float
    started: int
    latest_id: str


class Trainer(Program):
    def progress(self, count: int) -> Iterator[Progress]:
        """Four times a second, until `count` sandboxes have started."""
        started = 0
        while started < count:
            seconds, number, latest_id = self.hear().split()
            started = int(number)
            yield Progress(float(seconds), started, latest_id)


def node_count(size: float) -> int:
    """All of them from a tenth of the full size on, since their number is part of each cost."""
    return max(round(NODES * min(10 * size, 1)), round(NODES * size), 2)


@contextlib.contextmanager
def warm_stack(bench: Bench) -> Iterator[Stack]:
    with bench.stack() as stack:
        bench.warm_up(stack)
        yield stack


@contextlib.contextmanager
def nodes(stack: Stack, count: int) -> Iterator[Nodes]:
    program = Nodes("simulated-nodes", stack.home / "services.conf", count)
    with program.running():
        program.hear()
        yield program


@contextlib.contextmanager
def trainer(
    stack: Stack, jobs: list[str], count: int, rate: int = 0, project: str = "default"
) -> Iterator[Trainer]:
    """Opens `count` episodes with a sandbox each, and holds the jobs' leases within the block."""
    setting = f"client.project={project}"
    program = Trainer("simulated-trainer", stack.home, setting, count, rate, *jobs)
    with program.running():
        yield program
