"""A made-up model and device, whose observations are computed. The loop and the rest are real."""

import math
import random
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

from sweep.device.job import Job
from sweep.evaluate.accuracy.limits import parse_limits
from sweep.evaluate.accuracy.record import Accuracy
from sweep.evaluate.candidate import Candidate, Facts, Hypothesis, Rejection
from sweep.evaluate.estimate import in_milliseconds
from sweep.evaluate.placement import Placement
from sweep.evaluate.protocol import Protocol
from sweep.evaluate.scoring import Part, Scored
from sweep.evaluate.status import Origin, Status
from sweep.evaluate.timing.meter import Estimator
from sweep.evaluate.timing.readings import Cost, Figures, Measurement, Reading
from sweep.study import observations as ask
from sweep.study.journal import Journal
from sweep.study.loop import study
from sweep.study.plan import Configuration
from sweep.study.select import Ranking, Rules
from sweep.study.strategies.search import Space, search
from sweep.study.strategies.steps import Choices
from sweep.targets import CPU
from sweep.targets.detect import Connection
from sweep.targets.device import Device
from sweep.targets.qnn_npu import RATES
from sweep.transform.variant import Layer

W8A8, DYNAMIC = "precision=w8a8", "precision=int8_dynamic"
_JOB, _CONNECTION = Job(Path("m.onnx")), Connection(CPU, Device(state="real"))


