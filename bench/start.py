"""From the Python call to the first command's result, beside runc and Docker."""

import dataclasses
import secrets
import statistics
import time
from collections.abc import Callable

import dsec
from rig import Bench, Spread, Stack, milliseconds, percentile
from rig.docker import Docker, docker
from rig.runc import runc

SETTLE_S = 0.05  # The kernel takes a container apart after it is gone.
STAGES = [
    "The request, through Kafka to the placer",
    "Its event and its order, through Kafka, and the node's start",
    "The node's event, through Kafka to the client",
    "The first command",
]


@dataclasses.dataclass
class Round:
    sandbox: str
    called_s: float  # By the wall clock, as the times of events are.
    created_s: float
    answered_s: float

    @property
    def total_ms(self) -> float:
        return 1000 * (self.answered_s - self.called_s)


def first_result(job: dsec.Job, runtime: str, rounds: list[Round]) -> float:
    episode = job.episode(secrets.token_hex(8))
    time.sleep(SETTLE_S)
    called_s = time.time()
    box = episode.sandbox("busybox", runtime=runtime)
    created_s = time.time()
    result = box.run(["true"])
    rounds.append(Round(box.id, called_s, created_s, time.time()))
    assert result.ok, result.text
    episode.end()
    return rounds[-1].total_ms


def stages_ms(job: dsec.Job, rounds: list[Round]) -> list[float]:
    """Means over the middle half of the rounds. An event's time is cut to a whole millisecond."""
    events = (event for event in job.events() if event.type in ("placed", "started"))
    at_s = {(event.sandbox, event.type): event.time + 0.0005 for event in events}
    quarter = len(rounds) // 4
    middle = sorted(rounds, key=lambda r: r.total_ms)[quarter : len(rounds) - quarter]
    marks = [
        (
            r.called_s,
            at_s[r.sandbox, "placed"],
            at_s[r.sandbox, "started"],
            r.created_s,
            r.answered_s,
        )
        for r in middle
    ]
    return [1000 * statistics.mean(m[i + 1] - m[i] for m in marks) for i in range(len(STAGES))]


def rounds_without_spares(stack: Stack, job: dsec.Job, count: int) -> list[Round]:
    rounds: list[Round] = []
    stack.cli("restart", "lifecycle", DSEC_CONTAINER_SPARES="0")
    try:
        for _ in range(count):
            time.sleep(SETTLE_S)
            first_result(job, "direct", rounds)
        assert not list(stack.home.glob("nodes/*/containers/boxes/spare-*"))
    finally:
        stack.cli("restart", "lifecycle")
    return rounds


def first_result_of_docker(peer: Docker) -> float:
    began = time.perf_counter()
    name = peer.start()
    peer.exec(name)
    taken = time.perf_counter() - began
    peer.remove(name)
    return 1000 * taken


def measure(bench: Bench) -> None:
    with bench.stack() as stack, stack.job() as job, runc() as bare, docker() as daemon:
        bench.warm_up(stack)
        direct_rounds: list[Round] = []
        oci_rounds: list[Round] = []
        contestants: dict[str, Callable[[], float]] = {
            "dsec, direct": lambda: first_result(job, "direct", direct_rounds),
            "dsec, runc": lambda: first_result(job, "runc", oci_rounds),
            "runc run": lambda: milliseconds(bare.run),
            "docker run -d, exec": lambda: first_result_of_docker(daemon),
        }
        times: dict[str, list[float]] = {name: [] for name in contestants}
        for _ in range(bench.count(40)):  # In turn, so that a change in the load hits all alike.
            for name, contestant in contestants.items():
                time.sleep(SETTLE_S)
                times[name].append(contestant())
        plain_rounds = rounds_without_spares(stack, job, bench.count(40))
        times["dsec, direct, no spares"] = [each.total_ms for each in plain_rounds]
        columns = [stages_ms(job, rounds) for rounds in (direct_rounds, plain_rounds, oci_rounds)]

    median = {name: statistics.median(values) for name, values in times.items()}
    rows = [(name, median[name], percentile(values, 90)) for name, values in times.items()]
    bench.table(["ms", "Median", "90th percentile"], rows)
    bench.table(
        ["Stage, ms", "`direct`", "No spares", "`runc`"], zip(STAGES, *columns, strict=True)
    )
    direct, oci, of_runc, of_docker, _ = median.values()
    bench.target("`direct`, times faster than `runc run`", of_runc / direct, at_least=8)
    bench.target("`direct`, times faster than Docker", of_docker / direct, at_least=30)
    bench.target("Our `runc` path, times faster than Docker", of_docker / oci, at_least=4)
    bench.plot(Spread("Create to first result", "ms", times))
