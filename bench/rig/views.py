"""The views of a stack, and the services that start from their snapshots."""

import contextlib
import dataclasses
import os
import select
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import psycopg
from psycopg import sql

from rig import processes
from rig.stack import Stack
from rig.written_log import WrittenLog

FOLLOWERS = ("placer", "reaper")


def connect(stack: Stack) -> psycopg.Connection[Any]:
    database = psycopg.connect(stack.setting("postgres.url"), autocommit=True)
    schema = sql.Identifier(stack.setting("kafka.prefix", "dsec"))
    database.execute(sql.SQL("SET search_path = {}").format(schema))
    return database


def number(database: psycopg.Connection[Any], statement: str) -> int:
    [(value,)] = database.execute(statement.encode())
    return int(value or 0)


def kill(stack: Stack, name: str) -> list[str]:
    """Kills a service, and returns its command."""
    pid = stack.pids()[name]
    command = Path(f"/proc/{pid}/cmdline").read_text().split("\0")[:-1]
    with open(os.pidfd_open(pid)) as process:
        os.kill(pid, signal.SIGKILL)
        select.select([process], [], [])
    return command


@dataclasses.dataclass
class Projection:
    records: int
    seconds: float
    cpu_seconds: dict[str, float]  # Of the projector and of Postgres.


def project(
    stack: Stack, log: WrittenLog, jobs: Sequence[int], episodes: int, *, ended: bool
) -> Projection:
    """Writes jobs into the log, and waits until the views have them."""
    reached = "SELECT sum(next_offset) FROM cursors WHERE topic IN ('events', 'steps')"
    stack.cli("job", "ls")
    with connect(stack) as database:
        before, meter, began = number(database, reached), stack.cpu_meter(), time.monotonic()
        records = log.add_jobs(jobs, episodes, ended=ended)
        while number(database, reached) < before + records:
            time.sleep(0.1)
        used = meter.read()
    cpu = {name: used[name] for name in ("projector", "postgres")}
    return Projection(records, time.monotonic() - began, cpu)


def bring_up(stack: Stack) -> None:
    """Starts what is missing, and waits until it has loaded its snapshots."""
    stack.cli("up")
    pids = {name: pid for name, pid in stack.pids().items() if name in (*FOLLOWERS, "projector")}
    for _ in range(100):
        meter = processes.CpuMeter(pids)
        time.sleep(0.2)
        if sum(meter.read().values()) < 0.02:
            return


@contextlib.contextmanager
def without_followers(stack: Stack, size: float) -> Iterator[None]:
    """They would send orders to the nodes of a written log, which do not exist."""
    for name in FOLLOWERS:
        kill(stack, name)
    yield
    time.sleep(min(35 * size, 3.5))  # For the snapshots that follow a burst.
    bring_up(stack)


@dataclasses.dataclass
class Start:
    seconds: float
    cpu_seconds: float
    peak_mib: float


def restart(stack: Stack, name: str, *arguments: str) -> Start:
    """Kills a service, and times another until it has caught up with the log."""
    with connect(stack) as database:
        partitions = number(database, "SELECT count(*) FROM cursors WHERE topic = 'events'")
    command = [*kill(stack, name), "--set", "service.ready_fd=1", *arguments]
    began = time.monotonic()
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as service:
        assert service.stdout and service.stderr
        try:
            if name in FOLLOWERS:
                caught_up = (line for line in service.stderr if "following partition" in line)
                for _ in range(partitions):
                    next(caught_up)
            else:  # It is ready with its first commit, and a query waits for the log's end.
                service.stdout.readline()
                stack.cli("job", "ls")
            start = Start(
                time.monotonic() - began,
                processes.cpu_seconds(service.pid),
                processes.kib(f"/proc/{service.pid}/status")["VmHWM"] / 1024,
            )
        finally:
            service.kill()
    bring_up(stack)
    return start
