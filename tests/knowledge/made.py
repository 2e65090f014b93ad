"""Made-up findings, and short ways to teach and to ask a workspace."""

import json

from sweep.knowledge.learn import learn_all
from sweep.knowledge.matching import decide
from sweep.knowledge.records import Finding
from sweep.knowledge.store import read_findings, read_layer
from tests.results.sample import DEVICE, NO_OPT, cell, timed

NEW_RUNTIME = DEVICE.replace(versions={"onnxruntime": "1.25.0"})
CLAIM = {
    "id": "cpu-900",
    "status": "reported",
    "effect": "slower",
    "action": "skip",
    "flags": list(NO_OPT),
    "scope": {},
    "summary": "Slow.",
    "source": "A colleague.",
    "evidence": [],
}


def finding(**fields):
    return Finding(**(CLAIM | fields))


def write(space, *claims, target="cpu"):
    file = space.knowledge / f"{target}.json"
    file.parent.mkdir(parents=True, exist_ok=True)
    document = {"format": 1, "target": target, "findings": [CLAIM | claim for claim in claims]}
    file.write_text(json.dumps(document), encoding="utf-8")
    return file


def learn(space, run, place, trials):
    return learn_all(space, run, [(place, trials)])


def teach(space, place=None, run="run-1", **fields):
    """Learn from one timed trial, and return the statuses that changed."""
    place = place or cell()
    trials = [timed(place, "baseline", (), 1.0), timed(place, **fields)]
    return [change.status for change in learn(space, run, place, trials)]


def ask(space, place=None, flags=NO_OPT):
    place = place or cell()
    return decide(read_findings(space, place.target), place, flags)


def own(space, target="cpu"):
    return read_layer(space, target).findings
