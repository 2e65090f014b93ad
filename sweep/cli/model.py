"""The commands about one model: `analyze`, `optimize`, `explain` and `bisect`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from sweep.cli.commands import one_model, one_target, option, print_json, say, takes
from sweep.errors import SweepError
from sweep.lab.request import BISECT, EXPLAIN, OPTIMIZE, OPTIONS, Request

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
        option("--check-optim", "Add what each flag changes, and where the result is supported."),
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
    *OPTIONS[OPTIMIZE],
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
        bool, option("--check-optim", "Write nothing; show what each flag would do.")
    ] = False,
    list_flags: Annotated[bool, option("--list-flags", "List every flag.")] = False,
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
    *OPTIONS[EXPLAIN],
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
        Path | None, option("--trace FILE", "Write the profile in Chrome's format, for Perfetto.")
    ] = None,
    **options: Any,
) -> None:
    """Show where the time goes, why nodes leave the target, and where the answers part."""
    from sweep.lab.explain import explain
    from sweep.report.explanation import print_explanation
    from sweep.report.progress import Stages

    named, target = [*models, *(arguments or ())], one_target(targets) or "cpu"
    is_job = options["pipeline"] and named  # Then they are no pair.
    first, others = (named, []) if is_job else ([one_model(*named[:1])], named[1:])
    if len(others) > 1:
        raise SweepError(f"explain takes one model or two, not {len(named)}. Leave some out.")
    with Stages() as progress:
        found = explain(first, *others, target=target, trace=trace, _progress=progress, **options)
    if (output := options["output"]) and not found.first_divergence:
        found = found.replace(notes=(*found.notes, f"There is no fault to write to {output}."))
    return print_json(found) if as_json else print_explanation(found, verbose)


@takes(
    *OPTIONS[BISECT],
    models=_AS_OPTION,
    flags="A flag to run it with.",
    baseline="A flag that it always has, and that is not in question.",
)
def bisect(
    models: list[str],
    as_json: bool,
    first: Annotated[str, option("--from VERSION", "One end.")],
    last: Annotated[str, option("--to VERSION", "The other end.")],
    package: Annotated[
        str, option("--package NAME", "onnxruntime, or a plug-in such as onnxruntime-qnn.")
    ] = "onnxruntime",
    output: Annotated[
        Path | None, option("-o --output DIR", "Write a bug report into this folder.")
    ] = None,
    arguments: Annotated[list[str] | None, _MODEL] = None,
    **options: Any,
) -> None:
    """Find the release that broke, slowed or mended a model."""
    from sweep.lab.bisect.main import bisect
    from sweep.report.progress import Stages

    one_target(options["targets"])
    request = Request(BISECT, models=[one_model(*(arguments or ()), *models)], **options)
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
