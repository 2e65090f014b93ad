"""Whether a cell is slower than on an earlier night, and why.

Two nights differ by more than most regressions, so old and new are timed interleaved wherever
the old can still be run.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from sweep import stats
from sweep.device.runtimes import list_runtimes
from sweep.evaluate.status import BASELINE, Status
from sweep.explanation.brief import what_grew
from sweep.lab.nightly.estimates import Worsening, estimated_tonight, worsening
from sweep.lab.nightly.history import Night
from sweep.lab.nightly.inquiry import Inquiry, WhatChanged
from sweep.results.records import Alarm, Trial
from sweep.results.wording.text import change as change_text
from sweep.results.wording.text import plural
from sweep.stats import Verdict
from sweep.study.catalog import ModelEntry, Rival
from sweep.study.strategies.releases import Kind
from sweep.targets import TARGETS
from sweep.targets.detect import detect
from sweep.targets.device import version_changes
from sweep.transform.flags.parse import combine

CHAMPION = "champion"
_NOTABLE = 1.10
_MIN_NIGHTS = 3
_SURE_WITH_HISTORY = 1.25
_SURE_WITHOUT = 2.0
_NOISE = WhatChanged("noise", "Model, runtime and driver are the same, so the night was noisy.")
_UNKNOWN = WhatChanged("unknown", "Model and versions are the same: sweep or the samples changed.")


@dataclass(frozen=True)
class NightPair:
    """Of tonight with one earlier night."""

    inquiry: Inquiry
    then: Night
    alike: Sequence[Night]
    """The nights of its setting, itself among them."""
    name: str
    """What an alarm calls it."""

    @property
    def subjects(self) -> list[str]:
        return [BASELINE, CHAMPION] if self.then.champion_flags else [BASELINE]

    @property
    def change(self) -> WhatChanged:
        unexplained = _UNKNOWN if self.inquiry.tonight.emulated else _NOISE
        return self.inquiry.change_since(self.then) or unexplained

    def alarms(self, subjects: Sequence[str]) -> list[Alarm]:
        then, now = self.then, self.inquiry.tonight
        if now.emulated:
            return list(filter(None, map(self._compiles_worse, subjects)))
        runtime = self._old_runtime() if subjects else None
        differs = self.change.cause == "model" or runtime
        if not (subjects and differs and (old := self.inquiry.model_of(then))):
            return self._against_history(subjects)
        alarms: list[Alarm] = []
        for index, subject in enumerate(subjects):
            if not (rivals := self._interleave(subject, old, runtime or ())):
                return alarms + self._against_history(subjects[index:])
            best = min(rivals, key=lambda trial: trial.ratio or 0)
            sure = all(trial.verdict is Verdict.SLOWER for trial in rivals)
            if sure or (best.ratio or 1) > 1 + self.inquiry.task.options.protocol.threshold:
                slow = self._slower(subject, sure, best.ratio or 1, "timed interleaved", best.cause)
                alarms.append(slow.replace(ratio_ci=best.ratio_ci))
        if runtime is None and then.cell.dims == now.cell.dims and not _any_sure(alarms):
            # Both models ran in tonight's versions, which may themselves be the slower ones.
            history = self._against_history(subjects)
            return history if _any_sure(history) else alarms
        return alarms

    def _old_runtime(self) -> tuple[str, ...] | None:
        """The flags that bring back the versions of then. None if they are gone."""
        then, now = self.then, self.inquiry.tonight
        if not version_changes(then.versions, now.versions):
            return ()
        target, names = TARGETS[now.cell.target], (each.name for each in list_runtimes())
        old = (name for name in names if detect(target, name).device.versions == then.versions)
        return next(((f"runtime={name}",) for name in old), None)

    def _interleave(self, subject: str, old: ModelEntry, runtime: tuple[str, ...]) -> list[Trial]:
        """Tonight's trials against the old. There are none if that no longer runs."""
        then, now = self.then, self.inquiry.tonight
        flags, winners = then.baseline_flags, [tuple[str, ...]()]
        if subject == CHAMPION:
            flags = combine(flags, then.champion_flags)
            # The old winner counts too: that a noisy night did not confirm it is no regression.
            winners = [then.champion_flags, now.champion_flags or then.champion_flags]
        if (model := self.inquiry.model_of(now)) is None:
            return []
        rivals = [
            Rival(f"tonight {number}", model, combine(now.baseline_flags, winner))
            for number, winner in enumerate(dict.fromkeys(winners), 1)
        ]
        self.inquiry.progress.say(f"Timing tonight's {subject} against {self.name}")
        names = {rival.name for rival in rivals}
        trials = self.inquiry.time(old, combine(flags, runtime), rivals)
        return [t for t in trials if t.hypothesis in names and t.status is Status.TIMED]

    def _against_history(self, subjects: Sequence[str]) -> list[Alarm]:
        """With nothing to interleave, only a slowdown far outside the nights' spread is sure."""
        tonight, noise = self.inquiry.tonight, self.change is _NOISE
        for subject in subjects:
            history = [math.log(_latency_ms(night, subject)) for night in self.alike]
            usual_ms = math.exp(fmean(history))
            ratio = _latency_ms(tonight, subject) / usual_ms
            chose_another = tonight.champion_flags != self.then.champion_flags
            if ratio < _NOTABLE or (noise and subject == CHAMPION and chose_another):
                continue
            bar = _bar(history)
            suspect = not noise and ratio > bar and not tonight.cell.warnings
            sure = suspect and self._again(subject) > bar * usual_ms
            how = f"not interleaved, by the usual time of {plural(len(history), 'night')}"
            return [self._slower(subject, sure, ratio, how, self._what_grew(subject))]
        return []

    def _what_grew(self, subject: str) -> str | None:
        """Each night keeps its baseline's profile."""
        before, after = self.then.cell.time, self.inquiry.tonight.cell.time
        return what_grew(before, after) if before and after and subject == BASELINE else None

    def _again(self, subject: str) -> float:
        """The latency in fresh sessions, with the old winner where that is in question."""
        winner = self.then.champion_flags if subject == CHAMPION else ()
        flags = combine(self.inquiry.tonight.baseline_flags, winner)
        return self.inquiry.time(self.inquiry.model, flags)[0].median_ms or 0.0

    def _slower(
        self, subject: str, sure: bool, ratio: float, how: str, layers: str | None
    ) -> Alarm:
        verb, figures = "is slower" if sure else "read slower", f"{change_text(ratio)}, {how}"
        flags = self.then.champion_flags if subject == CHAMPION else ()
        advice = f" {layers}" * bool(layers) + self.inquiry.how_to_bisect(self.then, flags)
        found = Worsening(Kind.SLOWER, verb, figures, round(ratio, 4))
        return self._alarm(subject, found, advice if sure else "").replace(confirmed=sure)

    def _compiles_worse(self, subject: str) -> Alarm | None:
        """With the flags that it had then, since that is what users have shipped."""
        before = self.then.baseline if subject == BASELINE else self.then.champion_trial
        after = before and estimated_tonight(self.inquiry, before)
        if not (before and after and (found := worsening(before, after))):
            return None
        return self._alarm(subject, found, self.inquiry.how_to_bisect(self.then, before.flags))

    def _alarm(self, subject: str, found: Worsening, advice: str) -> Alarm:
        what = f"The {subject} of {self.inquiry.task.title} {found.verb} than {self.name}"
        summary = f"{what}: {found.figures}. {self.change.text}{advice}"
        figures = {"kind": found.kind, "ratio": found.ratio, "against": self.then.run_id}
        return self.inquiry.alarm(subject, self.change, summary, **figures)


