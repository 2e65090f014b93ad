"""`sweep tune`."""

from typing import Annotated

import typer

from sweep.cli import options
from sweep.cli.outcome import sweep_and_print


def command(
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
    from sweep.runner.api import tune

    sweep_and_print(
        lambda progress: tune(
            [*(arguments or ()), *(models or ())],
            catalog=catalog,
            samples=samples,
            accuracy=accuracy,
            preprocessor=preprocessor,
            objective=objective,
            pace=pace,
            targets=options.target_names(targets, ep, device),
            baseline=options.baseline_flags(baseline, chip),
            hypotheses=hypotheses or (),
            dims=options.parse_size_lists(dims),
            inputs=inputs,
            op_libraries=op_libraries or (),
            budget=budget,
            iterations=iterations,
            resume=resume,
            force=force,
            require_device=require_device,
            time_emulated=time_emulated,
            workspace=workspace,
            _progress=progress,
        ),
        workspace,
        as_json,
    )
