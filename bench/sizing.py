"""The bytes that each sandbox, step, call and heartbeat leaves in Kafka and in Postgres."""

import collections
import secrets
import time
from collections.abc import Callable

import dsec
from rig import Bench, Stack, views

WORK_TOPICS = ("requests", "events", "orders", "steps")
BEAT_TOPICS = ("nodes", "leases")
POSTGRES = "Postgres"
TABLES = """SELECT sum(pg_total_relation_size(name::regclass))
    FROM unnest(ARRAY['jobs', 'episodes', 'sandboxes', 'steps']) name"""
HOLDINGS = 32  # The most that a heartbeat lists.
SANDBOX, SHORT_STEP, LONG_STEP, CALL, BEAT = KINDS = (
    "An episode with a sandbox, to its end",
    "A step with no output",
    "A step with 2 KiB of output",
    "A call of a short program",
    "A second of a node's heartbeats",
)
DAYS = {
    "A lab: 4 nodes, 20,000 sandboxes, 100,000 calls": (4, 20_000, 100_000),
    "A unit: 160 nodes, 3 million sandboxes, 10 million calls": (160, 3_000_000, 10_000_000),
}
STEPS_PER_SANDBOX = 30

Sizes = dict[str, float]


def sizes(stack: Stack) -> Sizes:
    time.sleep(0.3)  # A step reaches the log a moment after its call returns.
    stack.cli("job", "ls")
    found: Sizes = collections.defaultdict(float)
    for segment in stack.home.glob("kafka/data/dsec.*/*.log"):
        topic = segment.parent.name.rpartition("-")[0].split(".")[1]
        found[topic] += segment.stat().st_size
    with views.connect(stack) as database:
        found[POSTGRES] = views.number(database, TABLES)
    return found


def growth(stack: Stack, count: int, action: Callable[[], object]) -> Sizes:
    """One at a time, so that Kafka's batches are at their smallest and their headers count most."""
    action()
    before = sizes(stack)
    for _ in range(count):
        action()
    after = sizes(stack)
    return {place: (after[place] - before[place]) / count for place in (*WORK_TOPICS, POSTGRES)}


def heartbeats(bench: Bench, stack: Stack, job: dsec.Job) -> Sizes:
    episode = job.episode("held")
    for number in range(bench.count(HOLDINGS)):
        episode.sandbox("busybox", name=str(number), runtime="direct", cpus=0.01, memory_mb=32)
    before, began = sizes(stack), time.monotonic()
    time.sleep(bench.count(10))
    after, seconds = sizes(stack), time.monotonic() - began
    return {topic: (after[topic] - before[topic]) / seconds for topic in BEAT_TOPICS}


def measure_each(bench: Bench, stack: Stack, job: dsec.Job) -> dict[str, Sizes]:
    def whole_episode() -> None:
        episode = job.episode(f"task-{secrets.token_hex(4)}/0")
        episode.sandbox("python", runtime="direct")
        episode.end(reward=1.0)

    box = job.episode("steps").sandbox("python", runtime="direct")

    def step(command: str) -> Callable[[], object]:
        return lambda: box.run(command, step=secrets.token_hex(6))

    return {
        SANDBOX: growth(stack, bench.count(400), whole_episode),
        SHORT_STEP: growth(stack, bench.count(500), step("cd /tmp && touch notes.txt")),
        LONG_STEP: growth(stack, bench.count(500), step("head -c 1516 /dev/urandom | base64")),
        CALL: growth(stack, bench.count(500), lambda: job.call("print(sum(range(100)))")),
        BEAT: heartbeats(bench, stack, job),
    }


def day(each: dict[str, Sizes], nodes: int, sandboxes: int, calls: int) -> list[float]:
    steps = sandboxes * STEPS_PER_SANDBOX / 2
    counts = dict(zip(KINDS, (sandboxes, steps, steps, calls, nodes * 86400), strict=True))

    def gigabytes(*places: str) -> float:
        return sum(counts[k] * each[k].get(place, 0) for k in KINDS for place in places) / 1e9

    passing = gigabytes("requests", "orders", *BEAT_TOPICS)
    return [gigabytes("events"), gigabytes("steps"), passing, gigabytes(POSTGRES)]


def measure(bench: Bench) -> None:
    with bench.new_stack({"stack.images": "busybox python"}) as stack, stack.job() as job:
        each = measure_each(bench, stack, job)
    places = (*WORK_TOPICS, *BEAT_TOPICS, POSTGRES)
    bench.table(
        ["Bytes, measured", *(f"`{topic}`" for topic in places[:-1]), POSTGRES],
        [(kind, *(round(each[kind].get(place, 0)) or "" for place in places)) for kind in KINDS],
    )
    bench.table(
        ["GB a day, extrapolated", "`events`", "`steps`", "Topics that expire", POSTGRES],
        [(name, *day(each, *counts)) for name, counts in DAYS.items()],
    )
