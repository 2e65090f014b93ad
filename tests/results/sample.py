"""Made-up runs."""

import json
import random

from sweep.evaluate.placement import Placement
from sweep.files import safe_name
from sweep.results.records import Alarm, Cell, Champion, KnowledgeChange, Results, Run, Trial
from sweep.results.store import write_results
from sweep.targets.device import Device, State

DEVICE = Device(state="real", name="Chip 1", machine="lab-1", versions={"onnxruntime": "1.24.4"})
EMULATOR = DEVICE.replace(state=State.EMULATED)
NO_OPT = ("opt_level=disable",)


def cell(model="net", target="cpu", **fields):
    known = {"fingerprint": f"graph-of-{model}", "content": "weights-1", "architecture": "cnn"}
    return Cell(model=model, target=target, **(known | {"device": DEVICE} | fields))


def trial(place, hypothesis, flags=(), status="timed", **fields):
    where = {"model": place.model, "target": place.target}
    return Trial(**where, hypothesis=hypothesis, flags=flags, status=status, **fields)


def timed(place, hypothesis="h_no_opt", flags=NO_OPT, ratio=1.4, ms=10.0, **fields):
    verdict = "same" if abs(ratio - 1) < 0.03 else "slower" if ratio > 1 else "faster"
    measured = {
        "ratio": ratio,
        "ratio_ci": (ratio * 0.985, ratio * 1.015),
        "median_ms": ms * ratio,
        "session_medians_ms": (ms * ratio,) * 3,
        "verdict": None if hypothesis == "baseline" else verdict,
        "confirmed": verdict != "same",
        "placement": Placement(partitions=1, on_target=40),
    }
    return trial(place, hypothesis, flags, **(measured | fields))


def run(day=1, models=("net",), ms=10.0, **fields):
    """A night with a gain, a regression, a crash and a skip for each model."""
    cells = [cell(model, seeded_weights=True) for model in models]
    trials = [
        row
        for place in cells
        for row in (
            timed(place, "baseline", (), 1.0, ms),
            timed(place, "control", (), 1.002, ms),
            timed(place, "h_threads", ("threads=2",), 0.8, ms),
            timed(place, ms=ms),
            trial(place, "h_gelu", ("gelu_fusion",), "crashed", reason="Exit 3.", log_tail="boom"),
            trial(place, "h_opset21", ("opset=21",), "skipped", reason="cpu-001 says no."),
        )
    ]
    best = {
        "recommended": True,
        "flags": ("threads=2",),
        "ratio": 0.8,
        "ratio_ci": (0.79, 0.81),
        "median_ms": ms * 0.8,
    }
    head = {"id": f"202601{day:02}-020000-000abcd", "started": f"2026-01-{day:02}T02:00:00Z"}
    return Results(
        run=Run(**(head | {"complete": True} | fields)),
        trials=trials,
        cells=cells,
        champions=[
            Champion(model=c.model, target="cpu", path="champions/net.cpu/model/net.onnx", **best)
            for c in cells
        ],
    )


def troubled(name="net"):
    """A night with all that can need attention, where `name` stands in every free text."""
    results, wrong = run(9, (name,), catalog=name, warnings=(name,)), cell("wrong")
    where = {"model": name, "target": "cpu"}
    alarm = Alarm(**where, subject="baseline", cause="model", confirmed=True, ratio=2, summary=name)
    return results.replace(
        cells=(*results.cells, cell("lost", error=f"Cannot read {name}."), wrong),
        trials=(
            *results.trials,
            timed(results.cells[0], name, ("threads=1",)),
            trial(wrong, "baseline", status="wrong_output", reason=name, log_tail=name),
        ),
        champions=(
            *results.champions,
            Champion(
                **where, flags=("precision=w8a8",), ratio=0.5, exact=False, precision_loss=0.02
            ),
        ),
        alarms=(alarm, alarm.replace(subject="champion", confirmed=False, cause="noise")),
        learned=(KnowledgeChange(target="cpu", finding="cpu-1", status="confirmed", summary=name),),
    )


def store(root, results):
    """Write a run with its samples, and return its folder."""
    folder, rng = root / "results" / results.run.id, random.Random(0)
    write_results(folder, results)
    (folder / "samples").mkdir(exist_ok=True)
    for place in results.cells:
        samples = {
            t.hypothesis: [
                [ms * rng.gauss(1, 0.02) for _ in range(50)] for ms in t.session_medians_ms
            ]
            for t in results.trials
            if (t.model, t.target) == (place.model, place.target)
        }
        file = folder / "samples" / f"{safe_name(place.model)}.{place.target}.json"
        file.write_text(json.dumps({"format": 1, "hypotheses": samples}), encoding="utf-8")
    return folder
