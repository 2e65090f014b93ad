"""`sweep optimize`."""

from pathlib import Path
from typing import Annotated

import typer

from sweep.cli.options import (
    AccuracyOption,
    DeviceOption,
    DimsOption,
    EpOption,
    InputsOption,
    JsonOption,
    ModelOption,
    OpLibrariesOption,
    PreprocessorOption,
    SamplesOption,
    TargetsOption,
    VerboseOption,
    one_model,
    parse_dims,
    print_json,
    target_names,
)
from sweep.errors import SweepError

CONTEXT = {"ignore_unknown_options": True}  # winml's --enable-* arrive among the arguments.


def command(
    arguments: Annotated[
        list[str] | None,
        typer.Argument(metavar="MODEL", help="An ONNX file, hf:REPO or zoo:NAME."),
    ] = None,
    model: ModelOption = None,
    flags: Annotated[
        list[str] | None,
        typer.Option(
            "--flag",
            metavar="F",
            help="A flag to apply; --enable-NAME and --disable-NAME work too. "
            "Default: the target's rewrites.",
        ),
    ] = None,
    targets: TargetsOption = None,
    ep: EpOption = None,
    device: DeviceOption = None,
    output: Annotated[
        Path | None,
        typer.Option("-o", "--output", metavar="OUT", help="Default: NAME_opt.onnx."),
    ] = None,
    dims: DimsOption = None,
    inputs: InputsOption = None,
    samples: SamplesOption = None,
    accuracy: AccuracyOption = None,
    preprocessor: PreprocessorOption = None,
    op_libraries: OpLibrariesOption = None,
    check_optim: Annotated[
        bool, typer.Option("--check-optim", help="Write nothing; show what each flag would do.")
    ] = False,
    list_flags: Annotated[bool, typer.Option("--list-flags", help="List every flag.")] = False,
    verbose: VerboseOption = False,
    as_json: JsonOption = False,
) -> None:
    """Apply flags to a model, check its outputs, and write it."""
    if list_flags:
        return _list_flags(as_json)
    from sweep.analysis.optimization import LimitMissed
    from sweep.lab.optimize import optimize, preview
    from sweep.report import optimizations as report
    from sweep.transform.flags.parse import flags_from_switches

    named = [text for text in arguments or () if not text.startswith("-")][:1]
    switches = list(arguments or ())
    for text in named:
        switches.remove(text)
    wanted = [*(flags or ()), *flags_from_switches(switches)]
    source = one_model(named[0] if named else None, model)
    target = _one_target(target_names(targets, ep, device))

    if not check_optim:
        show = print_json if as_json else report.print_optimized
        try:
            result = optimize(
                source,
                flags=wanted,
                target=target,
                output=output,
                dims=parse_dims(dims),
                inputs=inputs,
                samples=samples,
                accuracy=accuracy,
                preprocessor=preprocessor,
                op_libraries=op_libraries or (),
            )
        except LimitMissed as missed:
            show(missed.result)
            raise
        return show(result)
    found = preview(source, flags=wanted, target=target, dims=parse_dims(dims))
    if as_json:
        analyze_only = {"optimizations": {"__all__": {"support"}}}
        return print_json(found.model_dump(mode="json", exclude=analyze_only))
    report.print_warnings(found.warnings)
    return report.print_optimizations(found.optimizations, verbose)


def _one_target(names: list[str]) -> str | None:
    if len(names) > 1:
        raise SweepError(f"A file is optimized for one target. Choose from: {', '.join(names)}.")
    return names[0] if names else None


def _list_flags(as_json: bool) -> None:
    from sweep.report.optimizations import print_flags
    from sweep.transform.flags.listing import list_flags

    return print_json(list_flags()) if as_json else print_flags(list_flags())
