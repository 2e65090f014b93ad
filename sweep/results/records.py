"""The records of `results.json`."""

from typing import Annotated, Any

from pydantic import AfterValidator, Field

from sweep.documents import Record, Word
from sweep.errors import spelling
from sweep.evaluate.accuracy.record import Accuracy
from sweep.evaluate.placement import Placement
from sweep.evaluate.status import Origin, Status
from sweep.explanation.records import Placing, Time
from sweep.objective import Objective
from sweep.stats import Verdict
from sweep.targets.device import Device

FORMAT = 1
VOID = "Void: the control read as different."
"""Part of the reason of every trial whose verdict does not stand."""

TargetName = Annotated[str, AfterValidator(spelling)]
Interval = tuple[float, float]


class OfCell(Record):
    model: str
    target: TargetName

    @property
    def key(self) -> tuple[str, str]:
        return self.model, self.target


class Searched(Record):
    """What is known, beyond its figures, of a trial that a strategy came up with."""

    ratio: float | None = None
    """Latency over the baseline's, chained through short races. It ranks, and proves nothing."""
    upheld: bool | None = None
    """Whether fresh sessions and held-out samples bore it out; null if it was not put to them."""
    best_within: tuple[str, ...] | None = None
    """The limits within which a search that ran to its end found nothing better."""


class Trial(OfCell):
    """One hypothesis in one cell, and what became of it."""

    hypothesis: str
    flags: tuple[str, ...] = ()
    """The hypothesis's own, on top of the cell's `baseline_flags`."""
    status: Status
    reason: str | None = None
    cause: str | None = None
    """Where it is slower, falls back or is wrong: the nodes behind that, in one line."""
    explain: str | None = None
    """The command that tells more of such a trial."""
    origin: Origin | None = None
    """Whose fault a failure or a wrong output was."""
    session_medians_ms: tuple[float, ...] = ()
    extra_medians_ms: tuple[float, ...] = ()
    """Those of the fresh sessions that were run to confirm a difference."""
    median_ms: float | None = None
    ratio: float | None = None
    """Latency over the baseline's: above 1 is slower."""
    ratio_ci: Interval | None = None
    """The plain 95% interval."""
    ratio_ci_corrected: Interval | None = None
    """Widened for the number of trials and of looks: what `faster` and `slower` rest on."""
    verdict: Verdict | None = None
    confirmed: bool = False
    """Fresh sessions gave the same verdict, or the same fault, again."""
    voided: bool = False
    """The control that was timed with it read as different, so its interval shows nothing."""
    placement: Placement | None = None
    emulated: bool = False
    forced: bool = False
    """It ran although the analyzer or a finding would have skipped it."""
    pruned_by: str | None = None
    """The id of the finding, or the analyzer's tag, that skipped it or would have."""
    same_as: str | None = None
    """For a no-op: the hypothesis that runs just as it would."""
    p90_ms: float | None = None
    p99_ms: float | None = None
    cpu_ms: float | None = None
    components_ms: dict[str, float] | None = None
    """Of a workload: the mean time of a sample in each component."""
    pipeline_ms: float | None = None
    """The mean time of a sample outside the components."""
    first_token_ms: float | None = None
    tokens_per_s: float | None = None
    """Of generation, after the first token."""
    energy_mj: float | None = None
    """For a run, over the idle machine. Measured only where energy is the objective."""
    missed_deadlines: float | None = None
    """With a pace, the share of the runs that took longer than that."""
    create_ms: float | None = None
    peak_memory_mb: float | None = None
    output_error: float | None = None
    precision_loss: float | None = None
    accuracy: Accuracy | None = None
    """Against the original model; null where nothing could be compared."""
    dims: dict[str, int] = Field(default_factory=dict)
    size_mb: float | None = None
    """Of the variant's files."""
    cycles: int | None = None
    """In a preflight, the compiler's estimate for the nodes that it takes."""
    estimated_ms: Interval | None = None
    """What those cycles and the nodes on the CPU may take on the device. Never a verdict."""
    cycle_ratio: float | None = None
    """The compiler's cycle estimate over the baseline's. Not a latency."""
    ratio_to_opset: float | None = None
    """Where the flags include an opset: latency over that of the opset alone."""
    culprits: tuple[str, ...] = ()
    """The optimizers that cause a wrong output or a failure, as ONNX Runtime spells them."""
    versions: dict[str, str] | None = None
    """Set where the trial ran in another runtime than its cell."""
    search: Searched | None = None
    surplus_flags: bool = False
    """One of its flags is not shown to add to its gain, so that gain becomes no finding."""
    notes: tuple[str, ...] = ()
    log_tail: str | None = None

    def falls_back_more(self, other: "Trial | None") -> bool:
        """Whether some operator falls back to the CPU more often than in the other."""
        theirs = other.placement if other else None
        return bool(self.placement and theirs and self.placement.falls_back_more(theirs))


