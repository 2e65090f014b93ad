"""`sweep run`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from sweep.cli import options
from sweep.cli.outcome import sweep_and_print


def command(
    context: typer.Context,
    catalog: options.CatalogOption = None,
    models: options.ModelsOption = None,
    targets: options.TargetsOption = None,
    ep: options.EpOption = None,
    device: options.DeviceOption = None,
    hypotheses: options.HypothesesOption = None,
    flags: Annotated[
        list[str] | None,
        typer.Option("--flag", metavar="F", help="Try these flags together, as h_flags."),
    ] = None,
    baseline: options.BaselineOption = None,
    chip: options.ChipOption = None,
    sessions: options.SessionsOption = None,
    iterations: options.IterationsOption = None,
    warmup: options.WarmupOption = None,
    threshold: options.ThresholdOption = None,
    timeout_s: Annotated[
        float | None,
        typer.Option(
            "--timeout", metavar="S", help="Seconds that creating a session may take. Default: 600."
        ),
    ] = None,
    dims: options.SizeListsOption = None,
    inputs: options.InputsOption = None,
    op_libraries: options.OpLibrariesOption = None,
    force: options.ForceOption = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show the plan and estimate its time.")
    ] = False,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on with an interrupted run.")
    ] = False,
    budget: options.BudgetOption = None,
    samples: options.SamplesOption = None,
    accuracy: options.AccuracyOption = None,
    preprocessor: options.PreprocessorOption = None,
    objective: options.ObjectiveOption = None,
    pace: options.PaceOption = None,
    require_device: options.RequireDeviceOption = False,
    time_emulated: options.TimeEmulatedOption = False,
    ep_library: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Another build of the QNN plug-in.")
    ] = None,
    shard: Annotated[
        str | None, typer.Option(metavar="I/N", help="Run the Ith of N shares of the cells.")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Send the cells to a Dask cluster.")
    ] = None,
    workspace: options.WorkspaceOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Sweep a catalog or some models. Alone, it runs the demo."""
    from sweep.transform.flags.parse import flags_from_switches

    flags = [*(flags or ()), *flags_from_switches(context.args)]
    try:
        sweep_and_print("run", locals())
    except KeyboardInterrupt:
        print("Interrupted. What was measured is saved; add --resume to go on.", file=sys.stderr)
        raise
