"""100,000 sandboxes and function calls, after which nothing may have grown."""

import dataclasses
import secrets
import time
from collections.abc import Callable, Mapping

import dsec
from rig import Bench, Lines, Stack
from rig.census import Census
from rig.crowd import check_answers, side_by_side

SANDBOXES = 20_000
# For each sandbox.
CALLS = [("python", "print(int(input()) + 1)"), *3 * [("bash", "read n; echo $((n + 1))")]]
JOB_SANDBOXES = 200
WARM_UP_SHARE = 0.25
# Ended sandboxes, and idle ones for calls, are kept for minutes by default. That is no leak, but
# would look like one in a run that is no longer.
KEEP_S = 3
SETTINGS = {"stack.images": "busybox python", "node.remember": KEEP_S, "calls.idle": KEEP_S}
REST_S = 40  # Btrfs frees a volume after its next commit, within 30 s.


@dataclasses.dataclass
class Limit:
    unit: str
    growth: float


# By a figure's name, or else by its first part.
LIMITS = {
    "Descriptors": Limit("Count", 8),
    "Mounts": Limit("Count", 0),
    "Cgroups": Limit("Count", 0),
    "Cgroups: host, with the dying": Limit("Count", 30),
    "Processes": Limit("Count", 0),
    "Files": Limit("Count", 8),
    "Disk": Limit("MiB", 8),
    "Memory": Limit("MiB", 4),
    "Servers' memory": Limit("MiB", 32),
}


def use_files(box: dsec.Sandbox) -> None:
    data = secrets.token_bytes(20_000)
    box.write("/tmp/data", data, step="write")
    assert box.read("/tmp/data") == data
    assert box.write("/tmp/data", data, step="write").replayed


def use_shell(box: dsec.Sandbox) -> None:
    shell = box.shell("main")
    shell.run("cd /tmp")
    assert shell.run("pwd").text == "/tmp\n"


def leave_process(box: dsec.Sandbox) -> None:
    box.spawn(["sleep", "600"])


def pause_and_wake(box: dsec.Sandbox) -> None:
    box.pause()
    check_answers(box)


def change_rules(box: dsec.Sandbox) -> None:
    box.set_network([])


def is_one_of(period: int, number: int) -> bool:
    """Periods that share no factor give every combination."""
    return number % period == period // 2


USES: Mapping[int, Callable[[dsec.Sandbox], None]] = {
    3: use_files,
    7: use_shell,
    11: leave_process,
    13: pause_and_wake,
    17: lambda box: box.pause(),  # It ends while it is paused.
}
RUNC_PERIOD, SECRET_PERIOD, NETWORK_PERIOD = 19, 23, 47


def live(job: dsec.Job, number: int) -> None:
    episode = job.episode(f"episode-{number}")
    has_rules = is_one_of(NETWORK_PERIOD, number)
    box = episode.sandbox(
        "python" if is_one_of(7, number) else "busybox",  # A shell needs bash.
        runtime="runc" if is_one_of(RUNC_PERIOD, number) else "direct",
        network=["192.0.2.0/24:443"] if has_rules else [],
        secrets={"KEY": secrets.token_hex(8)} if is_one_of(SECRET_PERIOD, number) else {},
    )
    check_answers(box)
    if has_rules:
        change_rules(box)
    for period, use in USES.items():
        if is_one_of(period, number):
            use(box)
    for language, code in CALLS:
        result = job.call(code, language, stdin=f"{number}\n")
        assert result.text == f"{number + 1}\n", result
    if not is_one_of(5, number):  # The others end with their job.
        episode.end(reward=1)


def run_job(client: dsec.Client, numbers: range) -> None:
    job = client.job(f"soak-{secrets.token_hex(4)}")
    side_by_side(lambda number: live(job, number), numbers, threads=8)
    job.end()


def run_job_of_new_client(stack: Stack, numbers: range) -> None:
    with stack.client() as client:
        run_job(client, numbers)


def judge(bench: Bench, before: Mapping[str, float], after: Mapping[str, float]) -> None:
    rows = []
    for name in before:
        limit = LIMITS.get(name) or LIMITS[name.partition(":")[0]]
        rows.append((name, before[name], after[name], after[name] - before[name], limit.growth))
    bench.table(["At rest", "After the warm-up", "At the end", "Growth", "Tolerance"], rows)
    grown = sum(growth > tolerance for *_, growth, tolerance in rows)
    bench.target(
        f"Soak: of {len(rows)} figures, those that grew beyond the tolerance", grown, at_most=0
    )


def plot(bench: Bench, samples: Mapping[int, Mapping[str, float]]) -> None:
    panels: dict[str, dict[str, list[tuple[float, float]]]] = {}
    for done, sample in samples.items():
        for name, value in sample.items():
            kind, _, part = name.partition(": ")
            panels.setdefault(kind, {}).setdefault(part, []).append((done, value))
    for kind, series in panels.items():
        bench.plot(Lines(kind, "Sandboxes and calls", LIMITS[kind].unit, series))


def soak(bench: Bench, stack: Stack, client: dsec.Client) -> None:
    count = bench.count(SANDBOXES, least=2)
    warm_up = max(round(count * WARM_UP_SHARE), 1)
    census = Census(stack)
    samples: dict[int, dict[str, float]] = {}
    at_rest = []
    busy_s = 0.0
    for begin, end in (0, warm_up), (warm_up, count):
        began = time.monotonic()
        for first in range(begin, end, JOB_SANDBOXES):
            numbers = range(first, min(first + JOB_SANDBOXES, end))
            if is_one_of(4, len(samples)):  # Clients come and go too.
                run_job_of_new_client(stack, numbers)
            else:
                run_job(client, numbers)
            samples[numbers.stop * (1 + len(CALLS))] = census.take()
        busy_s += time.monotonic() - began
        time.sleep(REST_S * min(bench.size * 5, 1))
        at_rest.append(census.take())
    bench.remark(
        f"{count:,} sandboxes and {count * len(CALLS):,} calls in {len(samples)} jobs took "
        f"{busy_s:.0f} s. None failed."
    )
    judge(bench, *at_rest)
    plot(bench, samples)


def measure(bench: Bench) -> None:
    with bench.new_stack(SETTINGS) as stack, stack.client() as client:
        soak(bench, stack, client)
