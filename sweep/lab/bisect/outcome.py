"""What a bisection found: its record, its words, and its finding."""

from sweep.documents import Record
from sweep.errors import SweepError
from sweep.evaluate.placement import Placement
from sweep.evaluate.status import Status
from sweep.knowledge.learn import learn_range
from sweep.knowledge.records import Effect, Releases
from sweep.results.records import Cell
from sweep.results.wording.text import change, plural
from sweep.stats import Verdict
from sweep.study.journal import Entry, Journal
from sweep.study.observations import Time
from sweep.study.plan import Flags
from sweep.study.strategies.releases import Answer, Kind, Question
from sweep.study.task import CellTask
from sweep.targets import TARGETS
from sweep.transform.flags.parse import combine
from sweep.workspace import Workspace

_OK, _PASSED_OVER = "ok", "passed_over"
_VERBS = {
    Kind.FAILS: ("runs again", "no longer runs"),
    Kind.WRONG_OUTPUT: ("computes the right outputs again", "computes wrong outputs"),
    Kind.FALLBACK: ("falls back less", "falls back more"),
    Kind.CYCLES: ("takes fewer cycles", "takes more cycles"),
    Kind.SLOWER: ("is faster", "is slower"),
}


class Tried(Record):
    version: str
    status: str
    """`ok`, `passed_over`, or a fault as a trial names it."""
    summary: str
    placement: Placement | None = None
    cycles: int | None = None
    ratio: float | None = None
    """Its latency over the oldest's, timed in turns."""


class Bisection(Record):
    format: int = 1
    package: str
    kind: Kind | None
    before: str | None
    after: str | None
    """The neighbours between which the outcome changes. Null where no two are shown to differ."""
    tried: tuple[Tried, ...]
    model: str
    target: str
    worse: bool | None
    ratio: float | None
    """The cycles or the latency of `after` over those of `before`."""
    summary: str
    finding: str | None = None
    report: str | None = None
    notes: tuple[str, ...] = ()


def described(
    task: CellTask, package: str, question: Question, found: Answer, journal: Journal
) -> Bisection:
    entries = (journal.entries[name] for name in question.releases if name in journal.entries)
    tried = tuple(_tried(entry, found, journal) for entry in entries)
    if not found.ends:
        why = next(each for each in tried if each.status == _PASSED_OVER)
        raise SweepError(
            f"Fewer than two of these releases can be tried. {why.version}: {why.summary}"
        )
    before, after = found.pair if found.pair and not found.gradual else (None, None)
    return Bisection(
        package=package,
        kind=found.kind,
        before=before,
        after=after,
        tried=tried,
        model=task.model.name,
        target=task.target,
        worse=found.worse if found.kind else None,
        ratio=round(found.ratio, 4) if found.ratio and before else None,
        summary=f"{task.title} {_claim(package, question, found, journal)}",
    )


def _tried(entry: Entry, found: Answer, journal: Journal) -> Tried:
    if not (candidate := entry.candidate):
        assert entry.rejection
        status = entry.rejection.status if entry.rejection.confirmed else _PASSED_OVER
        return Tried(version=entry.name, status=status, summary=entry.rejection.reason)
    placement, cycles = candidate.facts.placement, candidate.estimate and candidate.estimate.cycles
    timed = journal.outcome(Time((entry.name,), against=found.ends[0])) if found.ends else None
    reading = timed.readings.get(entry.name) if timed and not timed.void else None
    ratio, error = reading and reading.figures.ratio, candidate.facts.output_error
    said = ["Compiles" if candidate.simulated else f"Runs with an error of {error or 0:.2g}"]
    if placement and candidate.connection.target.accelerator:
        left = plural(placement.fallback_nodes, "node")
        said += [f"{plural(placement.partitions, 'partition')}, {left} on the CPU"]
    said += [f"{cycles:,} cycles"] if cycles else []
    said += [f"{change(ratio)} in time against {found.ends[0]}"] if ratio else []
    summary = ", ".join(said) + "."
    figures = {"placement": placement, "cycles": cycles, "ratio": ratio}
    return Tried(version=entry.name, status=_OK, summary=summary, **figures)


def _claim(package: str, question: Question, found: Answer, journal: Journal) -> str:
    old, new = found.ends
    if not (found.kind and found.pair):
        both = f"with {package} {old} and {new}"
        if not journal.entries[new].candidate:
            return f"has the same kind of fault {both}. Try a wider range."
        timed = journal.outcome(Time((new,), against=old))
        reading = timed.readings.get(new) if timed and not timed.void else None
        is_sure = reading and reading.figures.verdict is Verdict.SAME
        speed = "" if is_sure else " Their times settle nothing: try again on a quiet machine."
        return f"shows no change {both}." + (speed if timed else " A preflight times nothing.")
    (before, after), verb = found.pair, _VERBS[found.kind][found.worse]
    if found.gradual:
        return (
            f"{verb} with {package} {new} than with {old}, but no one release is shown to be the "
            f"cause. Half of the change is reached at {after}."
        )
    names = list(question.releases)
    between = ", ".join(names[names.index(before) + 1 : names.index(after)])
    return (
        f"{verb} since {package} {after}"
        + (
            f": {change(found.ratio)} against {before}."
            if found.ratio
            else f", unlike in {before}."
        )
        + f" The change may lie in {between}, which could not be tried." * bool(between)
        + " Cycles are the compiler's estimate, not a time." * (found.kind is Kind.CYCLES)
    )


def learn(
    workspace: Workspace,
    cell: Cell,
    flags: Flags,
    found: Answer,
    journal: Journal,
    result: Bisection,
) -> Bisection:
    """The finding holds from the change to the bad end. Nothing is known beyond that."""
    if not (found.kind and result.before and result.after):
        return result
    first, last = (result.after, found.ends[1]) if found.worse else (found.ends[0], result.before)
    fault = journal.entries[first if found.worse else last].rejection
    effect = Effect.SLOWER if found.kind is Kind.CYCLES else Effect(found.kind)
    effect = Effect.HANGS if fault and fault.status is Status.TIMEOUT else effect
    if not found.of_flags:  # Then it is no reason to skip them.
        cell, flags = cell.replace(baseline_flags=combine(cell.baseline_flags, flags)), ()
    releases = Releases(of=TARGETS[cell.target].packages[result.package], first=first, last=last)
    finding = learn_range(workspace, cell, flags, effect, releases, result.summary)
    return result.replace(finding=finding.id)
