"""A cell's alarms: what tonight finds, and what stopped nights found and never told."""

from collections.abc import Iterable, Iterator, Sequence

from sweep import errors
from sweep.lab.nightly.faults import MISSED_LIMIT, WRONG_OUTPUT, old_champion_fault, own_faults
from sweep.lab.nightly.history import Night
from sweep.lab.nightly.inquiry import Inquiry
from sweep.lab.nightly.slowdowns import CHAMPION, NightPair, is_comparable
from sweep.lab.nightly.standards import Standard
from sweep.results.records import Alarm

REGRESSED = 3


def find_alarms(
    inquiry: Inquiry, standard: Standard | None, history: Sequence[Night]
) -> list[Alarm]:
    tonight = inquiry.tonight
    earlier = [night for night in history if night.device_name == tonight.device_name]
    alarms = [
        *own_faults(inquiry, [*earlier, standard.night] if standard else earlier),
        *_champion_faults(inquiry, standard, earlier),
        *_slowdowns(inquiry, standard, earlier),
    ]
    return [_with_advice(alarm, standard) for alarm in alarms]


def with_pending(
    found: Iterable[Alarm], pending: Sequence[tuple[str, Alarm]], run_id: str
) -> tuple[Alarm, ...]:
    """Each alarm once. A resumed night has those of its first part in its results already."""
    said = {_topic(alarm) for night, alarm in pending if night == run_id}
    alarms = []
    for alarm in (*found, *(_carried(alarm, night) for night, alarm in pending)):
        if _topic(alarm) not in said:
            alarms.append(alarm)
        if alarm.confirmed:
            said.add(_topic(alarm))
    return tuple(alarms)


def exit_status(alarms: Iterable[Alarm]) -> int:
    kinds = {alarm.kind for alarm in alarms if alarm.confirmed}
    if kinds & {WRONG_OUTPUT, MISSED_LIMIT}:
        return errors.MISSED_LIMIT
    return REGRESSED if kinds else 0


def _champion_faults(
    inquiry: Inquiry, standard: Standard | None, earlier: Sequence[Night]
) -> Iterator[Alarm]:
    """Users may have taken the standard's champion, or the latest."""
    latest = next((night for night in earlier if night.champion), None)
    nights = filter(None, (latest, standard.night if standard else None))
    by_flags = {night.champion_flags: night for night in nights if night.champion_flags}
    return filter(None, (old_champion_fault(inquiry, night) for night in by_flags.values()))


def _slowdowns(
    inquiry: Inquiry, standard: Standard | None, earlier: Sequence[Night]
) -> Iterator[Alarm]:
    """The standard shows creep. Last night shows a new step, or a gain that was lost again."""
    tonight, compared = inquiry.tonight, None
    is_due = standard and (tonight.emulated or inquiry.change_since(standard.night))
    if standard and is_due and is_comparable(standard.night, tonight):
        compared, name = standard.night, f"its standard (the night of {standard.night.run_id})"
        comparison = NightPair(inquiry, compared, standard.alike or [compared], name)
        yield from comparison.alarms(comparison.subjects)
    if last := next((night for night in earlier if is_comparable(night, tonight)), None):
        alike = [night for night in earlier if night.baseline and night.setting == last.setting]
        comparison = NightPair(inquiry, last, alike, f"its previous night ({last.run_id})")
        subjects = comparison.subjects
        if compared and compared.setting == last.setting:
            another = last.champion_flags not in ((), compared.champion_flags)
            subjects = [CHAMPION] if another else []
        yield from comparison.alarms(subjects)


def _with_advice(alarm: Alarm, standard: Standard | None) -> Alarm:
    if not (standard and alarm.confirmed and alarm.against == standard.night.run_id):
        return alarm
    advice = f"To accept this, run: {standard.accept_command}"
    return alarm.replace(summary=f"{alarm.summary} {advice}")


def _topic(alarm: Alarm) -> object:
    return alarm.subject, alarm.kind, alarm.against


def _carried(alarm: Alarm, run_id: str) -> Alarm:
    if alarm.found_by:
        return alarm
    summary = f"From the night of {run_id}, which was stopped: {alarm.summary}"
    return alarm.replace(found_by=run_id, summary=summary)
