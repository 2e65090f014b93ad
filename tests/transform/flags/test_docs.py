"""The tables of docs/flags.md come from the registry. Run this file to write them anew."""

import re
from pathlib import Path

from sweep.transform.flags.listing import list_flags

PAGE = Path(__file__).parents[3] / "docs" / "flags.md"
GENERATED = re.compile(r"(?<=<!-- generated -->\n).*(?=<!-- end -->)", re.DOTALL)


def tables():
    lines, category = [], None
    for flag in list_flags().flags:
        if flag.category != category:
            category = flag.category
            lines += ["", f"### {category.capitalize()}", ""]
            lines += ["| Flag | What it does | Needs | Default on |", "|---|---|---|---|"]
        keys = f": {code(flag.keys)}" if flag.keys else ""
        cells = f"`{flag.usage}`", flag.description + keys, code(flag.needs), code(flag.default_on)
        lines.append(f"| {' | '.join(cell.replace('*', '×') for cell in cells)} |")
    return "\n".join(lines) + "\n\n"


def code(names):
    return ", ".join(f"`{name}`" for name in names)


def current_page():
    return GENERATED.sub(lambda _: tables(), PAGE.read_text(encoding="utf-8"))


def test_the_tables_are_current():
    page = PAGE.read_text(encoding="utf-8")
    assert tables() in page, "Run `python tests/transform/flags/test_docs.py`."


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8", newline="\n")
