"""What a benchmark is given: its size, its stacks, and the place for its findings."""

import contextlib
import dataclasses
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from rig import report
from rig.plots import Panel
from rig.stack import Stack

WARM_UP_S_MAX = 60


@dataclasses.dataclass
class Bench:
    size: float
    settings: Mapping[str, str]  # The user's, which win over a benchmark's.
    home: Path | None  # A stack that is up.
    blocks: list[str] = dataclasses.field(default_factory=list)
    targets: list[report.Target] = dataclasses.field(default_factory=list)
    panels: list[Panel] = dataclasses.field(default_factory=list)

    def count(self, full: int, least: int = 1) -> int:
        """A count of the full run, scaled by --size."""
        return max(round(full * self.size), least)

    @contextlib.contextmanager
    def folder(self) -> Iterator[Path]:
        # Not in /tmp, which may be in memory.
        with tempfile.TemporaryDirectory(prefix="dsec-bench-", dir="/var/tmp") as name:
            Path(name).chmod(0o755)
            yield Path(name)

    @contextlib.contextmanager
    def new_stack(
        self, settings: Mapping[str, object] | None = None, nodes: int = 1
    ) -> Iterator[Stack]:
        """A stack with an empty log, and of the standard images only busybox unless told."""
        with self.folder() as home:
            stack = Stack(home)
            stack.configure({"stack.images": "busybox", **(settings or {}), **self.settings})
            try:
                stack.cli("up", "--nodes", nodes)
                yield stack
            finally:
                stack.cli("down")

    def stack(self, images: str = "busybox") -> contextlib.AbstractContextManager[Stack]:
        """A stack with default settings: that of --home, or else a new one."""
        if self.home:
            return contextlib.nullcontext(Stack(self.home))
        return self.new_stack({"stack.images": images})

    def warm_up(self, stack: Stack) -> None:
        """Brings the broker to the speed that it has from its first minute of work on."""
        stack.warm_up(WARM_UP_S_MAX * min(self.size, 1))

    def table(self, header: Sequence[str], rows: Iterable[Sequence[report.Cell]]) -> None:
        self.remark(report.table(header, rows))

    def remark(self, text: str) -> None:
        """A sentence with figures in it. The method belongs in docs/performance.md."""
        self.blocks.append(text)
        print(text, end="\n\n", flush=True)

    def target(
        self,
        what: str,
        figure: float,
        *,
        at_least: float | None = None,
        at_most: float | None = None,
    ) -> None:
        """`what` ends with the unit, and says so if the nodes are simulated."""
        self.targets.append(report.Target(what, figure, at_least, at_most))

    def plot(self, *panels: Panel) -> None:
        self.panels += panels