@dataclass
class World:
    ratios: dict
    """What each flag multiplies the latency by."""
    losses: dict = field(default_factory=dict)
    """1 - cosine of a precision, and the factor on it of any other flag."""
    layers: tuple = ()
    limit: str | None = None
    noise: float = 0.0
    fallback: dict = field(default_factory=dict)
    """The operator that stays on the CPU without a flag."""
    seed: int = 0
    held_out: dict = field(default_factory=dict)
    """What the held-out samples say of some flags, in place of the truth."""
    unconfirmed: tuple = ()
    """The flags whose gain fresh sessions do not show."""
    cycles: dict | None = None
    """By flags. With these it is a preflight."""
    baseline_flags: tuple = ()
    on_cpu_ms: float = 1.0
    """What a node that falls back takes."""
    idle: tuple = ()
    """The flags that leave the graph as it is."""
    wrong_on_device: tuple = ()

    @property
    def limits(self):
        return parse_limits(self.limit or ())

    @property
    def rules(self):
        return Rules(self.limits)

    def space(self, target=CPU, **more):
        def configure(flags, _journal):
            return Configuration(" + ".join(flags), flags, proposed=True)

        def acting(flags):
            has_recipe = any(f.startswith("precision=") for f in (*flags, *self.baseline_flags))
            return tuple(flag for flag in flags if has_recipe or not flag.startswith("quant."))

        recipes = [(flag,) for flag in self.ratios if flag.startswith("precision=")]
        return Space(target, Choices(self.rules, configure, acting), **{"recipes": recipes} | more)

    def truth(self, flags):
        """The latency over the baseline's, and the cosine."""
        names = {flag.partition("=")[2] for flag in flags if flag.startswith("quant.keep_")}
        kept = [layer for layer in self.layers if layer.name in names]
        ratio, loss = 1.0, 0.0
        for flag in (flag for flag in flags if flag.startswith("precision=")):
            gain = self.ratios.get(flag, 1)
            ratio = gain + (1 - gain) * sum(each.cost for each in kept)
            loss = self.losses.get(flag, 0) * max(0, 1 - sum(each.harm for each in kept))
        for flag in (flag for flag in flags if not flag.startswith("precision=")):
            ratio, loss = ratio * self.ratios.get(flag, 1), loss * self.losses.get(flag, 1)
        return ratio, 1 - loss

    def scored(self, cosine, held_out=False, **changes):
        half, misses = (1 - cosine) / 50, any(limit.room(cosine) < 0 for limit in self.limits)
        accuracy = Accuracy(
            cosine=cosine,
            error=math.sqrt(2 * (1 - cosine)),
            intervals={"cosine": (cosine - half, cosine + half)},
            samples=80,
            held_out=held_out,
            meets=False if misses else (held_out and bool(self.limits)) or None,
            origin="samples",
        )
        return Scored(accuracy.replace(**changes), misses)

    def candidate(self, name, flags, on_device=False):
        on_cpu = {op: 1 for flag, op in self.fallback.items() if flag not in flags}
        facts = Facts(placement=Placement(partitions=1, fallback_ops=on_cpu))
        whole = (*(f for f in self.baseline_flags if "precision" not in "".join(flags)), *flags)
        found = Candidate(Hypothesis(name, flags), _JOB, _JOB, _CONNECTION, Path(), facts, whole)
        if cycles := (self.cycles or {}).get(flags):
            quantized = any(flag.startswith("precision=w8a") for flag in whole)
            estimate = in_milliseconds(RATES, cycles, quantized, 1, self.on_cpu_ms * len(on_cpu))
            return replace(found, estimate=estimate, simulated=bool(flags) and not on_device)
        return found

    def observe(self, request, journal, _asked=None):
        return ask.Observation(request, self._outcome(request, journal))

    def _outcome(self, request, journal):
        flags = {name: entry.flags for name, entry in journal.entries.items()}
        match request:
            case ask.Check(configuration) if twin := self._twin(configuration, journal):
                own = self.candidate(configuration.name, configuration.flags)
                return Rejection(Status.NO_OP, "Same.", same_as=twin.name, twin=own)
            case ask.Check(configuration):
                return self.candidate(configuration.name, configuration.flags)
            case ask.CheckOnDevice(name) if flags[name] in self.wrong_on_device:
                return Rejection(Status.WRONG_OUTPUT, "Wrong.", origin=Origin.FLAG)
            case ask.CheckOnDevice(name):
                return self.candidate(name, flags[name], on_device=True)
            case ask.Score(name, part):
                own = self.scored(self.truth(flags[name])[1], part is Part.HELD_OUT)
                return self.held_out.get(flags[name], own) if part is Part.HELD_OUT else own
            case ask.Race(leader, names):
                return self._measured(journal, leader, names)
            case ask.Time(names):
                return self._measured(journal, journal.baseline.name, names)
            case ask.Confirm(name):
                found = self._measured(journal, journal.baseline.name, [name])
                own = replace(found.readings[name], gains=flags[name] not in self.unconfirmed)
                return replace(found, readings={**found.readings, name: own})
            case ask.ListChanges():
                return tuple(
                    (f,) for f in self.ratios if not f.startswith(("precision=", "quant."))
                )
            case ask.RankLayers():
                return self.layers

    def _twin(self, configuration, journal):
        def acting(flags):
            return set(flags) - set(self.idle)

        alike = (e for e in journal.passed if acting(e.flags) == acting(configuration.flags))
        return next(alike, None) if self.idle else None

    def _measured(self, journal, leader, names):
        first, *others = (journal.entries[name].candidate for name in (leader, *names))
        if self.cycles is not None:
            meter = Estimator(SimpleNamespace(protocol=Protocol()))
            return meter.race(journal.baseline.candidate, first, others, False)

        def reading(each):
            ratio = self._seen(each.hypothesis.flags) / self._seen(first.hypothesis.flags)
            return Reading(Figures(Status.TIMED, ratio=ratio), Cost(0, ratio), gains=ratio < 0.97)

        return Measurement({each.name: reading(each) for each in (first, *others)})

    def _seen(self, flags):
        noise = random.Random(f"{self.seed}{flags}").gauss(0, self.noise) * bool(flags)
        return self.truth(flags)[0] * math.exp(noise)

    def journal(self, space=None, start=None, steps=1000, strategy=None):
        start, strategy = start or Journal(), strategy or partial(search, space or self.space())
        return [start, *islice(study(strategy, start, self.observe, lambda *_: 1e9), steps)][-1]

    def play(self, space=None):
        return Ranking(self.journal(space).passed, self.rules)


def even_layers(harms, costs=None):
    costs = costs or [1] * len(harms)
    return tuple(
        Layer(f"layer{index}", "Conv", harm / sum(harms), cost / sum(costs))
        for index, (harm, cost) in enumerate(zip(harms, costs, strict=True))
    )
