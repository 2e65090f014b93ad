"""`sweep knowledge why`: a dry run for one model, with the findings behind its skips."""

from dataclasses import replace

from sweep.analysis.analyze import analyze
from sweep.errors import ModelError
from sweep.knowledge.why import Why, explain
from sweep.lab.api import perform
from sweep.lab.request import Request
from sweep.results.cells import cell_results
from sweep.results.records import Cell
from sweep.targets import installed_targets
from sweep.targets.device import State


def why(request: Request) -> list[Why]:
    targets = request.targets or ([] if request.catalog else [*installed_targets()])
    plan = cell_results(perform(replace(request, targets=targets, dry_run=True)))
    found = [explain(request.workspace, _described(each.cell), each.trials) for each in plan]
    if found and all(each.cell.error for each in found):
        raise ModelError(found[0].cell.error)
    return found


def _described(cell: Cell) -> Cell:
    """A run does not read the model for a target that is absent, but the question still stands."""
    if cell.device is None or cell.device.state is not State.ABSENT:
        return cell
    found = analyze(cell.source, targets=[cell.target])
    skips = (f"The analyzer skips {f}: {text}" for f, text in found.skip_sets[cell.target].items())
    return cell.replace(
        fingerprint=found.fingerprint,
        architecture=str(found.architecture),
        tags=found.tags,
        error=None,
        warnings=(f"This machine lacks {cell.target}; there, the following would hold.", *skips),
    )
