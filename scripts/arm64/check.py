"""Run every CPU recipe and every graph flag on ARM64's kernels, as a sweep checks them.

    python -m scripts.arm64.check DIR/python [rewrites] [recipes] [minilm]

DIR is that of `setup.sh`. Exits with 1 if a variant fails its check, or errs far more than the same
file does on this processor.
"""

import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from sweep.device.runtimes import DEFAULT
from sweep.evaluate.candidate import Hypothesis, Rejection
from sweep.evaluate.checks import check
from sweep.evaluate.expectation import with_reference
from sweep.evaluate.setup import Workers
from sweep.study.catalog import ModelEntry
from sweep.study.prepare import set_up
from sweep.study.task import CellTask
from sweep.targets.setup import add_runtime
from sweep.transform.flags.parse import parse_flags
from sweep.transform.flags.quant import PRECISIONS
from tests.transform.flags import graphs

RECIPES = [f"precision={precision}" for precision in PRECISIONS]
VARIED = [
    f"precision={precision} quant.{option}"
    for precision in ("w8a8", "int8_dynamic")
    for option in ("signed=0", "per_channel=0", "reduce_range=1")
]
FUSED = [f"self_attention_fusion precision={p}" for p in ("int8_dynamic", "w8a8", "w4")]
SENTENCES = """The train left before dawn.
She grows tomatoes on the roof.
Prices rose again in March.
Why is the sky blue?
He forgot his keys at work.
The bridge was closed for repairs.
Owls hunt at night.
Add the flour slowly.
"""
Case = tuple[ModelEntry, Sequence[str]]


def rewrites(folder: Path) -> Iterator[Case]:
    """Each flag on the graph that the tests make it change."""
    for flag, text in graphs.GRAPHS.items():
        if flag != "nchwc_transformer":  # Its layout is x86's own, and does not load on ARM64.
            yield ModelEntry("small", str(graphs.save(folder / flag, text))), [flag]


def recipes(_folder: Path) -> Iterator[Case]:
    for name in ("resnet-demo", "vit-demo"):
        yield ModelEntry(name, f"zoo:{name}"), ["", *RECIPES, *VARIED]


def minilm(folder: Path) -> Iterator[Case]:
    (samples := folder / "sentences.txt").write_text(SENTENCES, encoding="utf-8")
    entry = ModelEntry("MiniLM", "hf:Xenova/all-MiniLM-L6-v2", samples=samples)
    yield entry, ["", *RECIPES, *FUSED]


def failures(entry: ModelEntry, variants: Sequence[str], workers: Workers, folder: Path) -> int:
    task = CellTask(entry, "cpu", baseline=("runtime=arm", "threads=1"))
    setup, count = with_reference(set_up(task, folder), workers), 0
    for words in variants:
        found = check(setup, workers, Hypothesis("variant", parse_flags(words.split())))
        if isinstance(found, Rejection):
            is_bad, said = True, f"{found.status}: {found.reason}"
        else:
            jobs = found.job, replace(found.job, runtime=DEFAULT)
            outputs = (workers.inspector.inspect(job).outputs[0] for job in jobs)
            arm, here = (setup.reference.error(each) or 0 for each in outputs)
            is_bad, said = arm > 1.5 * here + 0.005, f"error {arm:.3g}, and here {here:.3g}"
        print(f"{'FAILED' if is_bad else 'ok':6} {entry.name} {words}: {said}", flush=True)
        count += is_bad
    return count


def main(python: str, *wanted: str) -> int:
    parts = {part.__name__: part for part in (rewrites, recipes, minilm)}
    with tempfile.TemporaryDirectory() as name, Workers(folder := Path(name), 1800) as workers:
        os.environ["SWEEP_DATA_DIR"] = name
        add_runtime("arm", python)
        cases = (case for part in wanted or parts for case in parts[part](folder))
        return min(1, sum(failures(*case, workers, folder) for case in cases))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if sys.argv[1:] else __doc__)
