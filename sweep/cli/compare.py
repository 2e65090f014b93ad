"""`sweep compare`."""

from typing import Annotated

import typer

from sweep.cli import options
from sweep.cli.outcome import sweep_and_print


def command(
    context: typer.Context,
    files: Annotated[
        list[str] | None,
        typer.Argument(metavar="A.onnx B.onnx...", help="The first is the baseline."),
    ] = None,
    models: options.ModelsOption = None,
    targets: options.TargetsOption = None,
    ep: options.EpOption = None,
    device: options.DeviceOption = None,
    flags: Annotated[
        list[str] | None, typer.Option("--flag", metavar="F", help="A flag for every model.")
    ] = None,
    sessions: options.SessionsOption = None,
    iterations: options.IterationsOption = None,
    warmup: options.WarmupOption = None,
    threshold: options.ThresholdOption = None,
    dims: options.DimsOption = None,
    inputs: options.InputsOption = None,
    samples: options.SamplesOption = None,
    accuracy: options.AccuracyOption = None,
    preprocessor: options.PreprocessorOption = None,
    require_device: options.RequireDeviceOption = False,
    time_emulated: options.TimeEmulatedOption = False,
    workspace: options.WorkspaceOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Time models against each other, by default on the CPU."""
    from sweep.transform.flags.parse import flags_from_switches

    switches = [word for word in files or () if word.startswith("--")]
    models = [word for word in (*(files or ()), *(models or ())) if word not in switches]
    flags = [*(flags or ()), *flags_from_switches(switches)]
    sweep_and_print("compare", locals())
