"""Whether a cell is slower than on earlier nights, and why.

Two nights differ by more than most regressions, so old and new are timed interleaved wherever
the old can still be run.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from sweep import cache, stats
from sweep.cell.main import run_cell
from sweep.cell.task import Budget, CellTask, Rival
from sweep.flags.parse import combine
from sweep.knowledge.matching import version_changes
from sweep.models.snapshot import find_snapshot
from sweep.nightly.history import Night
from sweep.report.progress import Progress
from sweep.report.text import change
from sweep.results.records import Alarm, Status, Trial
from sweep.stats import Verdict
from sweep.targets import TARGETS
from sweep.targets.detect import detect
from sweep.worker.runtimes import list_runtimes

_NOTABLE = 1.10
_MIN_NIGHTS = 3
_SURE_WITH_HISTORY = 1.25
_SURE_WITHOUT = 2.0


@dataclass(frozen=True)
class Inquiry:
    task: CellTask
    tonight: Night
    earlier: Sequence[Night]
    """The nights that timed this cell on this device, the newest first."""
    progress: Progress

    @property
    def last(self) -> Night:
        return self.earlier[0]

    def alarms(self) -> Iterator[Alarm]:
        cause, what = self._cause()
        old = self._old_task() if cause != "noise" else None
        if old is None:
            yield from self._against_history(cause, what)
            return
        for subject, old_flags, new_flags in self._subjects():
            rivals = self._compare(
                replace(old, baseline=combine(old_flags, old.baseline)), new_flags
            )
            if not rivals:  # The old no longer runs.
                yield from self._against_history(cause, what)
                return
            best = min(rivals, key=lambda trial: trial.ratio or 0)
            sure = all(trial.verdict is Verdict.SLOWER for trial in rivals)
            if sure or (best.ratio or 1) > 1 + self.task.options.protocol.threshold:
                how = f"timed interleaved with the night of {self.last.run_id}. {what}"
                yield self._alarm(subject, cause, sure, best.ratio or 1, best.ratio_ci, how)

    def _cause(self) -> tuple[str, str]:
        then, now = self.last.cell, self.tonight.cell
        changes = version_changes(_versions(self.last), _versions(self.tonight))
        said = [f"Versions changed: {', '.join(changes)}."] if changes else []
        if then.content != now.content:
            return "model", " ".join(["The model changed.", *said])
        if then.baseline_flags != now.baseline_flags:
            return "model", " ".join(["The baseline's flags changed.", *said])
        if changes:
            return ("driver" if all(c.startswith("driver") for c in changes) else "runtime"), said[
                0
            ]
        return "noise", "Model, runtime and driver are the same, so the night was noisy."

    def _old_task(self) -> CellTask | None:
        """Last night's model in last night's runtime, as far as both are still here."""
        content, then = self.last.cell.content, _versions(self.last)
        unchanged = content == self.tonight.cell.content
        path = self.tonight.cell.source if unchanged else find_snapshot(content or "")
        target = TARGETS[self.task.target]
        runtime: tuple[str, ...] = ()
        if version_changes(then, _versions(self.tonight)):
            names = (runtime.name for runtime in list_runtimes())
            name = next((n for n in names if detect(target, n).device.versions == then), None)
            if name is None and unchanged:
                return None
            runtime = (f"runtime={name}",) if name else ()
        model = replace(self.task.model, source=str(path), sources={})
        return replace(self.task, model=model, baseline=runtime, budget=Budget()) if path else None

    def _subjects(self) -> Iterator[tuple[str, tuple[str, ...], list[tuple[str, ...]]]]:
        """What to compare: its name, its flags then, and the flags that may stand for it now."""
        then, now = _baseline_flags(self.last), _baseline_flags(self.tonight)
        yield "baseline", then, [now]
        if self.last.champion and self.last.champion.ratio_ci:
            # The old winner counts too: that a noisy night did not confirm it is no regression.
            winners = self.last.champion, self.tonight.champion or self.last.champion
            flags = dict.fromkeys(combine(now, champion.flags) for champion in winners)
            yield "champion", combine(then, self.last.champion.flags), list(flags)

    def _compare(self, old: CellTask, flag_lists: Sequence[tuple[str, ...]]) -> list[Trial]:
        model = replace(self.task.model, source=self.tonight.cell.source, sources={})
        rivals = [Rival(f"tonight {i + 1}", model, flags) for i, flags in enumerate(flag_lists)]
        names, trials = {rival.name for rival in rivals}, self._time(old, rivals)
        return [t for t in trials if t.hypothesis in names and t.status is Status.TIMED]

    def _time(self, task: CellTask, rivals: Sequence[Rival]) -> Sequence[Trial]:
        with cache.scratch() as folder:
            comparison = replace(task, hypotheses={}, rivals=tuple(rivals))
            return run_cell(comparison, folder, self.progress).trials

    def _against_history(self, cause: str, what: str) -> Iterator[Alarm]:
        """With nothing to interleave, only a slowdown far outside the nights' spread is sure."""
        alike = [n for n in self.earlier if _setting(n) == _setting(self.last)]
        for subject, latency in (("baseline", _baseline_ms), ("champion", _champion_ms)):
            history = [math.log(latency(night)) for night in alike]
            usual_ms = math.exp(fmean(history))
            ratio = latency(self.tonight) / usual_ms
            if ratio < _NOTABLE:
                continue
            bar = _bar(history)
            quiet = not self.tonight.cell.warnings
            sure = (
                cause != "noise" and ratio > bar and quiet and self._again(subject) > bar * usual_ms
            )
            how = f"against {len(history)} earlier night(s), not interleaved. {what}"
            yield self._alarm(subject, cause, sure, ratio, None, how)
            return

    def _again(self, subject: str) -> float:
        """The latency in fresh sessions, with last night's winner where that is in question."""
        winner = self.last.champion.flags if subject == "champion" and self.last.champion else ()
        task = replace(self.task, baseline=combine(_baseline_flags(self.tonight), winner))
        return self._time(task, [])[0].median_ms or 0.0

    def _alarm(
        self,
        subject: str,
        cause: str,
        confirmed: bool,
        ratio: float,
        interval: tuple[float, float] | None,
        how: str,
    ) -> Alarm:
        model, target = self.task.key
        verb = "is slower" if confirmed else "read slower"
        return Alarm(
            model=model,
            target=target,
            subject=subject,
            cause=cause,
            confirmed=confirmed,
            ratio=round(ratio, 4),
            ratio_ci=interval,
            summary=f"The {subject} of {model} on {target} {verb}: {change(ratio)}, {how}",
        )


