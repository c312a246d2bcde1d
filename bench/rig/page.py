"""Puts a benchmark's findings between its two marks in docs/performance.md, or its own page."""

import re
from pathlib import Path

from rig.stack import ROOT

PAGE = ROOT / "docs/performance.md"
PLOTS = ROOT / "docs/plots"


def _place(name: str) -> re.Pattern[str]:
    return re.compile(rf"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", re.DOTALL)


def _page(name: str) -> Path:
    own = PAGE.with_name(f"{name}.md")
    return own if own.exists() and _place(name).search(own.read_text()) else PAGE


def has_place(name: str) -> bool:
    return _place(name).search(_page(name).read_text()) is not None


def put(name: str, findings: str) -> None:
    page = _page(name)
    page.write_text(_place(name).sub(lambda _: f"\n{findings}\n\n", page.read_text()))
