"""The power, the false verdicts and the cost of a default sweep, at 3 x 500 and with auto.

    python scripts/dev.py bench power [--cells N] [--run-ms MS] [--noise SD ...]

Only the workers are simulated: sessions end and trials are judged by the product's own rules.
Exits with 1 if more than 1 cell in 100 has a false verdict.
"""

import argparse
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from sweep.evaluate.protocol import Protocol, lead_in
from sweep.evaluate.status import BASELINE, CONTROL
from sweep.evaluate.timing.meter import PROCESS_S
from sweep.evaluate.timing.session import Session, Timing, has_enough
from sweep.evaluate.timing.verdicts import Verdicts, measure
from sweep.stats import DIFFERENT, FAMILY_ALPHA, Verdict

PROTOCOLS = {"3 x 500": Protocol(), "auto": Protocol(iterations="auto")}
TWINS = {f"twin{index}": 1.0 for index in range(10)}
GAIN = 0.95


@dataclass(frozen=True)
class Machine:
    """Its noises are standard deviations of the logarithm of a latency."""

    run_ms: float = 30.0
    process: float = 0.018
    """Stays with a process for as long as it lives."""
    block: float = 0.01
    run: float = 0.03
    stalls: float = 0.05
    """The share of blocks that another program slows, by 30% on average."""

    def cell(
        self, truths: Mapping[str, float], protocol: Protocol, rng: np.random.Generator
    ) -> tuple[Verdicts, float]:
        """The verdicts on trials with these true ratios, and the seconds that they took."""

        def time_session(names: Sequence[str], _short: bool) -> list[Session]:
            references = [self._timing(1.0, protocol, rng) for _ in (BASELINE, CONTROL)]
            trials = {name: self._timing(truths[name], protocol, rng) for name in names}
            for each in trials.values():
                del each.blocks[_rounds_taken(each, references, protocol) :]
            for each in references if trials else ():
                del each.blocks[max(len(trial.blocks) for trial in trials.values()) :]
            return [Session({BASELINE: references[0], CONTROL: references[1], **trials})]

        outcome = measure(list(truths), time_session, protocol)
        timings = [timing for series in outcome.series.values() for timing in series.timings]
        return outcome, sum(self._cost_s(timing, protocol) for timing in timings)

    def _timing(self, truth: float, protocol: Protocol, rng: np.random.Generator) -> Timing:
        """A block is stored as its median alone, which is all that a verdict reads."""
        sizes = protocol.blocks(self.run_ms)
        rounds = len(sizes)
        logs = np.median(rng.normal(0, self.run, (rounds, sizes[-1])), axis=1)
        logs += rng.normal(0, self.process) + rng.normal(0, self.block, rounds)
        logs += (rng.random(rounds) < self.stalls) * rng.exponential(0.3, rounds)
        return Timing(blocks=(self.run_ms * truth * np.exp(logs))[:, None].tolist())

    def _cost_s(self, timing: Timing, protocol: Protocol) -> float:
        spared = protocol.blocks(self.run_ms)[len(timing.blocks) :]
        spared_s = (sum(spared) + len(spared) * lead_in(self.run_ms)) * self.run_ms / 1000
        return PROCESS_S + protocol.session_s(self.run_ms) - spared_s


def _rounds_taken(trial: Timing, references: Sequence[Timing], protocol: Protocol) -> int:
    def enough(rounds: int) -> bool:
        ours, *theirs = (Timing(blocks=each.blocks[:rounds]) for each in (trial, *references))
        return has_enough(ours, theirs, protocol)

    return next(filter(enough, range(1, len(trial.blocks))), len(trial.blocks))


def figures(machine: Machine, protocol: Protocol, cells: int) -> dict[str, float]:
    """From cells of ten copies of the baseline, and as many in which one trial gains 5%."""
    rng = np.random.default_rng(0)
    idle = [machine.cell(TWINS, protocol, rng) for _ in range(cells)]
    twins = [[outcome.judgements[name] for name in TWINS] for outcome, _ in idle]
    truths = {**dict(list(TWINS.items())[2:]), "gain": GAIN, "edge": 1 + protocol.threshold}
    mixed = [machine.cell(truths, protocol, rng)[0].judgements for _ in range(cells)]
    each = [found for cell in twins for found in cell]
    gains = [cell["gain"] for cell in mixed]
    shares = {
        "cells with a false verdict": [any(j.verdict in DIFFERENT for j in c) for c in twins],
        "void cells": [outcome.void is not None for outcome, _ in idle],
        "copies that read same": [found.verdict is Verdict.SAME for found in each],
        "a true 3% that reads same": [cell["edge"].verdict is Verdict.SAME for cell in mixed],
        "a true 5% found": [found.verdict is Verdict.FASTER for found in gains],
        "intervals that hold 1": [j.ci is not None and j.ci[0] <= 1 <= j.ci[1] for j in each],
        "intervals that hold the 5%": [
            j.ci is not None and j.ci[0] <= GAIN <= j.ci[1] for j in gains
        ],
    }
    seconds = float(np.mean([seconds for _, seconds in idle]))
    return {**{label: float(np.mean(hits)) for label, hits in shares.items()}, "seconds": seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--cells", type=int, default=1000, metavar="N")
    parser.add_argument("--run-ms", type=float, default=30.0, metavar="MS")
    parser.add_argument("--noise", type=float, nargs="+", default=[0.018, 0.03], metavar="SD")
    args = parser.parse_args()
    met = True
    for noise in args.noise:
        for name, protocol in PROTOCOLS.items():
            found = figures(Machine(args.run_ms, noise), protocol, args.cells)
            print(f"{name}, {noise:.1%} between processes: {found.pop('seconds'):.0f} s a cell")
            print(*(f"  {label}: {share:.1%}" for label, share in found.items()), sep="\n")
            met &= found["cells with a false verdict"] <= FAMILY_ALPHA
    sys.exit(not met)


if __name__ == "__main__":
    main()
