"""Wall-clock times, and their percentiles."""

import math
import time
from collections.abc import Callable, Iterable


def seconds(action: Callable[..., object], *arguments: object) -> float:
    began = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - began


def milliseconds(action: Callable[..., object], *arguments: object) -> float:
    return 1000 * seconds(action, *arguments)


def percentile(values: Iterable[float], percent: float) -> float:
    """The least of the values that at least this share of them do not exceed."""
    ordered = sorted(values)
    return ordered[max(math.ceil(len(ordered) * percent / 100), 1) - 1]
