"""What the benchmarks share: stacks, peers, clocks, and the report."""

from rig.bench import Bench
from rig.plots import Bars, Lines, Spread
from rig.stack import BUILD, Stack
from rig.timing import milliseconds, percentile, seconds

__all__ = [
    "BUILD",
    "Bars",
    "Bench",
    "Lines",
    "Spread",
    "Stack",
    "milliseconds",
    "percentile",
    "seconds",
]
