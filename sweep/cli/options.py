"""Options and output that several commands share."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from sweep.errors import SweepError

WorkspaceOption = Annotated[
    Path | None,
    typer.Option(
        "--workspace",
        metavar="DIR",
        help="The folder with catalog/, ep_knowledge/ and results/. Default: the current one.",
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
VerboseOption = Annotated[bool, typer.Option("-v", "--verbose", help="Show everything.")]
ModelOption = Annotated[
    str | None, typer.Option("-m", "--model", metavar="MODEL", help="The model, as an option.")
]
TargetsOption = Annotated[
    list[str] | None,
    typer.Option("--target", metavar="T", help="qnn_npu, qnn_gpu, dml_gpu, cpu, or an extra."),
]
EpOption = Annotated[
    str | None, typer.Option("--ep", metavar="EP", help="A target by provider: qnn, dml, cpu...")
]
DeviceOption = Annotated[
    str | None,
    typer.Option("--device", metavar="KIND", help="A target by device: npu, gpu or cpu."),
]
DimsOption = Annotated[
    list[str] | None, typer.Option("--dim", metavar="NAME=N", help="The size of a dynamic axis.")
]
SizeListsOption = Annotated[
    list[str] | None,
    typer.Option("--dim", metavar="NAME=N", help="The size of a dynamic axis, or several: 16,64."),
]
InputsOption = Annotated[
    Path | None,
    typer.Option("--inputs", metavar="FILE", help="One set of inputs, instead of generated ones."),
]
SamplesOption = Annotated[
    str | None,
    typer.Option(
        "--samples",
        metavar="S",
        help="Real inputs, to calibrate and to measure accuracy: an array file, text, CSV, TSV or "
        "JSONL, a folder of arrays, images or audio, an input_list.txt, or FILE.py:FUNCTION.",
    ),
]
AccuracyOption = Annotated[
    list[str] | None,
    typer.Option(
        "--accuracy",
        metavar="METRIC=LIMIT",
        help="A limit against the original model: cosine=0.99, top1=0.95, rank=0.98, "
        "error=0.02 or FILE.py:FUNCTION=0.9.",
    ),
]
PreprocessorOption = Annotated[
    Path | None,
    typer.Option(
        "--preprocessor",
        metavar="FILE",
        help="The tokenizer.json for text, or the preprocessor_config.json for images or audio. "
        "Default: the one that comes with the model.",
    ),
]
ObjectiveOption = Annotated[
    str | None,
    typer.Option(
        metavar="O", help="Minimize latency (the default), cpu, memory, startup, size or energy."
    ),
]
PaceOption = Annotated[
    str | None,
    typer.Option(metavar="TIME", help="Start one run this often, as in 33ms, not back to back."),
]
CatalogOption = Annotated[
    str | None,
    typer.Option("--catalog", metavar="NAME|FILE", help="demo, qnn, dml, cpu, or your own."),
]
ModelsOption = Annotated[
    list[str] | None,
    typer.Option(
        "-m",
        "--model",
        metavar="MODEL",
        help="A file, folder, glob, hf:REPO, zoo:NAME, or a model of the catalog.",
    ),
]
HypothesesOption = Annotated[
    list[str] | None,
    typer.Option(
        "--hypothesis", metavar="H", help="Try only this hypothesis. 'baseline' tries none."
    ),
]
BaselineOption = Annotated[
    list[str] | None, typer.Option(metavar="F", help="A flag for the baseline and all trials.")
]
ChipOption = Annotated[
    str | None,
    typer.Option(
        "--chip",
        metavar="CHIP",
        help="The NPU to compile for: x-elite (a preflight's default), x2-elite or a soc_model.",
    ),
]
OpLibrariesOption = Annotated[
    list[Path] | None,
    typer.Option("--op-library", metavar="FILE", help="A library of custom operators."),
]
ForceOption = Annotated[bool, typer.Option("--force", help="Run what would be skipped.")]
SessionsOption = Annotated[
    int | None, typer.Option(metavar="N", help="Fresh processes a trial. Default: 3.")
]
IterationsOption = Annotated[
    str | None,
    typer.Option(
        metavar="N|auto",
        help="Timed runs a session, or auto: until each verdict is sure. Default: 500.",
    ),
]
WarmupOption = Annotated[
    int | None, typer.Option(metavar="N", help="Untimed runs before those. Default: 50.")
]
ThresholdOption = Annotated[
    float | None,
    typer.Option(metavar="X", help="The smallest change worth a verdict. Default: 0.03."),
]
BudgetOption = Annotated[
    str | None, typer.Option(metavar="TIME", help="Spend about this long, as in 2h or 90m.")
]
RequireDeviceOption = Annotated[
    bool, typer.Option("--require-device", help="Refuse an emulated or absent target.")
]
TimeEmulatedOption = Annotated[
    bool, typer.Option("--time-emulated", help="Time an emulator too, labelled so. For tests.")
]

SWITCHES = {"allow_extra_args": True, "ignore_unknown_options": True}
"""Lets winml's `--enable-*` through to the command, which checks what is left over."""


def group(description: str) -> typer.Typer:
    """A group of commands, with plain help, which starts faster than rich's."""
    return typer.Typer(
        help=description,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )


def one_model(argument: str | None, option: str | None) -> str:
    """The model of a command that takes it as an argument or as `-m`."""
    if argument and option:
        raise SweepError("The model is given twice. Give it as an argument or with -m.")
    if model := argument or option:
        return model
    raise SweepError("No model is given. Name an ONNX file, hf:REPO or zoo:NAME.")


def target_names(targets: Sequence[str] | None, ep: str | None, device: str | None) -> list[str]:
    """The targets that `--target`, `--ep` and `--device` name together; empty if none do."""
    from sweep.targets import get_target, targets_for

    chosen = [get_target(name) for name in targets or ()]
    if ep or device:
        chosen += targets_for(ep, device)
    return list(dict.fromkeys(target.name for target in chosen))


def baseline_flags(baseline: Sequence[str] | None, chip: str | None) -> list[str]:
    from sweep.targets.qnn_npu import chip_flag

    return [*(baseline or ()), *([] if chip is None else [chip_flag(chip)])]


def parse_size_lists(texts: Sequence[str] | None) -> dict[str, list[int]]:
    dims = {}
    for text in texts or ():
        name, _, listed = (part.strip() for part in text.rpartition("="))
        sizes = [size.strip() for size in listed.split(",")]
        if not name or not all(size.isdecimal() and len(size) <= 18 for size in sizes):
            raise SweepError(f"--dim '{text}' is not NAME=N. Write it as in --dim batch=1.")
        dims[name] = [int(size) for size in sizes]
    return dims


def parse_dims(texts: Sequence[str] | None) -> dict[str, int]:
    """For a command that takes one size."""
    from sweep.workload.dims import one_size

    return one_size(parse_size_lists(texts))


def print_json(document: Any) -> None:
    """Print a record or plain data, in ASCII, so that no console's code page can spoil it."""
    data = document.model_dump(mode="json") if hasattr(document, "model_dump") else document
    print(json.dumps(data, indent=2))
