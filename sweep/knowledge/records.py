"""The records of `ep_knowledge/<target>.json`."""

from collections import Counter
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import lru_cache
from typing import Annotated, Any, Literal, Self

from packaging.version import InvalidVersion, Version
from pydantic import AfterValidator, BeforeValidator, Field, model_validator
from pydantic.json_schema import SkipJsonSchema

from sweep.documents import Record, Word
from sweep.errors import SweepError, spelling
from sweep.graph.operators import Architecture
from sweep.objective import Objective
from sweep.results.records import Interval, TargetName
from sweep.transform.flags.parse import parse_flags
from sweep.transform.flags.quant import FULL_RANGE

FORMAT = 1
RECIPES = "precision_recipes"
"""The key of `RECIPES_VERSION` among a binding's versions."""


class Standing(Word):
    """A finding's status."""

    REPORTED = "reported"
    OBSERVED = "observed"
    CONFIRMED = "confirmed"
    STALE = "stale"
    REFUTED = "refuted"


class Effect(Word):
    SLOWER = "slower"
    FASTER = "faster"
    WRONG_OUTPUT = "wrong_output"
    FALLBACK = "fallback"
    FAILS = "fails"
    HANGS = "hangs"

    @property
    def bad(self) -> bool:
        return self is not Effect.FASTER

    @property
    def is_fault(self) -> bool:
        """One that other weights or other inputs might not have."""
        return self in (Effect.WRONG_OUTPUT, Effect.FAILS, Effect.HANGS)


class Action(Word):
    SKIP = "skip"
    TRY_FIRST = "try_first"
    NONE = "none"


@lru_cache(maxsize=4096)
def _canonical(flags: tuple[str, ...]) -> tuple[str, ...]:
    try:
        return parse_flags(flags)
    except SweepError as error:  # As a ValueError it is reported with its place in the file.
        raise ValueError(str(error)) from error


def _in_utc(text: str) -> str:
    """One spelling for a moment, so that dates compare as text."""
    try:
        moment = datetime.fromisoformat(text)
        return f"{moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"
    except (ValueError, OverflowError) as error:
        raise ValueError(f"'{text[:60]}' is no date. Write it as in 2026-01-31.") from error


Flags = Annotated[tuple[str, ...], AfterValidator(_canonical)]
Name = Annotated[str, Field(min_length=1)]


class ModelScope(Record):
    """The models that a finding speaks of. With no key, all of them."""

    decisive_keys = ("fingerprint", "tag", "architecture")

    fingerprint: Annotated[Name, AfterValidator(str.lower)] | None = None
    tag: Name | None = None
    architecture: Architecture | None = None

    @model_validator(mode="after")
    def _one_at_most(self) -> Self:
        if sum(key is not None for key in (self.fingerprint, self.tag, self.architecture)) > 1:
            raise ValueError("A scope is one of fingerprint, tag and architecture. Keep one.")
        return self

    @property
    def narrowness(self) -> int:
        return 3 if self.fingerprint else 2 if self.tag else 1 if self.architecture else 0

    def __str__(self) -> str:
        if self.fingerprint:
            return f"graph {self.fingerprint[:12]}"
        if self.tag:
            return f"tag {self.tag}"
        return f"{self.architecture} models" if self.architecture else "all models"


def _release(text: str) -> str:
    Version(text)  # Its error is a ValueError, which is reported with its place in the file.
    return text


class Releases(Record):
    """The releases of one package from `first` to `last`, both included."""

    of: Literal["onnxruntime", "provider"]
    first: Annotated[str, AfterValidator(_release)]
    last: Annotated[str, AfterValidator(_release)]

    def cover(self, versions: Mapping[str, str]) -> bool:
        try:
            return Version(self.first) <= Version(versions.get(self.of, "")) <= Version(self.last)
        except InvalidVersion:
            return False

    def __str__(self) -> str:
        return f"{self.of} {self.first}" + f" to {self.last}" * (self.first != self.last)


