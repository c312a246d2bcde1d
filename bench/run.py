"""Runs the benchmarks, each on a stack of its own and beside its peers.

    sudo scripts/setup --bench
    sudo build/venv/bin/python bench/run.py [NAME...]

docs/performance.md gives the methods. The exit status is 0 if every target was met, 1 if one was
missed, and 3 if a benchmark failed.
"""

import argparse
import importlib
import math
import os
import sys
import time
import traceback
from pathlib import Path

from rig import BUILD, Bench, page, plots, report

# Each is a module with a function `measure(bench)`.
NAMES = [
    "start",
    "burst",
    "warm",
    "density",
    "qos",
    "control_plane",
    "big_job",
    "growth",
    "history",
    "soak",
    "summary",
    "sizing",
    "file",
    "calls",
    "cold_node",
    "microvm",
]


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(NAMES)}")
    parser.add_argument("--size", type=float, default=1, help="scales the counts, such as 0.1")
    parser.add_argument("--home", type=Path, help="a stack that is up, where any will do")
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="for each new stack"
    )
    parser.add_argument("--out", type=Path, default=BUILD / "figures", help="for tables and plots")
    parser.add_argument("--docs", action="store_true", help="write them into docs/ instead")
    options = parser.parse_args()
    options.names = options.names or NAMES
    for name in options.names:
        if name not in NAMES:
            parser.error(f"no benchmark is called {name!r}; there are {', '.join(NAMES)}")
        if options.docs and not page.has_place(name):
            parser.error(f"{page.PAGE} lacks the marks <!-- {name} --> and <!-- end -->")
    for setting in options.set:
        if "." not in setting.partition("=")[0] or "=" not in setting:
            parser.error(f"--set takes SECTION.NAME=VALUE, not {setting!r}")
    if not 0 < options.size < math.inf:
        parser.error("--size must be above 0")
    if options.docs and (options.size != 1 or options.set or options.home):
        parser.error("the figures in docs/ are of the full size, without --set or --home")
    if os.geteuid() != 0:
        parser.error("the benchmarks start containers: run them with sudo")
    return options


def record(name: str, bench: Bench, options: argparse.Namespace) -> None:
    folder = page.PLOTS if options.docs else options.out / "plots"
    folder.mkdir(parents=True, exist_ok=True)
    blocks = [report.targets_table(bench.targets)] if bench.targets else []
    blocks += bench.blocks
    if bench.panels:
        plots.save(bench.panels, folder / f"{name}.svg")
        blocks.append(f"![{'; '.join(panel.title for panel in bench.panels)}](plots/{name}.svg)")
    if options.docs:
        page.put(name, "\n\n".join(blocks))
    else:
        (options.out / f"{name}.md").write_text("\n\n".join(blocks) + "\n")


def main() -> int:
    options = parse()
    settings = dict(setting.split("=", 1) for setting in options.set)
    targets, failed = [], []
    for name in options.names:
        print(f"## {name}\n", flush=True)
        bench, began = Bench(options.size, settings, options.home), time.monotonic()
        try:
            importlib.import_module(name).measure(bench)
            record(name, bench, options)
        except Exception:  # The others can still be measured.
            traceback.print_exc()
            failed.append(name)
            if options.docs:
                page.put(name, "This benchmark **failed** in the last run.")
        targets += bench.targets
        print(f"{name} took {time.monotonic() - began:.0f} s.\n", flush=True)
    print(f"## Targets\n\n{report.targets_table(targets)}\n")
    if options.size != 1:
        print(f"The targets are for the full size, and this run had {options.size:g} of it.")
    if failed:
        print(f"Failed: {', '.join(failed)}", file=sys.stderr)
        return 3
    return 0 if all(target.is_met for target in targets) else 1


if __name__ == "__main__":
    sys.exit(main())
