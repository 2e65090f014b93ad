"""The self-test's document."""

from sweep.documents import Record, Word
from sweep.results.records import Cell, Trial
from sweep.targets.setup import Diagnosis


class Outcome(Word):
    PASSED = "passed"
    FAILED = "failed"
    NOT_RUN = "not_run"


class Check(Record):
    target: str
    name: str
    outcome: Outcome
    seen: str


class SelfTest(Record):
    format: int = 1
    sweep_version: str
    checks: tuple[Check, ...]
    diagnosis: Diagnosis
    cells: tuple[Cell, ...]
    trials: tuple[Trial, ...]


def judged(target: str, name: str, holds: object, seen: str) -> Check:
    outcome = Outcome.PASSED if holds else Outcome.FAILED
    return Check(target=target, name=name, outcome=outcome, seen=seen)