class Ending(Word):
    """Why a search ended. `--resume` goes on with one that did not finish."""

    FINISHED = "finished"
    OUT_OF_TIME = "out_of_time"
    INTERRUPTED = "interrupted"
    DEVICE_FAILED = "device_failed"
    ERROR = "error"
    """The cell's `error` says which, such as one in the user's metric."""


class Package(Record):
    """One folder with a model at all its sizes."""

    path: str
    """Relative to the run's folder."""
    size_mb: float
    """Of its models, which store equal weights once."""
    apart_mb: float
    """Of the same models in their own folders."""


class Shortlisted(Record):
    """A configuration with its built model."""

    hypothesis: str
    path: str
    """Relative to the run's folder, in a folder like a champion's."""
    session_flags: tuple[str, ...] = ()
    """Those that the file cannot hold."""


class Component(Record):
    """One model of a workload, as the original pipeline uses it on the CPU."""

    name: str
    source: str
    content: str
    calls: float = 0.0
    """For the mean sample."""
    share: float = 0.0
    """Of the whole job's time."""
    dims: dict[str, int] = Field(default_factory=dict)
    """Of a typical call."""


class Cell(OfCell):
    """One model or workload on one target: what its trials have in common."""

    source: str = ""
    content: str | None = None
    """A hash of the model's files, weights included."""
    fingerprint: str | None = None
    architecture: str | None = None
    tags: tuple[str, ...] = ()
    seeded_weights: bool = False
    dims: dict[str, int] = Field(default_factory=dict)
    family: str | None = None
    """Where a model is timed at several sizes, its plain name. `model` is `FAMILY[SIZE]`."""
    tokens: int | None = None
    """Of a decoder with a cache: the new tokens of one run."""
    pipeline: str | None = None
    """Of a workload: `speech`, `generation`, `stream` or the user's `FILE.py:FUNCTION`."""
    components: tuple[Component, ...] = ()
    inputs: str | None = None
    """A hash of the user's inputs; null for generated ones."""
    timeout_s: float | None = None
    baseline_flags: tuple[str, ...] = ()
    device: Device | None = None
    timing: str | None = None
    """`interleaved` or `alternating` (whole sessions); null where nothing was timed."""
    void: bool = False
    """The control read as different from the baseline, so no verdict of this cell stands."""
    disturbed: bool = False
    """Outside load was warned of, or the device or the machine failed at some moment."""
    error: str | None = None
    """Why the model could not be swept here."""
    time: Time | None = None
    """Where the baseline's time goes, from a profile."""
    placement: Placing | None = None
    """The baseline's partitions along the graph, and their causes, where nodes fall back."""
    left_by_budget: tuple[str, ...] = ()
    untried: tuple[str, ...] = ()
    """What was left when the cell ended early, in words. `--resume` goes on with it."""
    waited: bool = False
    """The night's budget ended before this cell's turn, so it has its baseline at most."""
    objective: Objective = Objective.LATENCY
    """What its ratios and verdicts are of. `faster` means less of it."""
    pace_ms: float | None = None
    limits: tuple[str, ...] = ()
    """On accuracy, as `--accuracy` takes them."""
    metrics: str | None = None
    """A hash of the files of the user's own metrics."""
    search: Ending | None = None
    """Null where the cell was not tuned."""
    shortlist: tuple[Shortlisted, ...] = ()
    """In a preflight, what the device has to choose among. The first is the one to beat."""
    package: Package | None = None
    """It is the same for each size of the `family`."""
    frontier: tuple[str, ...] = ()
    """The trials of a search that no other beats in both speed and accuracy, the slowest first."""
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    wall_s: float = 0.0
    timed_s: float = 0.0
    estimate_s: float | None = None
    """In a dry run: about how long the cell would take."""


