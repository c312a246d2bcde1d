"""The benchmarks run, at a hundredth of their size. Their speed is not judged."""

import importlib
import re
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from support.stack import ROOT

pytestmark = pytest.mark.unsanitized

# Those of the platform's scale. The others take minutes at any size, or have no plot.
PLOTTED = [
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
]
# Quicker to start, as in the other tests.
JAVA = "stack.java_options=-Xmx1g -XX:+UseSerialGC -XX:TieredStopAtLevel=1"


def run(*arguments):
    command = [sys.executable, ROOT / "bench/run.py", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("name", PLOTTED)
def test_a_benchmark_gives_figures_and_a_plot(name, tmp_path):
    done = run(name, "--size", "0.01", "--out", tmp_path, "--set", JAVA)

    assert done.returncode == int("**missed**" in done.stdout), done.stdout + done.stderr
    findings = (tmp_path / f"{name}.md").read_text()
    assert re.search(
        r"\| -?[\d,.]+ \| at (least|most) [\d,.]+ \| (met|\*\*missed\*\*) \|", findings
    )
    assert ElementTree.parse(tmp_path / f"plots/{name}.svg").getroot().tag.endswith("svg")


@pytest.mark.parametrize("before", ["", "\nOld figures\n\n"])
def test_findings_replace_only_their_own_place_in_the_page(before, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "bench")
    page = importlib.import_module("rig.page")
    text = "<!-- start -->\n{}<!-- end -->\nThe method\n<!-- burst -->\n<!-- end -->\n"

    assert page.filled(text.format(before), "start", r"New \1") == text.format("\nNew \\1\n\n")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["strat"], "no benchmark is called 'strat'"),
        (["--size", "0"], "--size must be above 0"),
        (["--set", "spares"], "SECTION.NAME=VALUE"),
        (["--docs", "--size", "0.5"], "of the full size"),
    ],
)
def test_bad_arguments_are_refused_by_name(arguments, cause):
    done = run(*arguments)

    assert done.returncode == 2 and cause in done.stderr
