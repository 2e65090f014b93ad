"""How a function becomes a command, and how it prints.

A parameter that is named after a shared option is that option, and arrives parsed.
"""

import functools
import inspect
import json
import sys
from collections.abc import Callable, Sequence
from typing import Annotated, Any, get_origin

import typer

from sweep.cli.options import GIVEN_WITH, SHARED
from sweep.errors import SweepError, printable
from sweep.workspace import Workspace

Command = Callable[..., object]


class Group(typer.Typer):
    """Its help is plain, which starts faster than rich's."""

    def __init__(self, description: str) -> None:
        super().__init__(
            help=description,
            no_args_is_help=True,
            add_completion=False,
            rich_markup_mode=None,
            pretty_exceptions_enable=False,
            context_settings={"help_option_names": ["-h", "--help"]},
        )

    def add(self, name: str, **settings: Any) -> Callable[[Command], Command]:
        return lambda function: self.command(name, **settings)(takes()(function))


def takes(*keywords: str, **helps: str) -> Callable[[Command], Command]:
    """`keywords` are more shared options, for its `**options`. `helps` say it otherwise."""

    def decorate(function: Command) -> Command:
        listed = inspect.signature(function).parameters.values()
        named = [each for each in listed if each.kind is not each.VAR_KEYWORD]
        own = [p for p in named if p.name not in SHARED or get_origin(p.annotation) is Annotated]
        shared = [*keywords, *(each.name for each in named if each not in own)]
        names = dict.fromkeys(n for name in shared for n in (name, *GIVEN_WITH.get(name, ())))
        parameters = [*own, *(_parameter(name, helps.get(name)) for name in names)]

        @functools.wraps(function)
        def command(**given: Any) -> object:
            return function(**_parsed(given, shared))

        vars(command)["__signature__"] = inspect.Signature(parameters)
        command.__annotations__ = {each.name: each.annotation for each in parameters}
        return command

    return decorate


def option(usage: str, help: str, **limits: Any) -> Any:
    """`usage` has its spellings, and then what stands for its value, unless it is a switch."""
    spellings = usage.split()
    metavar = None if spellings[-1].startswith("-") else spellings.pop()
    return typer.Option(*spellings, metavar=metavar, help=help, **limits)


def _parameter(name: str, help: str | None) -> inspect.Parameter:
    shared = SHARED[name]
    kind = (list[str] if shared.kind is list else shared.kind) | None
    return inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=False if shared.kind is bool else None,
        annotation=Annotated[kind, option(shared.usage, help or shared.help)],
    )


def _parsed(given: dict[str, Any], shared: Sequence[str]) -> dict[str, Any]:
    given |= {name: given[name] or [] for name in shared if SHARED[name].kind is list}
    if "workspace" in shared:
        given["workspace"] = Workspace.at(given["workspace"])
    if "dims" in shared:
        given["dims"] = dict(map(_sizes, given["dims"]))
    if "targets" in shared:
        given["targets"] = _target_names(given["targets"], given.pop("ep"), given.pop("device"))
    if "baseline" in shared and (chip := given.pop("chip")) is not None:
        from sweep.targets.qnn_npu import chip_flag

        given["baseline"].append(chip_flag(chip))
    if "flags" in shared:  # winml's --enable-* and --disable-* arrive among the arguments.
        from sweep.transform.flags.parse import flags_from_switches

        words = given["arguments"] or ()
        given["flags"] += flags_from_switches([word for word in words if word.startswith("-")])
        given["arguments"] = [word for word in words if not word.startswith("-")]
    return given


def _target_names(targets: Sequence[str], ep: str | None, device: str | None) -> list[str]:
    from sweep.targets import get_target, targets_for

    chosen = [*map(get_target, targets), *(targets_for(ep, device) if ep or device else ())]
    return list(dict.fromkeys(target.name for target in chosen))


def _sizes(text: str) -> tuple[str, list[int]]:
    name, _, listed = (part.strip() for part in text.rpartition("="))
    sizes = [size.strip() for size in listed.split(",")]
    if not name or not all(size.isdecimal() and len(size) <= 18 for size in sizes):
        raise SweepError(f"--dim '{text}' is not NAME=N. Write it as in --dim batch=1.")
    return name, [int(size) for size in sizes]


def one_model(*given: str | None) -> str:
    """Of a command that takes it as an argument or as `-m`."""
    models = [model for model in given if model]
    if not models:
        raise SweepError("No model is given. Name an ONNX file, hf:REPO or zoo:NAME.")
    if len(models) > 1:
        raise SweepError(f"Unexpected argument '{models[1][:200]}'. Give one model.")
    return models[0]


def one_target(names: Sequence[str]) -> str | None:
    if len(names) > 1:
        raise SweepError(f"This command takes one target. Choose from: {', '.join(names)}.")
    return names[0] if names else None


def say(*lines: str) -> None:
    for line in lines:
        print(printable(line), flush=True)


def complain(level: str, *problems: str) -> None:
    for problem in problems:
        print(f"{level}: {printable(problem)}", file=sys.stderr)


def print_json(document: Any) -> None:
    """Print a record or plain data, in ASCII, so that no console's code page can spoil it."""
    data = document.model_dump(mode="json") if hasattr(document, "model_dump") else document
    print(json.dumps(data, indent=2))
