"""The tables of docs/flags.md come from the registry. Run this file to write them anew."""

import re
from pathlib import Path

from sweep.transform.flags.listing import list_flags

PAGE = Path(__file__).parents[3] / "docs" / "flags.md"
GENERATED = re.compile(r"(?<=<!-- generated -->\n).*(?=<!-- end -->)", re.DOTALL)


def tables():
    flags, names = list_flags().flags, {}
    for flag in flags:
        if not flag.keys:
            kind = flag.category.capitalize().replace("Npu", "NPU")
            names.setdefault(kind, []).append(flag.usage)
    lines = ["", "| Kind | Flags |", "|---|---|"]
    lines += [f"| {kind} | {code(usages)} |" for kind, usages in names.items()]
    lines += ["", "| Flag | What it is | Keys |", "|---|---|---|"]
    lines += [f"| `{f.usage}` | {f.description} | {code(f.keys)} |" for f in flags if f.keys]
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
