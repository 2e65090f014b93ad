"""A made-up model and device, whose trials are computed instead of run."""

import math
import random
from dataclasses import dataclass, field

from sweep.build.variant import Layer
from sweep.check.accuracy.limits import parse_limits
from sweep.check.accuracy.record import Accuracy
from sweep.check.placement import Placement
from sweep.results.records import Searched, Trial
from sweep.search.leaderboard import Leaderboard
from sweep.search.space import Space
from sweep.search.stages import next_round
from sweep.targets import CPU

W8A8, DYNAMIC = "precision=w8a8", "precision=int8_dynamic"


def accuracy(cosine, limits, held_out=False):
    half = (1 - cosine) / 50
    return Accuracy(
        cosine=cosine,
        error=math.sqrt(2 * (1 - cosine)),
        intervals={"cosine": (cosine - half, cosine + half)},
        samples=80,
        held_out=held_out,
        meets=all(limit.room(cosine) >= 0 for limit in limits) if limits else None,
        origin="samples",
    )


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

    def space(self, target=CPU, **more):
        recipes = [(flag,) for flag in self.ratios if flag.startswith("precision=")]
        levers = [(f,) for f in self.ratios if not f.startswith(("precision=", "quant."))]
        parts = {"levers": lambda _: levers, "layers": lambda _: self.layers, "recipes": recipes}
        return Space(target, **parts | more)

    def truth(self, flags):
        """The latency over the baseline's, and the cosine."""
        names = {flag.partition("=")[2] for flag in flags if flag.startswith("quant.keep_")}
        kept = [layer for layer in self.layers if layer.name in names]
        ratio, loss = 1.0, 0.0
        for flag in (flag for flag in flags if flag.startswith("precision=")):
            ratio = self.ratios[flag] + (1 - self.ratios[flag]) * sum(each.cost for each in kept)
            loss = self.losses[flag] * max(0, 1 - sum(each.harm for each in kept))
        for flag in (flag for flag in flags if not flag.startswith("precision=")):
            ratio, loss = ratio * self.ratios.get(flag, 1), loss * self.losses.get(flag, 1)
        return ratio, 1 - loss

    @property
    def limits(self):
        return parse_limits(self.limit or ())

    def trial(self, name, flags):
        ratio, cosine = self.truth(flags)
        ratio *= math.exp(random.Random(f"{self.seed}{flags}").gauss(0, self.noise) * bool(flags))
        on_cpu = {op: 1 for flag, op in self.fallback.items() if flag not in flags}
        return Trial(
            model="m",
            target="cpu",
            hypothesis=name,
            flags=flags,
            status="timed",
            ratio=ratio,
            accuracy=accuracy(cosine, self.limits),
            placement=Placement(partitions=1, fallback_ops=on_cpu),
            search=Searched(ratio=ratio),
        )

    def play(self, space=None, trials=(), rounds=200):
        space, trials = space or self.space(), list(trials) or [self.trial("baseline", ())]
        for _ in range(rounds):
            if (asked := next_round(space, Leaderboard(tuple(trials), self.limits))) is None:
                break
            for flags in asked.hypotheses:
                trials.append(self.trial(f"h_{len(trials)}", flags))
        return Leaderboard(tuple(trials), self.limits)


def even_layers(harms, costs=None):
    costs = costs or [1] * len(harms)
    return tuple(
        Layer(f"layer{index}", "Conv", harm / sum(harms), cost / sum(costs))
        for index, (harm, cost) in enumerate(zip(harms, costs, strict=True))
    )
