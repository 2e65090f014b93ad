"""The commands about one model: `analyze`, `optimize`, `explain` and `bisect`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from sweep.cli.commands import one_model, one_target, print_json, say, takes
from sweep.cli.options import DATA
from sweep.errors import SweepError

_MODEL = typer.Argument(metavar="MODEL", help="An ONNX file, hf:REPO or zoo:NAME.")
_AS_OPTION = "The model, as an option."


@takes("targets", "dims", models=_AS_OPTION)
def analyze(
    models: list[str],
    verbose: bool,
    as_json: bool,
    argument: Annotated[str | None, _MODEL] = None,
    check_optim: Annotated[
        bool,
        typer.Option(
            "--check-optim", help="Add what each flag changes, and where the result is supported."
        ),
    ] = False,
    **options: Any,
) -> None:
    """Say what a model is, and which flags to skip or try first."""
    from sweep.analysis.analyze import analyze

    source = one_model(argument, *models)
    analysis = analyze(source, check_optim=check_optim, **options)
    if as_json:
        return print_json(analysis)
    from sweep.report.analysis import print_analysis

    return print_analysis(source, analysis, verbose)


@takes(
    "flags",
    *DATA,
    "pipeline",
    "accuracy",
    "output",
    models=_AS_OPTION,
    flags="A flag to apply, or --enable-NAME or --disable-NAME. Default: the target's rewrites.",
    output="Default: NAME_opt.onnx, or for a job the folder NAME_opt.",
)
def optimize(
    models: list[str],
    targets: list[str],
    verbose: bool,
    as_json: bool,
    arguments: Annotated[list[str] | None, _MODEL] = None,
    check_optim: Annotated[
        bool, typer.Option("--check-optim", help="Write nothing; show what each flag would do.")
    ] = False,
    list_flags: Annotated[bool, typer.Option("--list-flags", help="List every flag.")] = False,
    **options: Any,
) -> None:
    """Apply flags to a model, check its outputs, and write it."""
    from sweep.report import optimizations as report
    from sweep.report.screen import print_warnings
    from sweep.transform.flags import listing

    if list_flags:
        return (print_json if as_json else report.print_flags)(listing.list_flags())
    from sweep.analysis.optimization import LimitMissed
    from sweep.lab.optimize import optimize, preview

    named, target = [*(arguments or ()), *models], one_target(targets)
    source = named if options["pipeline"] and named else one_model(*named)
    if check_optim:
        found = preview(one_model(*named), options["flags"], target, options["dims"])
        if as_json:
            analyze_only = {"optimizations": {"__all__": {"support"}}}
            return print_json(found.model_dump(mode="json", exclude=analyze_only))
        print_warnings(found.warnings)
        return report.print_optimizations(found.optimizations, verbose)
    show = print_json if as_json else report.print_optimized
    try:
        return show(optimize(source, target=target, **options))
    except LimitMissed as missed:
        show(missed.result)
        raise


@takes(
    "flags",
    "baseline",
    *DATA,
    "pipeline",
    "output",
    models=_AS_OPTION,
    flags="Explain what this changes.",
    baseline="A flag that applies before and after.",
    output="Write the smallest model that shows a fault, with its inputs.",
)
def explain(
    models: list[str],
    targets: list[str],
    verbose: bool,
    as_json: bool,
    arguments: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="MODEL [OTHER.onnx]",
            help="An ONNX file, hf:REPO or zoo:NAME, and another to compare it with.",
        ),
    ] = None,
    trace: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write the profile in Chrome's format, for Perfetto."),
    ] = None,
    **options: Any,
) -> None:
    """Show where the time goes, why nodes leave the target, and where the answers part."""
    from sweep.lab.explain import explain
    from sweep.report.explanation import print_explanation
    from sweep.report.progress import Stages

    named, target = [*models, *(arguments or ())], one_target(targets) or "cpu"
    if options["pipeline"] and named:  # They are one job, and no pair.
        first, named = list(named), []
    else:
        first = [one_model(*named[:1])]
    if len(named) > 2:
        raise SweepError(f"explain takes one model or two, not {len(named)}. Leave some out.")
    with Stages() as progress:
        found = explain(
            first, *named[1:], target=target, trace=trace, _progress=progress, **options
        )
    if (output := options["output"]) and not found.first_divergence:
        found = found.replace(notes=(*found.notes, f"There is no fault to write to {output}."))
    return print_json(found) if as_json else print_explanation(found, verbose)


@takes(
    "targets",
    "flags",
    "baseline",
    *DATA,
    "threshold",
    "timeout_s",
    "workspace",
    models=_AS_OPTION,
    flags="A flag to run it with.",
    baseline="A flag that it always has, and that is not in question.",
)
def bisect(
    models: list[str],
    as_json: bool,
    first: Annotated[str, typer.Option("--from", metavar="VERSION", help="One end.")],
    last: Annotated[str, typer.Option("--to", metavar="VERSION", help="The other end.")],
    package: Annotated[
        str, typer.Option(metavar="NAME", help="onnxruntime, or a plug-in such as onnxruntime-qnn.")
    ] = "onnxruntime",
    output: Annotated[
        Path | None,
        typer.Option("-o", "--output", metavar="DIR", help="Write a bug report into this folder."),
    ] = None,
    arguments: Annotated[list[str] | None, _MODEL] = None,
    **options: Any,
) -> None:
    """Find the release that broke, slowed or mended a model."""
    from sweep.lab.bisect.main import bisect
    from sweep.lab.request import Request
    from sweep.report.progress import Stages

    one_target(options["targets"])
    request = Request("bisect", models=[one_model(*(arguments or ()), *models)], **options)
    with Stages() as progress:
        try:
            found = bisect(request, package, (first, last), output, progress)
        except KeyboardInterrupt:
            progress.say("Interrupted. The same command goes on from here.")
            raise
    if as_json:
        return print_json(found)
    rows = (f"  {each.version:<9} {each.status:<12}  {each.summary}" for each in found.tried)
    learned = [f"Recorded as {found.finding}."] if found.finding else []
    return say(found.summary, "", *rows, "", *learned, *found.notes)
