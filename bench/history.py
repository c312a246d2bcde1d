"""The cost of each operation with one and with ten times the ended jobs, episodes and steps."""

import collections
import functools
import itertools
import math
import secrets
import statistics
from collections.abc import Callable

import dsec
from rig import Bars, Bench, Stack, milliseconds, processes, views
from rig.stack import STEADY_KAFKA
from rig.written_log import SETTINGS, STEPS, WrittenLog, episode_name, job_name, sandbox_id

JOBS = 40
SAMPLE_JOBS = 8
ANSWERERS = ("kafka", "placer", "projector", "postgres")


def operations(
    stack: Stack, client: dsec.Client, jobs: int, episodes: int
) -> dict[str, Callable[[], object]]:
    live = client.job("live", lease=math.inf)
    live.episode("kept").sandbox("busybox", runtime="direct")
    turns = itertools.count()

    def past_job() -> str:
        """Another one each time, from all over the history."""
        return job_name(next(turns) * 37 % jobs)

    def create() -> None:
        episode = live.episode(secrets.token_hex(8))
        episode.sandbox("busybox", runtime="direct")
        episode.end()

    def attach() -> None:
        client.job("live", lease=math.inf).episode("kept").sandbox("busybox", runtime="direct")

    def list_episodes() -> None:
        assert len(client.view("episodes", job=past_job())) == episodes

    def list_steps() -> None:
        assert len(client.view("steps", job=past_job())) == episodes * STEPS

    def list_live() -> None:
        assert len(client.view("sandboxes", live_only=True)) == 1

    def read_trajectory() -> None:
        box = client.get_sandbox(sandbox_id(past_job(), next(turns) % episodes))
        assert len(box.steps()) == STEPS

    def find_episode() -> None:
        episode = client.get_job(past_job()).get_episode(episode_name(next(turns) % episodes))
        assert episode.reward == 1

    return {
        "Create and end a sandbox": create,
        "Attach to a job and its sandbox": attach,
        "Find an ended episode": find_episode,
        "Read an ended trajectory": read_trajectory,
        "List the live sandboxes": list_live,
        "List a job's episodes": list_episodes,
        "List a job's steps": list_steps,
        "`dsec top`": lambda: stack.cli("top", "--json"),
    }


def time_operations(bench: Bench, stack: Stack, jobs: int, episodes: int) -> dict[str, float]:
    pids = {name: pid for name, pid in stack.pids().items() if name in ANSWERERS}
    samples = collections.defaultdict(list)
    with stack.client() as client:
        chosen = operations(stack, client, jobs, episodes)
        for operation in list(chosen.values())[:2] * bench.count(200):  # For Kafka's Java.
            operation()
        for name, operation in list(chosen.items()) * bench.count(20):
            client.view("jobs", job="live")  # Waits until the views have the last one's events.
            meter = processes.CpuMeter(pids)
            samples[name, "ms"].append(milliseconds(operation))
            samples[name, "ms of CPU"].append(1000 * sum(meter.read().values()))
        client.job("live").end()
    return {", ".join(key): statistics.median(values) for key, values in samples.items()}


def time_starts(bench: Bench, stack: Stack) -> dict[str, float]:
    return {
        f"Start the {name}, ms of CPU": 1000
        * statistics.median(views.restart(stack, name).cpu_seconds for _ in range(bench.count(3)))
        for name in (*views.FOLLOWERS, "projector")
    }


def measure(bench: Bench) -> None:
    episodes = bench.count(250)
    costs = []
    with bench.new_stack({**SETTINGS, **STEADY_KAFKA}) as stack:
        write = functools.partial(views.project, stack, WrittenLog(stack), ended=True)
        for done, jobs in ((0, JOBS), (JOBS, 10 * JOBS)):
            with views.without_followers(stack, bench.size):
                write(range(done, jobs - JOBS), episodes)
                firsts = range(jobs - JOBS, jobs, SAMPLE_JOBS)
                last = [write(range(first, first + SAMPLE_JOBS), episodes) for first in firsts]
            cpu_us = 1e6 * statistics.median(sum(p.cpu_seconds.values()) / p.records for p in last)
            costs.append(
                time_operations(bench, stack, jobs, episodes)
                | {"Project a record, µs of CPU": cpu_us}
                | time_starts(bench, stack)
            )
        unaided = views.restart(stack, "placer", "--set", "postgres.url=")

    short, long = costs
    growth = {name: long[name] / short[name] for name in short}
    header = ["Ended episodes", f"{JOBS * episodes:,}", f"{10 * JOBS * episodes:,}", "Ratio"]
    bench.table(header, [(name, short[name], long[name], growth[name]) for name in short])
    bench.remark(
        f"Without a snapshot, the placer took {unaided.seconds:.1f} s to read the longer log."
    )
    what = "Ten times the history: the largest ratio of an operation's cost"
    bench.target(what, max(growth.values()), at_most=1.5)
    ratios = {
        name.partition(",")[0].replace("`", ""): ratio
        for name, ratio in growth.items()
        if name.endswith("CPU")
    }
    bench.plot(Bars("CPU time with ten times the history", "times that before", ratios))
