"""A cell's baseline and champion over the runs that asked the same question of the same device."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

from sweep.evaluate.status import BASELINE, SAFE_BASELINE
from sweep.results.digest import CellDigest, Digest, key_of
from sweep.results.upgrade import current_name

Key = tuple[str, str]


@dataclass(frozen=True)
class Point:
    started: str
    baseline_ms: float
    champion_ms: float | None
    versions: dict[str, str]


def trends(earlier: Iterable[Digest], latest: Digest) -> dict[Key, list[Point]]:
    """By model and target, oldest first, for the cells of `latest` that have a history."""
    questions = {key_of(cell): _question(cell) for cell in latest.cells}
    sources = {cell["model"]: cell["source"] for cell in latest.cells}
    points: dict[Key, dict[str, Point]] = {key: {} for key in questions}
    for digest in chain(earlier, [latest]):
        for cell, point in _points(digest):
            key = current_name(cell["model"], cell["source"], sources), cell["target"]
            if questions.get(key) == _question(cell):
                points[key][point.started] = point
    return {key: list(found.values()) for key, found in points.items() if len(found) > 1}


def _question(cell: CellDigest) -> tuple[object, ...]:
    device = cell["device"] and (cell["device"]["name"], cell["device"]["state"])
    return device, cell["dims"], cell["baseline_flags"], cell["objective"], cell["pace_ms"]


def _points(digest: Digest) -> Iterator[tuple[CellDigest, Point]]:
    references = (t for t in digest.trials if t["hypothesis"] in (BASELINE, SAFE_BASELINE))
    baselines = {key_of(trial): trial["median_ms"] for trial in references if trial["median_ms"]}
    shipped = (best for best in digest.champions if best["exact"] or best["recommended"])
    champions = {key_of(best): best["median_ms"] for best in shipped}
    for cell in digest.cells:
        key, device, started = key_of(cell), cell["device"], digest.run.started
        if started and device and (baseline_ms := baselines.get(key)):
            yield cell, Point(started, baseline_ms, champions.get(key), device["versions"])
