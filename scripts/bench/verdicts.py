"""How often verdicts are false, how often a true 5% is found, and how true the medians are.

    python scripts/dev.py bench verdicts [quiet] [bursty] [medians] [auto] [double]
                                         [--sweeps N] [--iterations N|auto] [--threads N]

Real workers. `quiet` and `bursty` count verdicts at the given iterations, 500 by default. `auto`
times a sweep of a 30 ms model with both protocols, and `double` the confirmation of a factor of two
on a 15 ms model. Exits with 1 if a goal is missed.
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from statistics import median

import numpy as np
import onnx

from sweep.device.job import Job
from sweep.evaluate.candidate import Candidate, Hypothesis
from sweep.evaluate.protocol import Protocol
from sweep.evaluate.status import BASELINE, CONTROL
from sweep.evaluate.timing.session import interleave
from sweep.evaluate.timing.timer import Timer
from sweep.evaluate.timing.verdicts import measure
from sweep.stats import DIFFERENT, Judgement, Verdict, is_beyond
from sweep.targets import CPU
from sweep.targets.detect import detect
from sweep.workload.inputs import make_inputs

FIXED, AUTO = Protocol(), Protocol(iterations="auto")
TWINS, SLOWED = 5, 2
SLOW_MS, DOUBLE_MS, DOUBLE_GOAL_S = 30, 15, 5
LAYERS, TRUE_RATIO = 20, 21 / 20
SIZES = ((64, 16), (128, 30), (384, 20), (768, 24))  # Width and layers: 100 µs to 100 ms.
BURSTS = """
import random, time
random.seed(0)
while True:
    end = time.perf_counter() + random.expovariate(1 / 0.3)
    while time.perf_counter() < end: pass
    time.sleep(random.expovariate(1 / 0.6))
"""
PLAIN_LOOP = """
import statistics, sys, time, numpy, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
feed, times = {"t0": numpy.load(sys.argv[2])["arr_0"]}, []
for _ in range(int(sys.argv[3]) + int(sys.argv[4])):
    start = time.perf_counter()
    session.run(None, feed)
    times.append(time.perf_counter() - start)
