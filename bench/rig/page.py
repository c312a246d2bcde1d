"""Puts a benchmark's findings between its two marks in docs/performance.md."""

import re

from rig.stack import ROOT

PAGE = ROOT / "docs/performance.md"
PLOTS = ROOT / "docs/plots"


def _place(name: str) -> re.Pattern[str]:
    return re.compile(rf"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", re.DOTALL)


def has_place(name: str) -> bool:
    return _place(name).search(PAGE.read_text()) is not None


def put(name: str, findings: str) -> None:
    PAGE.write_text(_place(name).sub(lambda _: f"\n{findings}\n\n", PAGE.read_text()))
