"""A profile in Chrome's trace format, which Perfetto opens. Pure."""

from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import Any

from sweep.explanation.profile import Profile
from sweep.explanation.shares import Path, Spent, path_of, spent
from sweep.explanation.subject import label

Event = dict[str, Any]


def chrome_trace(profiles: Mapping[str, Profile]) -> dict[str, Any]:
    """A process for each named profile: one run, with each node below its modules."""
    events = [
        {**event, "pid": number, "tid": 1}
        for number, (name, profile) in enumerate(profiles.items(), 1)
        for event in ({"name": "process_name", "ph": "M", "args": {"name": name}}, *_run(profile))
    ]
    return {"traceEvents": events, "displayTimeUnit": "ms"}


def _run(profile: Profile) -> Iterator[Event]:
    nodes = profile.lineage.given.node
    slices = [
        ((), each.kernel.name, each)
        if each.node is None
        else (path_of(nodes[each.node]), label(nodes[each.node]), each)
        for each in spent(profile)
    ]
    return _nested(slices, 0, 0)


def _nested(slices: list[tuple[Path, str, Spent]], depth: int, start_ns: int) -> Iterator[Event]:
    for module, group in groupby(slices, lambda each: each[0][depth : depth + 1]):
        inside = list(group)
        if module:
            yield _slice(module[0], "module", start_ns, sum(_ns(each) for *_, each in inside))
            yield from _nested(inside, depth + 1, start_ns)
        for _, name, each in inside:
            if not module:
                about = {"kernel": each.kernel.name, "provider": each.kernel.provider}
                yield _slice(name, each.operator, start_ns, _ns(each)) | {"args": about}
            start_ns += _ns(each)


def _ns(each: Spent) -> int:
    return round(each.time_us * 1000)


def _slice(name: str, kind: str, start_ns: int, length_ns: int) -> Event:
    return {"name": name, "cat": kind, "ph": "X", "ts": start_ns / 1000, "dur": length_ns / 1000}
