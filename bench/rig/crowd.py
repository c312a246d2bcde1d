"""Many sandboxes at once."""

import secrets
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import dsec

THREADS = 16
Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


def side_by_side(
    action: Callable[[Item], Outcome], items: Iterable[Item], threads: int = THREADS
) -> list[Outcome]:
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(action, items))


def check_answers(box: dsec.Sandbox) -> None:
    word = secrets.token_hex(4)
    result = box.run(["echo", word])
    assert result.ok and result.text == f"{word}\n", result


def populate(job: dsec.Job, count: int) -> list[dsec.Sandbox]:
    """Sandboxes on `direct`, each in an episode of its own, that have answered a command."""

    def create(_: int) -> dsec.Sandbox:
        box = job.episode(secrets.token_hex(8)).sandbox("busybox", runtime="direct")
        check_answers(box)
        return box

    return side_by_side(create, range(count))
