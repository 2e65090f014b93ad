"""The life cycle of measured findings: observed, confirmed, stale, refuted."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from sweep.knowledge.index import Findings
from sweep.knowledge.matching import (
    decide,
    on_device,
    recipe_changes,
    recipe_versions,
    relevant,
)
from sweep.knowledge.observations import Observation, is_too_inaccurate, observe
from sweep.knowledge.records import (
    Action,
    Binding,
    Effect,
    Evidence,
    Finding,
    ModelScope,
    Releases,
    Standing,
    Subject,
)
from sweep.knowledge.store import new_id, now, update
from sweep.objective import Objective
from sweep.results.records import Cell, KnowledgeChange, Trial
from sweep.targets.device import Device, State, version_changes
from sweep.workspace import Workspace


def learn_all(
    workspace: Workspace, run_id: str, cells: Iterable[tuple[Cell, Sequence[Trial]]]
) -> list[KnowledgeChange]:
    """Write what finished cells have shown. A model speaks for its own fingerprint alone.

    Cells of different graphs share one rewrite of the file.
    """
    rewrites: defaultdict[tuple[int, str], list[_Learner]] = defaultdict(list)
    earlier: Counter[tuple[str, str]] = Counter()
    for cell, trials in cells:
        if cell.fingerprint is not None and cell.device is not None:
            learner = _Learner(run_id, cell, cell.device, tuple(observe(cell, trials)))
            rewrites[earlier[cell.target, cell.fingerprint], cell.target].append(learner)
            earlier[cell.target, cell.fingerprint] += 1
    return [
        change
        for (_, target), learners in rewrites.items()
        for change in _as_changes(target, update(workspace, target, partial(_changes, learners)))
    ]


def _changes(learners: Sequence["_Learner"], findings: Findings) -> Iterator[Finding]:
    for learner in learners:
        yield from learner.changes(findings)


def learn_range(
    workspace: Workspace,
    cell: Cell,
    flags: tuple[str, ...],
    effect: Effect,
    releases: Releases,
    note: str,
) -> Finding:
    """Write what a bisection has shown. The same one again adds to its evidence."""
    binding = _bound_to(cell, effect, flags).within(releases)
    claim = Finding(
        id=new_id(cell.target, cell.fingerprint, flags, str(effect), binding.model_dump_json()),
        status=Standing.CONFIRMED,
        effect=effect,
        action=Action.SKIP if flags else Action.NONE,
        flags=flags,
        scope=ModelScope(fingerprint=cell.fingerprint),
        summary=f"In {releases}: {effect}, for {cell.model} {_with(flags)}.",
        source="sweep bisect",
        model=Subject(name=cell.model, architecture=cell.architecture, tags=cell.tags),
        bound_to=binding,
    )
    event = Evidence(date=now(), status=Standing.CONFIRMED, note=note, model=cell.model)

    def shown(findings: Findings) -> Iterator[Finding]:
        known = next((f.evidence for f in findings if f.id == claim.id), ())
        yield claim.replace(evidence=(*known, event))

    return update(workspace, cell.target, shown)[0]


def mark_stale(workspace: Workspace, target: str, device: Device) -> list[KnowledgeChange]:
    """Retire what was measured on this device under another runtime, provider, driver or recipe."""

    def outdated(findings: Findings) -> Iterator[Finding]:
        for finding in findings.live_where(lambda each: _outdated_by(each, device)):
            note = f"To be tested again: {', '.join(_outdated_by(finding, device))}."
            yield finding.after(Evidence(date=now(), status=Standing.STALE, note=note))

    return _as_changes(target, update(workspace, target, outdated))


def _outdated_by(finding: Finding, device: Device) -> list[str]:
    binding = finding.bound_to
    if binding is None or not on_device(binding, device):
        return []
    if binding.other_versions and f"runtime={device.runtime}" in finding.flags:
        then = binding.other_versions
    else:
        then = binding.versions if binding.runtime == device.runtime else {}
    return version_changes(then, device.versions) + recipe_changes(finding)


def _as_changes(target: str, findings: Iterable[Finding]) -> list[KnowledgeChange]:
    return [
        KnowledgeChange(target=target, finding=f.id, status=f.status, summary=_news(f))
        for f in findings
    ]


def _news(finding: Finding) -> str:
    overtaken = finding.status in (Standing.STALE, Standing.REFUTED)
    return f"{finding.summary} {finding.evidence[-1].note}" if overtaken else finding.summary


@dataclass(frozen=True)
class _Learner:
    run_id: str
    cell: Cell
    device: Device
    observations: tuple[Observation, ...]

    def changes(self, findings: Iterable[Finding]) -> Iterable[Finding]:
        known = {finding.id: finding for finding in relevant(findings, self.cell)}
        changed: dict[str, Finding] = {}
        for observation in self.observations:
            revised = {f.id: f for f in self._revise(tuple(known.values()), observation)}
            known |= revised
            changed |= revised
        return changed.values()

    def _revise(self, known: Sequence[Finding], observation: Observation) -> Iterator[Finding]:
        trial = observation.trial
        own = [
            finding
            for finding in known
            if finding.scope.fingerprint and finding.bound_to
            if set(finding.flags) == set(trial.flags)
        ]
        if any(self._is_from(trial, event) for finding in own for event in finding.evidence):
            return
        for finding in own + list(self._new_claims(known, own, observation)):
            status = _next_status(finding, observation)
            if status and self._is_news(finding, status, trial):
                yield self._record(finding, status, observation)

    def _new_claims(
        self, known: Sequence[Finding], own: Sequence[Finding], observation: Observation
    ) -> Iterator[Finding]:
        """What the trial showed, and this model's copy of a wider claim that it disproved."""
        if observation.shows and observation.shows not in {finding.effect for finding in own}:
            yield self._claim(observation.shows, observation.trial)
        if observation.clears and not any(finding.effect.bad for finding in own):
            decision = decide(known, self.cell, observation.trial.flags)
            feared = decision.finding if decision.skip or decision.retest else None
            if feared and feared.effect.bad:
                yield self._claim(feared.effect, observation.trial)
            elif observation.trial.forced:
                yield self._claim(Effect.SLOWER, observation.trial)

    def _is_from(self, trial: Trial, event: Evidence) -> bool:
        origin = (self.run_id, self.cell.model, trial.hypothesis)
        # A resumed search can go on to its end, which is news of a trial that is known already.
        news = not self.cell.disturbed and _best_within(trial) not in (None, event.best_within)
        return (event.run, event.model, event.hypothesis) == origin and not news

    def _is_news(self, finding: Finding, status: Standing, trial: Trial) -> bool:
        """A win that every night repeats must not make every night write."""
        rebound = finding.bound_to != self._binding(finding, status, trial)
        changed = (status, _action(finding, trial)) != (finding.status, finding.action)
        known = [
            event.best_within for event in finding.evidence if event.inputs == self.cell.inputs
        ]
        crowned = _best_within(trial) not in (None, *known)
        return changed or not finding.evidence or trial.forced or rebound or crowned

    def _claim(self, effect: Effect, trial: Trial) -> Finding:
        cell = self.cell
        action = Action.SKIP if effect.bad else Action.TRY_FIRST
        # The baseline always runs, and a plan cannot see the version of another runtime.
        idle = not trial.flags or trial.versions is not None
        origin = (self.run_id, self.device.machine, cell.model, trial.hypothesis, str(effect))
        return Finding(
            id=new_id(cell.target, *origin, cell.dims),
            status=Standing.OBSERVED,
            effect=effect,
            action=Action.NONE if idle else action,
            flags=trial.flags,
            scope=ModelScope(fingerprint=cell.fingerprint),
            summary=f"Feared for {cell.model} {_with(trial.flags)}: {effect}.",
            source=f"run {self.run_id}",
            model=Subject(name=cell.model, architecture=cell.architecture, tags=cell.tags),
        )

    def _record(self, finding: Finding, status: Standing, observation: Observation) -> Finding:
        trial = observation.trial
        seen = f"{self.cell.model} {observation.seen} {_with(trial.flags)}."
        against = f" Forced against {trial.pruned_by}." if trial.forced and trial.pruned_by else ""
        said = filter(None, (trial.reason, trial.cause) if observation.shows else ())
        detail = "".join(f" {text}" for text in said)
        limits = None if observation.doubtful else _best_within(trial)
        event = Evidence(
            date=now(),
            status=status,
            note=seen + detail + against,
            run=self.run_id,
            model=self.cell.model,
            hypothesis=trial.hypothesis,
            machine=self.device.machine or None,
            versions=trial.versions or self.device.versions,
            best_within=limits,
            inputs=None if limits is None else self.cell.inputs,
            **({} if self.device.state is State.EMULATED or self.cell.void else _figures(trial)),
        )
        return finding.after(event).replace(
            summary=seen if finding.effect is observation.shows else finding.summary,
            action=_action(finding, trial),
            bound_to=self._binding(finding, status, trial),
        )

    def _binding(self, finding: Finding, status: Standing, trial: Trial) -> Binding:
        """A range stands for as long as nothing casts doubt on it."""
        binding = _bound_to(self.cell, finding.effect, trial.flags)
        binding = binding.replace(
            emulated=binding.emulated or trial.emulated, other_versions=trial.versions
        )
        releases = finding.bound_to and finding.bound_to.releases
        stands = finding.status is status is Standing.CONFIRMED
        return binding.within(releases) if releases and stands else binding


