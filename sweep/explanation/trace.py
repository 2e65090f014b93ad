"""A profile in Chrome's trace format, which Perfetto opens. Pure."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from typing import Any

from sweep.explanation.profile import Profile
from sweep.explanation.shares import Spent, spent

Event = dict[str, Any]


def chrome_trace(profiles: Mapping[str, Profile]) -> dict[str, Any]:
    """A process for each named profile: one run, with each node below its modules."""
    events = [
        {**event, "pid": number, "tid": 1}
        for number, (name, profile) in enumerate(profiles.items(), 1)
        for event in (
            {"name": "process_name", "ph": "M", "args": {"name": name}},
            *_nested(spent(profile)),
        )
    ]
    return {"traceEvents": events, "displayTimeUnit": "ms"}


def _nested(times: Iterable[Spent], depth: int = 0, start_ns: int = 0) -> Iterator[Event]:
    for module, group in groupby(times, lambda each: each.path[depth : depth + 1]):
        inside = list(group)
        if module:
            yield _slice(module[0], "module", start_ns, sum(map(_ns, inside)))
            yield from _nested(inside, depth + 1, start_ns)
        for each in inside:
            if not module:
                about = {"kernel": each.kernel.name, "provider": each.kernel.provider}
                yield _slice(each.name, each.operator, start_ns, _ns(each)) | {"args": about}
            start_ns += _ns(each)


def _ns(each: Spent) -> int:
    return round(each.time_us * 1000)


def _slice(name: str, kind: str, start_ns: int, length_ns: int) -> Event:
    return {"name": name, "cat": kind, "ph": "X", "ts": start_ns / 1000, "dur": length_ns / 1000}