class InTurns(Record):
    """A champion against the model's champion on another target, timed in turns with it."""

    target: TargetName
    ratio: float = 1.0
    ratio_ci: Interval | None = None
    verdict: Verdict | None = None
    """Null for the champion that the others were compared with."""


class Champion(OfCell):
    """A cell's best configuration. No flags means that the baseline is the best."""

    hypothesis: str | None = None
    """The name of its trial."""
    flags: tuple[str, ...] = ()
    ratio: float | None = 1.0
    """From sessions that took no part in choosing it. Null in a preflight, which times nothing."""
    ratio_ci: Interval | None = None
    median_ms: float | None = None
    path: str | None = None
    exact: bool = True
    """It is known to compute what the model as given does, to rounding."""
    precision_loss: float | None = None
    accuracy: Accuracy | None = None
    size_mb: float | None = None
    pinned: bool = False
    """The model's dynamic axes were fixed at the cell's `dims`, so it takes no other size."""
    recommended: bool = False
    """The one of its cell to ship: the fastest that meets every limit, else the best exact one."""
    in_turns: InTurns | None = None
    emulated: bool = False


class KnowledgeChange(Record):
    """What a run did to one finding."""

    target: TargetName
    finding: str
    status: str
    summary: str


class Alarm(OfCell):
    """What a night found wrong with a cell's baseline or champion."""

    subject: str
    """`baseline` or `champion`."""
    cause: str
    """What changed: `model`, `runtime` or `driver`; else `noise` or `unknown`."""
    confirmed: bool
    ratio: float | None = None
    """Of a slowdown."""
    ratio_ci: Interval | None = None
    summary: str
    kind: str = "slower"
    """`wrong_output`, `missed_limit`, `fails`, `slower`, or a preflight's `fallback`, `cycles`."""
    against: str | None = None
    """The run id of the night that it was compared with, or whose champion it is."""
    found_by: str | None = None
    """The run id of the night that found it, if that one was stopped before it could tell."""


class Run(Record):
    id: str
    complete: bool = False
    started: str | None = None
    """ISO 8601, in UTC."""
    kind: str = "run"
    """`run`, `tune`, `compare`, `nightly`, `import` or `merge`."""
    catalog: str | None = None
    request: str | None = None
    """A hash of what was asked, so that `--resume` can refuse a changed catalog."""
    resume: str | None = None
    """The command that goes on with it, if a command began it."""
    shard: str | None = None
    sweep_version: str | None = None
    host: dict[str, Any] = Field(default_factory=dict)
    protocol: dict[str, Any] = Field(default_factory=dict)
    wall_s: float = 0.0
    timed_s: float = 0.0
    warnings: tuple[str, ...] = ()


class Results(Record):
    format: int = FORMAT
    run: Run
    trials: tuple[Trial, ...] = ()
    champions: tuple[Champion, ...] = ()
    cells: tuple[Cell, ...] = ()
    learned: tuple[KnowledgeChange, ...] = ()
    alarms: tuple[Alarm, ...] = ()
