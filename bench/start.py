"""From the Python call to the first command's result, beside runc and Docker."""

import secrets
import statistics
import time
from collections.abc import Callable

import dsec
from rig import Bench, Spread, milliseconds, percentile
from rig.docker import Docker, docker
from rig.runc import runc

SETTLE_S = 0.05  # The kernel takes a container apart after it is gone.


def first_result(job: dsec.Job, runtime: str) -> float:
    episode = job.episode(secrets.token_hex(8))

    def start_and_run() -> None:
        result = episode.sandbox("busybox", runtime=runtime).run(["true"])
        assert result.ok, result.text

    time.sleep(SETTLE_S)
    taken = milliseconds(start_and_run)
    episode.end()
    return taken


def first_result_of_docker(peer: Docker) -> float:
    began = time.perf_counter()
    name = peer.start()
    peer.exec(name)
    taken = time.perf_counter() - began
    peer.remove(name)
    return 1000 * taken


def measure(bench: Bench) -> None:
    with bench.stack() as stack, stack.job() as job, runc() as bare, docker() as daemon:
        for _ in range(bench.count(300)):  # Kafka's Java is slow until it has been compiled.
            episode = job.episode(secrets.token_hex(8))
            episode.sandbox("busybox", runtime="direct").run(["true"])
            episode.end()
        contestants: dict[str, Callable[[], float]] = {
            "dsec, direct": lambda: first_result(job, "direct"),
            "dsec, runc": lambda: first_result(job, "runc"),
            "runc run": lambda: milliseconds(bare.run),
            "docker run -d, exec": lambda: first_result_of_docker(daemon),
        }
        times: dict[str, list[float]] = {name: [] for name in contestants}
        for _ in range(bench.count(40)):  # In turn, so that a change in the load hits all alike.
            for name, contestant in contestants.items():
                time.sleep(SETTLE_S)
                times[name].append(contestant())

    median = {name: statistics.median(values) for name, values in times.items()}
    rows = [(name, median[name], percentile(values, 90)) for name, values in times.items()]
    bench.table(["ms", "Median", "90th percentile"], rows)
    direct, oci, of_runc, of_docker = median.values()
    bench.target("`direct`, times faster than `runc run`", of_runc / direct, at_least=8)
    bench.target("`direct`, times faster than Docker", of_docker / direct, at_least=30)
    bench.target("Our `runc` path, times faster than Docker", of_docker / oci, at_least=4)
    bench.plot(Spread("Create to first result", "ms", times))
