"""Tables of trials: two runs side by side, and text that other programs can open safely."""

import json
from collections.abc import Sequence
from typing import Any

import pandas as pd

from sweep.errors import choose, printable
from sweep.results.history import trial_table
from sweep.results.records import Results
from sweep.results.upgrade import current_name

_KEY = ["model", "target", "hypothesis"]
_COMPARED = ["flags", "status", "verdict", "ratio", "median_ms"]
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def select(table: pd.DataFrame, models: Sequence[str], targets: Sequence[str]) -> pd.DataFrame:
    if models:
        known = table["model"].unique().tolist()
        table = table[table["model"].isin([choose("model", name, known) for name in models])]
    return table[table["target"].isin(targets)] if targets else table


def diff(old: Results, new: Results) -> pd.DataFrame:
    """A row for each trial of either run; `changed` where its flags, status or verdict did.

    Two runs were not interleaved with each other, so latencies get no verdict here.
    """
    sources = {cell.model: cell.source for cell in new.cells}
    names = {cell.model: current_name(cell.model, cell.source, sources) for cell in old.cells}
    before, after = (trial_table([results])[_KEY + _COMPARED] for results in (old, new))
    both = before.replace({"model": names}).merge(
        after, on=_KEY, how="outer", suffixes=("_before", "_after")
    )
    outcomes = [
        both[[f"{name}_{side}" for name in ("flags", "status", "verdict")]].fillna("").map(str)
        for side in ("before", "after")
    ]
    return both.assign(changed=(outcomes[0].to_numpy() != outcomes[1].to_numpy()).any(axis=1))


def to_rows(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Plain data, with null for what is missing."""
    text = table.to_json(orient="records", date_format="iso", double_precision=15)
    return list(json.loads(text))


def to_csv(table: pd.DataFrame) -> str:
    return table.map(_csv_cell).rename(columns=printable).to_csv(index=False, lineterminator="\n")


def _csv_cell(value: object) -> object:
    if isinstance(value, list | dict):
        text = json.dumps(value, ensure_ascii=False)
        return text if printable(text) == text else json.dumps(value)
    if not isinstance(value, str):
        return value
    # A spreadsheet would run a model named `=CMD(...)`; the apostrophe keeps it text.
    return "'" * value.startswith(_FORMULA_STARTS) + printable(value)