class Binding(Record):
    """The conditions under which a finding was measured, and outside which it says nothing."""

    decisive_keys = (
        "emulated",
        "baseline_flags",
        "dims",
        "content",
        "inputs",
        "versions",
        "releases",
        "objective",
    )

    device: str
    emulated: bool = False
    runtime: str = "default"
    versions: dict[str, str] = Field(default_factory=dict)
    """The device's, and with a precision flag that of sweep's recipes."""
    releases: Releases | None = None
    """Where a bisection has shown it. `versions` then has only the others."""
    other_versions: dict[str, str] | None = None
    """Those of the runtime that a `runtime=NAME` flag picked."""
    baseline_flags: Flags = ()
    dims: dict[str, int] | None = None
    """Null stands for any."""
    content: str | None = None
    inputs: str | None = None
    """With `content`: a hash of the user's inputs, or null for generated ones."""
    objective: Objective | None = None
    """Of `faster` and `slower`, where it is not latency."""
    pace_ms: float | None = None
    """Of `faster` and `slower`, where the runs were not back to back."""
    timeout_s: float | None = None
    """Of a hang: a run that waits longer asks anew."""

    def within(self, releases: Releases) -> Self:
        own = (releases.of, "sdk") if releases.of == "provider" else (releases.of,)
        others = {key: version for key, version in self.versions.items() if key not in own}
        return self.replace(releases=releases, versions=others)


class Subject(Record):
    """The model behind a fingerprint: its name, and the wider scopes that it falls in."""

    name: str
    architecture: str | None = None
    tags: tuple[str, ...] = ()


class Evidence(Record):
    """One event in the life of a finding: a trial, a changed version or a curator's word."""

    date: Annotated[str, AfterValidator(_in_utc)] | None = None
    status: Standing | None = None
    """The finding's, after this event."""
    note: str = ""
    run: str | None = None
    model: str | None = None
    hypothesis: str | None = None
    machine: str | None = None
    versions: dict[str, str] | None = None
    ratio: float | None = None
    ratio_ci: Interval | None = None
    session_medians_ms: tuple[float, ...] | None = None
    best_within: tuple[str, ...] | None = None
    """The accuracy limits within which a whole search found nothing better than these flags."""
    inputs: str | None = None
    """With `best_within`: a hash of that search's samples, or null for generated ones."""


def _text_as_note(entry: Any) -> Any:
    return {"note": entry} if isinstance(entry, str) else entry


class Finding(Record):
    """These flags, on this target, within this scope, have this effect."""

    decisive_keys = ("bound_to",)

    id: Name
    status: Standing
    effect: Effect
    action: Action
    flags: Flags
    scope: ModelScope
    summary: str = ""
    source: str = ""
    model: Subject | None = None
    bound_to: Binding | None = None
    former_ids: tuple[str, ...] | None = None
    """What it was called in the files that it was merged or imported from."""
    evidence: tuple[Annotated[Evidence, BeforeValidator(_text_as_note)], ...] = ()

    @property
    def unknown_conditions(self) -> list[str]:
        """The keys by which a later release narrowed it. Nothing is known to meet those."""
        parts = filter(None, (self.scope, self.bound_to))
        return [k for part in parts for k, v in (part.model_extra or {}).items() if v is not None]

    @property
    def prunes(self) -> bool:
        shown = self.status is Standing.CONFIRMED and self.effect.bad
        return self.action is Action.SKIP and (shown or self.status is Standing.REPORTED)

    @property
    def promises(self) -> bool:
        trusted = self.status in (Standing.REPORTED, Standing.CONFIRMED)
        return self.action is Action.TRY_FIRST and trusted and FULL_RANGE not in self.flags

    @property
    def emulated(self) -> bool:
        return self.bound_to is not None and self.bound_to.emulated

    def after(self, event: Evidence) -> Self:
        """Evidence is only ever added, and a status changes only with it."""
        return self.replace(status=event.status or self.status, evidence=(*self.evidence, event))


class Note(Record):
    """An imported remark that is no claim about flags. It never changes a plan."""

    id: Name
    summary: str
    source: str = ""


class SetAside(Record):
    """A finding with a word or a flag that only a later release knows. It is kept as written."""

    entry: dict[str, Any]
    reason: str

    @property
    def id(self) -> str:
        return str(self.entry.get("id"))


class Knowledge(Record):
    decisive_keys = ("findings",)

    format: int = FORMAT
    target: TargetName
    findings: tuple[Finding, ...] = ()
    notes: tuple[Note, ...] | None = None
    set_aside: SkipJsonSchema[tuple[SetAside, ...]] = Field(default=(), exclude=True)
    """In the file, these stand among the findings."""

    @model_validator(mode="after")
    def _unique_ids(self) -> Self:
        for name, count in Counter(spelling(f.id) for f in self.findings).items():
            if count > 1:
                given = next(f.id for f in self.findings if spelling(f.id) == name)
                raise ValueError(f"The id '{given}' is given to {count} findings. Rename one.")
        return self
