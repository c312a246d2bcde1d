"""The views and snapshots of many live sandboxes: writing, reading, and starting from them."""

import statistics
import time
from typing import Any

from rig import Bench, Stack, processes, seconds, views
from rig.written_log import SETTINGS, WrittenLog, episode_name, job_name, sandbox_id

JOBS = 12


def time_queries(stack: Stack, episodes: int, alive: int) -> dict[str, float]:
    job = job_name(0)
    with stack.client() as client:

        def listing(view: str, expected: int, **options: Any) -> float:
            began = time.perf_counter()
            assert len(client.view(view, live_only=True, **options)) == expected
            return time.perf_counter() - began

        def top(*arguments: str) -> float:
            return statistics.median(
                seconds(stack.cli, "top", "--json", *arguments) for _ in range(3)
            )

        client.get_sandbox(sandbox_id(job, episodes - 1))  # Connects to the projector and Kafka.
        client.view("jobs", job=job)
        return {
            "Find a sandbox by its id, s": seconds(client.get_sandbox, sandbox_id(job, 0)),
            "List an episode's, s": listing("sandboxes", 1, job=job, episode=episode_name(0)),
            "List a job's episodes, s": listing("episodes", episodes, job=job),
            "List a job's sandboxes, s": listing("sandboxes", episodes, job=job),
            "List the ids of all, s": listing("sandboxes", alive, columns=["id"]),
            "`dsec ls --job`, s": seconds(stack.cli, "ls", "--job", job),
            "`dsec top --job`, s": top("--job", job),
            "`dsec top`, s": top(),
        }


def write(
    bench: Bench, stack: Stack, log: WrittenLog, jobs: range, episodes: int
) -> dict[str, float]:
    with views.without_followers(stack, bench.size):
        written = views.project(stack, log, jobs, episodes, ended=False)
    count = len(jobs) * episodes
    cpu_us = {name: 1e6 * used / count for name, used in written.cpu_seconds.items()}
    status = processes.kib(f"/proc/{stack.pids()['projector']}/status")
    return {
        "Creations projected a second": count / written.seconds,
        "The projector's CPU for each, µs": cpu_us["projector"],
        "Postgres' CPU for each, µs": cpu_us["postgres"],
        "The projector's peak memory, MiB": status["VmHWM"] / 1024,
    }


def time_starts(stack: Stack) -> dict[str, float]:
    figures = {}
    for name in (*views.FOLLOWERS, "projector"):
        start = views.restart(stack, name)
        figures[f"Restart the {name}, s"] = start.seconds
        figures[f"The restarted {name}'s peak memory, MiB"] = start.peak_mib
    return figures


def measure(bench: Bench) -> None:
    episodes = bench.count(32_000)
    columns = {}
    with bench.new_stack(SETTINGS) as stack:
        log = WrittenLog(stack)
        for jobs in (range(1), range(1, JOBS)):
            alive = jobs.stop * episodes
            columns[f"{alive:,}"] = (
                write(bench, stack, log, jobs, episodes)
                | time_queries(stack, episodes, alive)
                | time_starts(stack)
            )
    one, all_jobs = columns.values()
    rows = [(name, one[name], all_jobs[name]) for name in one]
    bench.table(["Live sandboxes, in a written log", *columns], rows)