def is_comparable(then: Night, now: Night) -> bool:
    """Other dims for the same model are another question. A new export may rename its axes."""
    asks_the_same = then.cell.dims == now.cell.dims or then.cell.content != now.cell.content
    asks_the_same &= not now.cell.pipeline or then.cell.inputs == now.cell.inputs
    both_timed = bool(then.baseline and now.baseline) and then.emulated == now.emulated
    return both_timed and then.device_name == now.device_name and asks_the_same


def _any_sure(alarms: Sequence[Alarm]) -> bool:
    return any(alarm.confirmed for alarm in alarms)


def _bar(history: Sequence[float]) -> float:
    """The ratio that a night must exceed: the history's 99% prediction interval, and a floor."""
    if len(history) < _MIN_NIGHTS:
        return _SURE_WITHOUT
    spread = stats.pooled_spread([history])
    widened = replace(spread, sd=spread.sd * math.sqrt(1 + 1 / len(history)))
    interval = stats.judge([0.0], widened).ci_corrected
    return max(_SURE_WITH_HISTORY, interval[1] if interval else 0.0)


def _latency_ms(night: Night, subject: str) -> float:
    assert night.baseline and night.baseline.median_ms
    ratio = night.champion.ratio if subject == CHAMPION and night.champion else None
    return night.baseline.median_ms * (ratio or 1.0)