def _bound_to(cell: Cell, effect: Effect, flags: tuple[str, ...]) -> Binding:
    assert cell.device
    other = cell.objective is not Objective.LATENCY and not effect.is_fault
    return Binding(
        device=cell.device.name,
        emulated=cell.device.state is State.EMULATED,
        runtime=cell.device.runtime,
        versions=cell.device.versions | recipe_versions(cell.baseline_flags + flags),
        baseline_flags=cell.baseline_flags,
        dims=cell.dims,
        content=cell.content if effect.is_fault else None,
        inputs=cell.inputs if effect.is_fault else None,
        objective=cell.objective if other else None,
        pace_ms=None if effect.is_fault else cell.pace_ms,
        timeout_s=cell.timeout_s if effect is Effect.HANGS else None,
    )


def _next_status(finding: Finding, observation: Observation) -> Standing | None:
    if finding.effect is not observation.shows:
        disproved = finding.effect in observation.rules_out or (
            observation.clears and finding.effect.bad
        )
        return Standing.REFUTED if disproved else None
    if observation.doubtful:
        return None if finding.evidence else Standing.OBSERVED
    # A compiler is deterministic, so a second run reproduces its fallback.
    again = observation.shows is Effect.FALLBACK and finding.evidence
    if observation.reproduced or again or finding.status is Standing.CONFIRMED:
        return Standing.CONFIRMED
    return Standing.OBSERVED


def _action(finding: Finding, trial: Trial) -> Action:
    ruled_out = finding.action is Action.TRY_FIRST and is_too_inaccurate(trial)
    return Action.NONE if ruled_out else finding.action


def _best_within(trial: Trial) -> tuple[str, ...] | None:
    return trial.search.best_within if trial.search else None


def _with(flags: Sequence[str]) -> str:
    return f"with {' + '.join(flags)}" if flags else "in its baseline"


def _figures(trial: Trial) -> dict[str, object]:
    medians = trial.session_medians_ms + trial.extra_medians_ms or None
    return {"ratio": trial.ratio, "ratio_ci": trial.ratio_ci, "session_medians_ms": medians}
