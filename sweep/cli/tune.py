"""`sweep tune`."""

from typing import Annotated

import typer

from sweep.cli import options
from sweep.cli.outcome import sweep_and_print


def command(
    context: typer.Context,
    arguments: Annotated[
        list[str] | None,
        typer.Argument(metavar="MODEL...", help="A file, folder, glob, hf:REPO or zoo:NAME."),
    ] = None,
    models: options.ModelsOption = None,
    catalog: options.CatalogOption = None,
    samples: options.SamplesOption = None,
    accuracy: options.AccuracyOption = None,
    preprocessor: options.PreprocessorOption = None,
    objective: options.ObjectiveOption = None,
    pace: options.PaceOption = None,
    budget: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Spend at most this long. Default: 10m a model."),
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on with a search that did not finish.")
    ] = False,
    targets: options.TargetsOption = None,
    ep: options.EpOption = None,
    device: options.DeviceOption = None,
    baseline: options.BaselineOption = None,
    chip: options.ChipOption = None,
    hypotheses: Annotated[
        list[str] | None,
        typer.Option("--hypothesis", metavar="H", help="Search only these and their combinations."),
    ] = None,
    dims: options.SizeListsOption = None,
    inputs: options.InputsOption = None,
    op_libraries: options.OpLibrariesOption = None,
    iterations: Annotated[
        str | None,
        typer.Option(metavar="N|auto", help="Timed runs of a confirming session. Default: auto."),
    ] = None,
    force: options.ForceOption = False,
    require_device: options.RequireDeviceOption = False,
    time_emulated: options.TimeEmulatedOption = False,
    workspace: options.WorkspaceOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Find the fastest configuration of a model that meets an accuracy limit."""
    models = [*(arguments or ()), *(models or ())]
    sweep_and_print("tune", locals())