def find_alarms(
    task: CellTask, tonight: Night, history: Sequence[Night], progress: Progress
) -> list[Alarm]:
    earlier = [night for night in history if _is_comparable(night, tonight)]
    if not tonight.baseline or not earlier:
        return []
    return list(Inquiry(task, tonight, earlier, progress).alarms())


def _bar(history: Sequence[float]) -> float:
    """The ratio that a night must exceed: the history's 99% prediction interval, and a floor."""
    if len(history) < _MIN_NIGHTS:
        return _SURE_WITHOUT
    spread = stats.pooled_spread([history])
    widened = replace(spread, sd=spread.sd * math.sqrt(1 + 1 / len(history)))
    interval = stats.judge([0.0], widened).ci_corrected
    return max(_SURE_WITH_HISTORY, interval[1] if interval else 0.0)


def _is_comparable(then: Night, now: Night) -> bool:
    """Other dims for the same model are another question. A new export may rename its axes."""
    devices = {night.cell.device and night.cell.device.name for night in (then, now)}
    asks_the_same = then.cell.dims == now.cell.dims or then.cell.content != now.cell.content
    return then.baseline is not None and len(devices) == 1 and asks_the_same


def _setting(night: Night) -> object:
    return night.cell.content, night.cell.baseline_flags, _versions(night)


def _versions(night: Night) -> dict[str, str]:
    return night.cell.device.versions if night.cell.device else {}


def _baseline_flags(night: Night) -> tuple[str, ...]:
    return combine(night.cell.baseline_flags, night.baseline.flags if night.baseline else ())


def _baseline_ms(night: Night) -> float:
    assert night.baseline and night.baseline.median_ms
    return night.baseline.median_ms


def _champion_ms(night: Night) -> float:
    return _baseline_ms(night) * (night.champion.ratio if night.champion else 1.0)
