"""`sweep explain`."""

from pathlib import Path
from typing import Annotated

import typer

from sweep.cli import options
from sweep.errors import SweepError


def command(
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="MODEL [OTHER.onnx]",
            help="An ONNX file, hf:REPO or zoo:NAME, and another to compare it with.",
        ),
    ] = None,
    model: options.ModelOption = None,
    flags: Annotated[
        list[str] | None, typer.Option("--flag", metavar="F", help="Explain what this changes.")
    ] = None,
    baseline: Annotated[
        list[str] | None,
        typer.Option("--baseline", metavar="F", help="A flag that applies before and after."),
    ] = None,
    chip: options.ChipOption = None,
    targets: options.TargetsOption = None,
    ep: options.EpOption = None,
    device: options.DeviceOption = None,
    dims: options.DimsOption = None,
    inputs: options.InputsOption = None,
    samples: options.SamplesOption = None,
    preprocessor: options.PreprocessorOption = None,
    op_libraries: Annotated[
        list[Path] | None,
        typer.Option("--op-library", metavar="FILE", help="A library of custom operators."),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "-o",
            "--output",
            metavar="OUT.onnx",
            help="Write the smallest model that shows a fault, with its inputs.",
        ),
    ] = None,
    trace: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write the profile in Chrome's format, for Perfetto."),
    ] = None,
    verbose: options.VerboseOption = False,
    as_json: options.JsonOption = False,
) -> None:
    """Show where the time goes, why nodes leave the target, and where the answers part."""
    from sweep.lab.explain import explain
    from sweep.report.explanation import print_explanation
    from sweep.report.progress import Stages
    from sweep.transform.flags.parse import flags_from_switches

    switches = [word for word in arguments or () if word.startswith("--")]
    wanted = [*(flags or ()), *flags_from_switches(switches)]
    named = [word for word in (model, *(arguments or ())) if word and word not in switches]
    names = options.target_names(targets, ep, device) or ["cpu"]
    if len(named) > 2:
        raise SweepError(f"explain takes one model or two, not {len(named)}. Leave some out.")
    if len(names) > 1:
        raise SweepError(f"explain takes one target. Choose from: {', '.join(names)}.")
    with Stages() as progress:
        found = explain(
            options.one_model(next(iter(named), None), None),
            *named[1:],
            flags=wanted,
            baseline=options.baseline_flags(baseline, chip),
            target=names[0],
            dims=options.parse_dims(dims),
            inputs=inputs,
            samples=samples,
            preprocessor=preprocessor,
            op_libraries=op_libraries or (),
            output=output,
            trace=trace,
            _progress=progress,
        )
    if output and not found.first_divergence:
        found = found.replace(notes=(*found.notes, f"There is no fault to write to {output}."))
    return options.print_json(found) if as_json else print_explanation(found, verbose)
