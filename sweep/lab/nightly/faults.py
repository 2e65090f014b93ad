"""Whether what users ship is still right: the baseline, and the champions that were recommended.

Tonight's sweep passes over a champion that has gone wrong and picks another, but whoever took
the old one still runs it. So its flags are checked on tonight's model too.
"""

from collections.abc import Iterator, Sequence

from sweep.evaluate.accuracy.record import Accuracy
from sweep.evaluate.status import BASELINE, FAULTS, RAN, SAFE_BASELINE, Status
from sweep.lab.nightly.history import Night
from sweep.lab.nightly.inquiry import Inquiry
from sweep.lab.nightly.slowdowns import CHAMPION
from sweep.report.answer import flags_text
from sweep.results.records import Alarm, Trial
from sweep.targets import TARGETS
from sweep.transform.flags.recipe import spelled_out

WRONG_OUTPUT, MISSED_LIMIT, FAILS = "wrong_output", "missed_limit", "fails"
_VERBS = {
    WRONG_OUTPUT: "computes wrong outputs",
    MISSED_LIMIT: "misses its accuracy limit",
    FAILS: "no longer runs",
}


def own_faults(inquiry: Inquiry, earlier: Sequence[Night]) -> Iterator[Alarm]:
    """Those of tonight's baseline and champion. They need no history."""
    tonight, last = inquiry.tonight, next(iter(earlier), None)
    ran = next((n for n in earlier if n.baseline and n.baseline.hypothesis == BASELINE), None)
    for trial in (t for t in tonight.trials if t.hypothesis in (BASELINE, SAFE_BASELINE)):
        kind, why = _fault(trial)
        # A model that cannot be swept at all has an error, and a status, of its own.
        if kind == FAILS and ran and trial.confirmed and not tonight.cell.error:
            yield _alarm(inquiry, BASELINE, kind, why, ran)
        elif kind and kind != FAILS:
            yield _alarm(inquiry, BASELINE, kind, why, last)
        elif inquiry.task.model.limits and trial.status in RAN and not trial.accuracy:
            unknown = f"The accuracy of {inquiry.task.title} could not be measured for its limit."
            yield inquiry.alarm(BASELINE, None, unknown, kind=MISSED_LIMIT, confirmed=False)
    if tonight.champion and tonight.champion_flags and (why := _miss(tonight.champion.accuracy)):
        which = flags_text(tonight.champion_flags)
        yield _alarm(inquiry, CHAMPION, MISSED_LIMIT, why, last, which)


def old_champion_fault(inquiry: Inquiry, then: Night) -> Alarm | None:
    """What is wrong tonight with the champion of an earlier night."""
    flags, tonight = then.champion_flags, inquiry.tonight
    if flags == tonight.champion_flags or not any(t.status in RAN for t in tonight.trials):
        return None
    trial = _trial_of(inquiry, flags)
    kind, why = _fault(trial) if trial else (None, "")
    if not (trial and kind):
        return None
    which = f"{flags_text(flags)}, from the night of {then.run_id}"
    alarm = _alarm(inquiry, CHAMPION, kind, why, then, which)
    return alarm.replace(against=then.run_id, confirmed=kind != FAILS or trial.confirmed)


def _trial_of(inquiry: Inquiry, flags: tuple[str, ...]) -> Trial | None:
    """Tonight's, or else a check of its own: the flags may be a combination, or skipped by now."""
    for trial in inquiry.tonight.trials:
        spellings = trial.flags, spelled_out(trial.flags, TARGETS[inquiry.task.target])
        if flags in spellings and (trial.status in FAULTS or trial.accuracy):
            return trial
    inquiry.progress.say(f"Checking the earlier champion {flags_text(flags)}")
    return inquiry.check(CHAMPION, flags)


def _fault(trial: Trial) -> tuple[str | None, str]:
    if trial.status in FAULTS:
        return WRONG_OUTPUT if trial.status is Status.WRONG_OUTPUT else FAILS, trial.reason or ""
    why = _miss(trial.accuracy)
    return MISSED_LIMIT if why else None, why


def _miss(accuracy: Accuracy | None) -> str:
    return (accuracy.reason or "See its trial.") if accuracy and accuracy.meets is False else ""


def _alarm(
    inquiry: Inquiry, subject: str, kind: str, why: str, since: Night | None, which: str = ""
) -> Alarm:
    task, change = inquiry.task, inquiry.change_since(since) if since else None
    emulated = inquiry.tonight.emulated
    flags = since.champion_flags if since and subject == CHAMPION else ()
    advice = inquiry.how_to_bisect(since, flags) if since and kind != MISSED_LIMIT else ""
    where = task.title + (f" ({which})" if which else "")
    what = f"The {subject} of {where} {_VERBS[kind]}{' on the emulator' * emulated}."
    summary = " ".join(filter(None, (what, why, change.text if change else None))) + advice
    return inquiry.alarm(subject, change, summary, kind=kind)
