"""Puts a benchmark's findings between its two marks in docs/performance.md, or its own page."""

import re
from pathlib import Path

from rig.stack import ROOT

PAGE = ROOT / "docs/performance.md"
PLOTS = ROOT / "docs/plots"


def _place(name: str) -> re.Pattern[str]:
    return re.compile(rf"(<!-- {name} -->\n).*?(<!-- end -->)", re.DOTALL)


def _page(name: str) -> Path:
    own = PAGE.with_name(f"{name}.md")
    return own if own.exists() and _place(name).search(own.read_text()) else PAGE


def has_place(name: str) -> bool:
    return _place(name).search(_page(name).read_text()) is not None


def filled(text: str, name: str, findings: str) -> str:
    return _place(name).sub(lambda marks: f"{marks[1]}\n{findings}\n\n{marks[2]}", text)


def put(name: str, findings: str) -> None:
    page = _page(name)
    page.write_text(filled(page.read_text(), name, findings))
