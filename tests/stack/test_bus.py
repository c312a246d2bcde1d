"""Neither batches nor a reader's change of client lose, repeat or reorder a record."""

import asyncio
import contextlib
import time
from pathlib import Path

import dsec
from support import wait_until
from support.trainers import unique

IDLE_S = 2  # No reader changes its client sooner.
JOBS = 12  # Enough to meet several partitions.


def kafka_clients():
    """The main thread of each of this process's."""
    threads = set()
    for thread in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):
            if (thread / "comm").read_text() == "rdk:main\n":
                threads.add(thread.name)
    return threads


def test_readers_that_went_idle_miss_nothing_and_take_new_partitions(stack):
    others, began = kafka_clients(), time.monotonic()
    with stack.client() as client:
        job = client.job(unique())
        job.episode("before")
        events = iter(job.watch())
        seen = [next(events), next(events)]
        busy = kafka_clients() - others

        if time.monotonic() - began < IDLE_S:  # Otherwise these may be the new ones already.
            wait_until(lambda: len(busy - kafka_clients()) >= 2)  # For answers, and the watcher's.

        job.episode("after")
        for _ in range(JOBS):
            client.job(unique()).end()
        job.end()
        while seen[-1].type != "job_ended":
            seen.append(next(events))
        assert seen == job.events()[: len(seen)]
        assert [e.episode for e in seen if e.type == "episode_opened"] == ["before", "after"]


def test_a_burst_of_requests_is_answered_once_and_in_order(stack, job):
    names = [str(number) for number in range(3000)]

    async def open_all():
        async with dsec.AsyncClient(home=str(stack.home)) as client:
            same = await client.job(job.name)
            return await asyncio.gather(*(same.episode(name) for name in names))

    watched = iter(job.watch())  # Nobody reads it meanwhile.
    assert [episode.name for episode in asyncio.run(open_all())] == names
    opened = (event.episode for event in watched if event.type == "episode_opened")
    assert [next(opened) for _ in names] == names
