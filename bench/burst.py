"""A burst of creations on a node that has made nothing ahead, beside runc and Docker."""

import asyncio
import dataclasses
import secrets
import time
from concurrent.futures import ThreadPoolExecutor

import dsec
from rig import Bars, Bench, Lines, Stack, processes
from rig.docker import Docker, docker
from rig.runc import Runc, runc

CALLERS = (2, 4, 8)
SETTLE_S = 2  # The kernel takes containers apart after they are gone.


@dataclasses.dataclass
class Burst:
    callers: int
    done_s: list[float]  # When each start returned, in order.
    cpu_s: dict[str, float]
    failed: int = 0
    answered_s: float = 0  # When each had also run a command.

    @property
    def rate(self) -> float:
        return len(self.done_s) / self.done_s[-1]

    def cpu_ms_each(self) -> dict[str, float]:
        return {name: 1000 * used / len(self.done_s) for name, used in self.cpu_s.items()}


async def burst_of_dsec(stack: Stack, count: int) -> Burst:
    """A sandbox counts as failed unless it also runs a command, after the clock has stopped."""
    async with dsec.AsyncClient(home=str(stack.home)) as client:
        job = await client.job(f"bench-{secrets.token_hex(4)}")
        try:
            episodes = await asyncio.gather(*(job.episode(str(i)) for i in range(count)))
            done_s: list[float] = []
            meter = stack.cpu_meter()
            began = time.perf_counter()

            async def start(episode: dsec.AsyncEpisode) -> dsec.AsyncSandbox:
                box = await episode.sandbox("busybox", runtime="direct")
                done_s.append(time.perf_counter() - began)
                return box

            boxes = await asyncio.gather(*map(start, episodes), return_exceptions=True)
            cpu_s = meter.read_with_rest()
            commands = [box.run(["true"]) for box in boxes if not isinstance(box, BaseException)]
            results = await asyncio.gather(*commands, return_exceptions=True)
            well = sum(not isinstance(result, BaseException) and result.ok for result in results)
            return Burst(count, done_s, cpu_s, count - well, time.perf_counter() - began)
        finally:
            await job.end()


def burst_of_peer(peer: Runc | Docker, count: int, callers: int) -> Burst:
    done_s: list[float] = []
    cpu_before_s, began = processes.host_cpu_seconds(), time.perf_counter()

    def start(_: int) -> str:
        name = peer.start()
        done_s.append(time.perf_counter() - began)
        return name

    with ThreadPoolExecutor(callers) as pool:
        names = list(pool.map(start, range(count)))
    cpu_s = processes.host_cpu_seconds() - cpu_before_s
    with ThreadPoolExecutor(max(CALLERS)) as pool:
        list(pool.map(peer.remove, names))
    return Burst(callers, done_s, {"all": cpu_s})


def best_of_peer(bench: Bench, peer: Runc | Docker, count: int) -> Burst:
    """The fastest of a whole burst with each number of callers."""
    bursts = []
    for callers in CALLERS:
        time.sleep(SETTLE_S * bench.size)
        bursts.append(burst_of_peer(peer, bench.count(count), callers))
    return max(bursts, key=lambda burst: burst.rate)


def measure(bench: Bench) -> None:
    with bench.stack() as stack:
        bench.warm_up(stack)
        stack.cli("restart", "lifecycle")  # It takes its spare containers along.
        time.sleep(SETTLE_S * bench.size)
        assert not list(stack.home.glob("nodes/*/containers/boxes/*"))
        ours = asyncio.run(burst_of_dsec(stack, bench.count(1000)))
        time.sleep(SETTLE_S * bench.size)
    with runc() as bare:
        of_runc = best_of_peer(bench, bare, 300)
    with docker() as daemon:
        of_docker = best_of_peer(bench, daemon, 40)

    bursts = {"dsec, direct": ours, "runc run -d": of_runc, "docker run -d": of_docker}
    bench.table(
        ["", "Started", "At once", "A second", "CPU for each, ms"],
        [
            (name, len(burst.done_s), burst.callers, burst.rate, sum(burst.cpu_ms_each().values()))
            for name, burst in bursts.items()
        ],
    )
    with_commands = len(ours.done_s) / ours.answered_s
    bench.remark(
        f"With the first command of each on the clock, dsec did {with_commands:.0f} a second."
    )
    bench.target("A burst on `direct`, times runc's rate", ours.rate / of_runc.rate, at_least=10)
    bench.target("Sandboxes of the burst that failed", ours.failed, at_most=0)
    series = {
        name: [(at_s, number) for number, at_s in enumerate([0.0, *burst.done_s])]
        for name, burst in bursts.items()
    }
    shares = sorted(ours.cpu_ms_each().items(), key=lambda share: -share[1])
    bench.plot(
        Lines("Sandboxes started", "s", "sandboxes", series),
        Bars("CPU time for each of dsec's", "ms", dict(shares)),
    )
