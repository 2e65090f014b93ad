"""How often verdicts are false, how often a true 5% is found, and how true the medians are.

    python scripts/bench_verdicts.py [quiet] [bursty] [medians] [--sweeps N]

Real workers, at the default 3 x 500 iterations. Exits with 1 if a goal is missed.
"""

import argparse
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from statistics import median

import numpy as np
import onnx

from sweep.models.inputs import make_inputs
from sweep.protocol import Protocol
from sweep.stats import DIFFERENT, Judgement, Verdict, is_beyond
from sweep.timing.session import Arm, interleave
from sweep.timing.timer import Timer
from sweep.timing.verdicts import BASELINE, CONTROL, measure
from sweep.worker.job import Job

PROTOCOL = Protocol()
TWINS, SLOWED = 5, 2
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


def chain(folder: Path, width: int, layers: int) -> Arm:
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
    return Arm(BASELINE, Job(path, path.with_suffix(".npz")), folder / "log")


def sweep(baseline: Arm, rivals: list[Arm]) -> list[Judgement]:
    """Judged as if each rival were the only one: no correction for their number helps."""
    arms = {str(index): replace(arm, name=str(index)) for index, arm in enumerate(rivals)}
    timer = Timer((baseline, replace(baseline, name=CONTROL)), arms, PROTOCOL)
    judgements = measure(list(arms), timer.session, PROTOCOL, comparisons=1).judgements
    return [judgements[name] for name in arms]


def one_after_another(arm: Arm, protocol: Protocol = PROTOCOL) -> float:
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


def verdicts(folder: Path, sweeps: int, bursty: bool) -> bool:
    baseline, slowed = chain(folder, 96, LAYERS), chain(folder, 96, LAYERS + 1)
    twins, slows, naive = [], [], []
    with bursty_load() if bursty else nullcontext():
        for _ in range(sweeps):
            found = sweep(baseline, [baseline] * TWINS + [slowed] * (0 if bursty else SLOWED))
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
    apart = sum(is_beyond(ratio, PROTOCOL.threshold) for ratio in naive)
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
            session = interleave(
                [arm, replace(arm, name=CONTROL)], [], protocol, rng, lambda _: None
            )
            ours = median(session.timings[BASELINE].samples_ms)
            ratios.append(ours / one_after_another(arm, protocol))
        low, middle, high = np.percentile(ratios, [25, 50, 75]) - 1
        print(f"{run_ms:.3g} ms: {middle:+.1%} (quartiles {low:+.1%} to {high:+.1%})")
        met &= abs(middle) <= 0.03
    return met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("parts", nargs="*", default=["quiet", "bursty", "medians"])
    parser.add_argument("--sweeps", type=int, default=20, metavar="N")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        parts = {
            "quiet": lambda: verdicts(Path(name), args.sweeps, bursty=False),
            "bursty": lambda: verdicts(Path(name), args.sweeps, bursty=True),
            "medians": lambda: medians(Path(name), args.sweeps),
        }
        met = [parts[part]() for part in args.parts]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