print(1000 * statistics.median(times[int(sys.argv[3]):]))
"""


def chain(folder: Path, width: int, layers: int, threads: int | None = None) -> Candidate:
    """Equal layers that share one weight, so that latency is in proportion to their number."""
    shape = f"float[{width}, {width}]"
    body = " ".join(f"t{i + 1} = MatMul(t{i}, w)" for i in range(layers))
    model = onnx.parser.parse_model(
        f'<ir_version: 9, opset_import: ["" : 17]> g ({shape} t0) => ({shape} t{layers}) {{{body}}}'
    )
    rotation = np.linalg.qr(np.random.default_rng(0).standard_normal((width, width)))[0]
    model.graph.initializer.append(onnx.numpy_helper.from_array(rotation.astype("f"), "w"))
    path = folder / f"{width}x{layers}.onnx"
    onnx.save(model, path)
    make_inputs(model).save(path.with_suffix(".npz"))
    job = Job(path, path.with_suffix(".npz"), threads=threads)
    return Candidate(Hypothesis(BASELINE), job, job, detect(CPU), folder / "log")


def named(candidate: Candidate, name: str) -> Candidate:
    return replace(candidate, hypothesis=Hypothesis(name))


def timer_of(baseline: Candidate, rivals: list[Candidate], protocol: Protocol) -> Timer:
    trials = {str(index): named(rival, str(index)) for index, rival in enumerate(rivals)}
    return Timer((baseline, named(baseline, CONTROL)), trials, protocol)


def sweep(baseline: Candidate, rivals: list[Candidate], protocol: Protocol) -> list[Judgement]:
    """Corrected for the number of rivals, as in a real sweep."""
    timer = timer_of(baseline, rivals, protocol)
    judgements = measure(list(timer.trials), timer.session, protocol).judgements
    return [judgements[name] for name in timer.trials]


def one_after_another(arm: Candidate, protocol: Protocol = FIXED) -> float:
    job = arm.job
    command = [job.model, job.inputs, protocol.warmup, protocol.iterations]
    loop = [sys.executable, "-c", PLAIN_LOOP, *map(str, command)]
    return median(float(subprocess.check_output(loop)) for _ in range(protocol.sessions))


@contextmanager
def bursty_load() -> Iterator[None]:
    process = subprocess.Popen([sys.executable, "-c", BURSTS])
    try:
        yield
    finally:
        process.kill()


def verdicts(folder: Path, sweeps: int, protocol: Protocol, bursty: bool) -> bool:
    baseline, slowed = chain(folder, 96, LAYERS), chain(folder, 96, LAYERS + 1)
    twins, slows, naive = [], [], []
    with bursty_load() if bursty else nullcontext():
        for _ in range(sweeps):
            rivals = [baseline] * TWINS + [slowed] * (0 if bursty else SLOWED)
            found = sweep(baseline, rivals, protocol)
            twins += found[:TWINS]
            slows += found[TWINS:]
            first, *others = (one_after_another(baseline) for _ in range(TWINS + 1))
            naive += [other / first for other in others]
    false = sum(found.verdict in DIFFERENT for found in twins)
    hits = sum(found.verdict is Verdict.SLOWER for found in slows)
    truths = [(found, 1.0) for found in twins] + [(found, TRUE_RATIO) for found in slows]
    held = sum(found.ci[0] <= truth <= found.ci[1] for found, truth in truths if found.ci)
    print(f"{'Beside a bursty load' if bursty else 'Quiet'}:")
    print(f"  false verdicts: {false} of {len(twins)}; {errors([t.ratio for t in twins])}")
    apart = sum(is_beyond(ratio, protocol.threshold) for ratio in naive)
    print(f"  one after another, beyond 3%: {apart} of {len(naive)}; {errors(naive)}")
    print(f"  95% intervals that hold the truth: {held} of {len(truths)}")
    if slows:
        read = median(found.ratio for found in slows) - 1
        print(f"  a true 5% found: {hits} of {len(slows)}; read as {read:+.1%}")
    return false <= len(twins) / 100 and hits >= 0.9 * len(slows) and held >= 0.9 * len(truths)


def errors(ratios: list[float]) -> str:
    off = [abs(ratio - 1) for ratio in ratios]
    return f"median error {median(off):.1%}, worst {max(off):.1%}"


def medians(folder: Path, pairs: int) -> bool:
    """A session's median over a plain loop's, in alternation. Slow models get fewer runs."""
    met, rng = True, random.Random(0)
    for size in SIZES:
        arm = chain(folder, *size)
        run_ms = one_after_another(arm, Protocol(sessions=1, iterations=5, warmup=2))
        count = min(500, max(10, round(500 / run_ms)))
        protocol = Protocol(sessions=1, iterations=count, warmup=max(2, count // 10))
        ratios = []
        for _ in range(pairs):
            session = interleave([arm, named(arm, CONTROL)], [], protocol, rng, lambda: None)
            ours = median(session.timings[BASELINE].samples_ms)
            ratios.append(ours / one_after_another(arm, protocol))
        low, middle, high = np.percentile(ratios, [25, 50, 75]) - 1
        print(f"{run_ms:.3g} ms: {middle:+.1%} (quartiles {low:+.1%} to {high:+.1%})")
        met &= abs(middle) <= 0.03
    return met


def layers_for(folder: Path, run_ms: float, threads: int | None) -> int:
    """An even number of layers of width 384 that take about this long here."""
    probe, brief = chain(folder, 384, LAYERS, threads), Protocol(iterations=30, warmup=5)
    session = interleave([probe], [], brief, random.Random(0), lambda: None)
    return 2 * max(1, round(LAYERS * run_ms / median(session.timings[BASELINE].samples_ms) / 2))


def auto(folder: Path, sweeps: int, threads: int | None) -> bool:
    """Copies of the baseline, which cost auto the most. 3 x 500 gets a fifth of the sweeps."""
    baseline = chain(folder, 384, layers_for(folder, SLOW_MS, threads), threads)
    seconds, met = {}, True
    for protocol, count in ((AUTO, sweeps), (FIXED, max(1, sweeps // 5))):
        start = time.monotonic()
        found = [j for _ in range(count) for j in sweep(baseline, [baseline] * TWINS, protocol)]
        seconds[protocol.auto] = (time.monotonic() - start) / count
        false = sum(each.verdict in DIFFERENT for each in found)
        same = sum(each.verdict is Verdict.SAME for each in found)
        print(f"{protocol.iterations} iterations: {seconds[protocol.auto]:.0f} s a sweep")
        print(f"  of {len(found)} copies, {false} false verdicts and {same} same")
        print(f"  {errors([each.ratio for each in found])}", flush=True)
        met &= false <= len(found) / 100
    print(f"auto takes {seconds[True] / seconds[False]:.0%} of the time")
    return met and seconds[True] <= seconds[False] / 5


def double(folder: Path, sweeps: int, threads: int | None) -> bool:
    """It stops as a champion's confirmation does: once the corrected interval excludes 1."""

    def unsure(judged: Mapping[str, Judgement]) -> bool:
        interval = judged["0"].ci_corrected
        return not interval or interval[1] >= 1

    layers = layers_for(folder, DOUBLE_MS, threads)
    baseline, half = (chain(folder, 384, count, threads) for count in (layers, layers // 2))
    seconds, ratios, confirmed = [], [], 0
    for _ in range(sweeps):
        start = time.monotonic()
        timer = timer_of(baseline, [half], AUTO)
        judged = measure(["0"], timer.session, AUTO, wants_more=unsure).judgements
        seconds.append(time.monotonic() - start)
        ratios.append(judged["0"].ratio)
        confirmed += not unsure(judged)
    print(f"A factor of two, read as {1 / median(ratios):.2f}: {confirmed} of {sweeps} confirmed")
    print(f"  in {median(seconds):.1f} s (median), {max(seconds):.1f} s at most")
    return confirmed == sweeps and median(seconds) <= DOUBLE_GOAL_S


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument(
        "parts", nargs="*", default=["quiet", "bursty", "medians", "auto", "double"]
    )
    parser.add_argument("--sweeps", type=int, default=20, metavar="N")
    parser.add_argument("--iterations", default=FIXED.iterations, metavar="N|auto")
    parser.add_argument("--threads", type=int, metavar="N", help="for auto and double")
    args = parser.parse_args()
    protocol = Protocol(iterations=args.iterations)
    with tempfile.TemporaryDirectory() as name:
        parts = {
            "quiet": lambda: verdicts(Path(name), args.sweeps, protocol, bursty=False),
            "bursty": lambda: verdicts(Path(name), args.sweeps, protocol, bursty=True),
            "medians": lambda: medians(Path(name), args.sweeps),
            "auto": lambda: auto(Path(name), args.sweeps, args.threads),
            "double": lambda: double(Path(name), args.sweeps, args.threads),
        }
        met = [parts[part]() for part in args.parts]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
