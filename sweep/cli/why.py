"""`sweep knowledge why`."""

from typing import TYPE_CHECKING, Annotated

import typer

from sweep.cli.options import (
    DeviceOption,
    DimsOption,
    EpOption,
    JsonOption,
    ModelOption,
    TargetsOption,
    WorkspaceOption,
    one_model,
    parse_dims,
    print_json,
    target_names,
)
from sweep.errors import ModelError
from sweep.workspace import Workspace

if TYPE_CHECKING:
    from sweep.results.records import Cell


def command(
    argument: Annotated[str | None, typer.Argument(metavar="MODEL")] = None,
    model: ModelOption = None,
    targets: TargetsOption = None,
    ep: EpOption = None,
    device: DeviceOption = None,
    catalog: Annotated[
        str | None, typer.Option(metavar="NAME|FILE", help="Take the hypotheses from here.")
    ] = None,
    dims: DimsOption = None,
    workspace: WorkspaceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Explain every skip for a model, down to the evidence."""
    from sweep.knowledge.why import explain
    from sweep.lab.api import run
    from sweep.report.knowledge import print_why
    from sweep.targets import installed_targets

    plan = run(
        models=[one_model(argument, model)],
        targets=target_names(targets, ep, device) or ([] if catalog else [*installed_targets()]),
        catalog=catalog,
        dims=parse_dims(dims),
        dry_run=True,
        workspace=workspace,
    )
    plan = plan.replace(cells=tuple(map(_described, plan.cells)))
    if plan.cells and all(cell.error for cell in plan.cells):
        raise ModelError(plan.cells[0].error)
    explanations = explain(Workspace.at(workspace), plan)
    if as_json:
        print_json({"cells": [explanation.model_dump(mode="json") for explanation in explanations]})
    else:
        print_why(explanations)


def _described(cell: "Cell") -> "Cell":
    """A run does not read the model for a target that is absent, but the question still stands."""
    from sweep.analysis.analyze import analyze
    from sweep.targets.device import State

    if cell.device is None or cell.device.state is not State.ABSENT:
        return cell
    found = analyze(cell.source, targets=[cell.target])
    skips = [
        f"The analyzer skips {flag}: {why}" for flag, why in found.skip_sets[cell.target].items()
    ]
    return cell.replace(
        fingerprint=found.fingerprint,
        architecture=str(found.architecture),
        tags=found.tags,
        error=None,
        warnings=(f"This machine lacks {cell.target}; there, the following would hold.", *skips),
    )
