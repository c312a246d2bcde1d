"""3,200 live containers: their memory, the stack's CPU time while they idle, and a restart."""

import os
import secrets
import signal
import time
from collections.abc import Mapping, Sequence

import dsec
from rig import Bars, Bench, Stack, host_memory, processes, seconds
from rig.census import descendants
from rig.crowd import check_answers, populate, side_by_side
from rig.docker import Docker, docker
from rig.runc import Runc, runc

CONTAINERS = 3200
OF_PEERS = 36
SETTLE_S = 4  # A sandbox is audited 3 s after a command.
IDLE_S = 90  # Java still compiles now and then, for up to a second.
SLABS_SHOWN = 4
QUIET_S = 20  # The log's readers slow down after 10 s.


def settle(bench: Bench) -> None:
    time.sleep(SETTLE_S * min(bench.size * 10, 1))


def cost_of_peer(bench: Bench, peer: Runc | Docker) -> dict[str, float]:
    def start(_: int) -> str:
        name = peer.start()
        peer.exec(name)
        return name

    names = [start(0)]  # Fills the page cache with the peer's programs.
    count = bench.count(OF_PEERS)
    settle(bench)
    before = host_memory.taken_kib()
    names += side_by_side(start, range(count), threads=2)
    settle(bench)
    cost = host_memory.growth_kib(before, host_memory.taken_kib(), count)
    if isinstance(peer, Runc):  # Docker's containers end with its daemon.
        peer.remove(*names)
    return cost


def fill(
    bench: Bench, stack: Stack, job: dsec.Job, peers: Mapping[str, Mapping[str, float]]
) -> list[dsec.Sandbox]:
    pids = stack.pids()
    named = {name: pids[name] for name in ("lifecycle", "kafka")}
    settle(bench)
    before, slabs_before = host_memory.taken_kib(named), host_memory.slabs_kib()
    boxes = populate(job, bench.count(CONTAINERS))
    settle(bench)
    cost = host_memory.growth_kib(before, host_memory.taken_kib(named), len(boxes))
    slabs = {
        name: (size - slabs_before.get(name, 0)) / len(boxes)
        for name, size in host_memory.slabs_kib().items()
    }

    costs = {f"dsec, of {len(boxes):,}": cost, **peers}
    rows: list[list[str | float]] = [
        [part, *(round(each[part]) if part in each else "" for each in costs.values())]
        for part in cost
    ]
    totals = {name: sum(each.values()) for name, each in costs.items()}
    bench.table(["KiB a container", *costs], [*rows, ["All", *map(round, totals.values())]])
    largest = sorted(slabs, key=slabs.__getitem__, reverse=True)[:SLABS_SHOWN]
    listed = ", ".join(f"`{name}` {slabs[name]:.0f}" for name in largest)
    bench.remark(f"The largest slab caches, in KiB a container: {listed}.")
    servers_mib = sum(host_memory.anonymous_kib(pid) for pid in pids.values()) / 1024
    bench.remark(
        f"That leaves out what the stack had before. Its services, Kafka included, now have "
        f"{servers_mib:,.0f} MiB in all, or {1024 * servers_mib / len(boxes):,.0f} KiB a container."
    )
    what = f"Host memory for each of {len(boxes):,} live containers, MiB"
    bench.target(what, sum(cost.values()) / 1024, at_most=1.25)
    bench.plot(
        Bars("Host memory for each container", "KiB", totals),
        Bars("dsec's, by part", "KiB", cost),
    )
    return boxes


def kernel_share(duration_s: float) -> float:
    meter = processes.KernelMeter()
    time.sleep(duration_s)
    return meter.read() / duration_s


def idle(bench: Bench, stack: Stack, kernel_share_before: float) -> None:
    duration_s = IDLE_S * min(bench.size, 1)
    time.sleep((QUIET_S - SETTLE_S) * min(bench.size, 1))
    inits = descendants(stack.pids()["lifecycle"])
    inits_before, kernel, meter = (
        processes.cpu_seconds_of(inits),
        processes.KernelMeter(),
        stack.cpu_meter(),
    )
    time.sleep(duration_s)
    used = meter.read()
    used["kernel"] = max(kernel.read() - kernel_share_before * duration_s, 0)
    used["inits"] = processes.cpu_seconds_of(inits) - inits_before
    shares = {name: 100 * spent / duration_s for name, spent in used.items()}
    bench.table(["Idle", *shares], [["% of a core", *(f"{each:.2f}" for each in shares.values())]])
    bench.target("Idle with them, the whole stack, % of a core", sum(shares.values()), at_most=5)


def restart_lifecycle(stack: Stack, boxes: Sequence[dsec.Sandbox]) -> None:
    os.kill(stack.pids()["lifecycle"], signal.SIGKILL)
    while "lifecycle" in stack.pids():
        time.sleep(0.01)
    stack.cli("up")
    side_by_side(check_answers, boxes)


def measure(bench: Bench) -> None:
    kernel_share_before = kernel_share(SETTLE_S * min(bench.size, 1))
    # Peers go first: the kernel keeps some tables at the largest size that they have had.
    with runc() as bare, docker() as daemon:
        peers = {
            f"runc, of {bench.count(OF_PEERS)}": cost_of_peer(bench, bare),
            f"Docker, of {bench.count(OF_PEERS)}": cost_of_peer(bench, daemon),
        }
    with bench.stack() as stack, stack.client() as client:
        job = client.job(f"bench-{secrets.token_hex(4)}")
        populate(job, 1)  # The image is mounted, and the client connected.
        boxes = fill(bench, stack, job, peers)
        idle(bench, stack, kernel_share_before)
        descriptors = len(os.listdir(f"/proc/{stack.pids()['lifecycle']}/fd"))
        threads = len(os.listdir(f"/proc/{stack.pids()['lifecycle']}/task"))
        restart_s = seconds(restart_lifecycle, stack, boxes)
        bench.remark(
            f"`lifecycle` had {descriptors:,} descriptors and {threads} threads. From killing it "
            f"until every container had answered its successor: {restart_s:.1f} s."
        )
        if bench.home:
            job.end()
            return
        client.close()
        down_s = seconds(stack.cli, "down")
        bench.remark(f"`dsec down` removed them in {down_s:.1f} s.")
