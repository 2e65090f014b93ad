"""Flags as users write them, to their one spelling and their one order."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from sweep.errors import SweepError, choose, spelling, unknown_name
from sweep.targets import TARGETS, Target, get_target
from sweep.transform.flags.components import TARGET, bare, component_of, scoped
from sweep.transform.flags.flag import Rewrite
from sweep.transform.flags.quant import PRECISION, PREFIX
from sweep.transform.flags.registry import (
    GRAPH_FLAGS,
    LOSSY_SESSION_FLAGS,
    OFF,
    OPTIONS,
    ORDER,
    PINNED,
    RUN_KEYS,
    SESSION_FLAGS,
    SESSION_KEYS,
    session_flag_name,
)
from sweep.transform.flags.values import Speller, free_text, one_of, positive_number, whole_number

Keys = Mapping[str, tuple[str, ...] | None]
_SWITCHES = {"__enable_": "", "__disable_": OFF, "enable_": "", "disable_": OFF}
_NAMES = {spelling(name): name for row in GRAPH_FLAGS for name in (row, OFF + row)}
THREAD_POOL_KEYS = tuple(
    f"session.{key}" for key in ("intra_op", "inter_op", "force_spinning", "dynamic_block")
)
RAW = "raw."
"""Of `raw.ep.KEY`, `raw.session.KEY` and `raw.run.KEY`: keys that sweep does not know yet."""
_RAW_NAME = re.compile(r"raw\.(ep|session|run)\.([A-Za-z0-9_.]{1,200})", re.IGNORECASE | re.ASCII)
_RESERVED = re.compile(
    r"backend_(type|path)$|ep\.context_|disable_synchronize_execution_providers$", re.IGNORECASE
)
"""They would have another device timed under the target's name, or a run that has not ended."""


def parse_flags(texts: Iterable[str], target: Target | None = None) -> tuple[str, ...]:
    """Check one list of flags. Without a target, `ep.KEY` may be any target's."""
    flags: dict[tuple[str, str], str] = {}
    for text in texts:
        component = component_of(text).strip()
        flag = _of_component(component, bare(text)) if component else _parse(text, target)
        if (other := flags.setdefault(_subject(flag), flag)) != flag:
            raise SweepError(f"The flags {other} and {flag} contradict each other. Keep one.")
    return combine(flags.values())


def flags_from_switches(arguments: Sequence[str]) -> tuple[str, ...]:
    """The flags among a command's leftover arguments: winml's `--enable-*` and `--disable-*`."""
    for argument in arguments:
        if not spelling(argument).startswith(("__enable_", "__disable_")):
            kind = "option" if argument.startswith("-") else "argument"
            raise SweepError(f"Unexpected {kind} '{argument[:200]}'. See --help.")
    return parse_flags(arguments)


def combine(*lists: Iterable[str]) -> tuple[str, ...]:
    """Merge lists of parsed flags. Where two conflict, the later one wins."""
    flags = {_subject(flag): flag for flags in lists for flag in flags}
    return tuple(sorted(flags.values(), key=_position))


def suits(flag: str, target: Target) -> bool:
    """False for an option that only other targets know. A component may be on any."""
    if component_of(flag):
        return True
    name, _, value = flag.partition("=")
    kind, _, key = name.partition(".")
    if kind == "ep" or (kind == "run" and key not in RUN_KEYS):
        choices = (target.known_options if kind == "ep" else target.run_options).get(key, ())
        return value.isdecimal() if choices is None else value in choices
    if name.startswith("session.ep."):
        return key.startswith(f"ep.{target.ep}.")
    if name.startswith(f"{RAW}ep."):
        return target.ep != "cpu"
    return flag != "io_binding=shared" or target.shared_memory_option is not None


def is_raw(flag: str) -> bool:
    return bare(flag).startswith(RAW)


def is_precision(flag: str) -> bool:
    return bare(flag).startswith(f"{PRECISION.name}=")


def is_of_recipe(flag: str) -> bool:
    """True for `precision=` and for its `quant.` options."""
    return is_precision(flag) or bare(flag).startswith(PREFIX)


def keeps_layer(flag: str) -> bool:
    """True for a flag that names a node or an operator type to leave in higher precision."""
    return bare(flag).startswith(f"{PREFIX}keep_")


def folded(flags: Sequence[str]) -> list[str]:
    """To show: with a count in place of a list of layers."""
    kept = Counter(flag.partition("=")[0] for flag in flags if keeps_layer(flag))
    many = {name: count for name, count in kept.items() if count > 1}
    named = [flag for flag in flags if flag.partition("=")[0] not in many]
    return [*named, *(f"{name}=({count} layers)" for name, count in many.items())]


def is_lossy(flag: str) -> bool:
    """True for a flag that trades accuracy on purpose, so that its loss is measured, not judged."""
    name, _, value = bare(flag).partition("=")
    if name in GRAPH_FLAGS:
        return not GRAPH_FLAGS[name].exact
    return is_precision(flag) or (name in LOSSY_SESSION_FLAGS and value != "0")


def concerns_threads(flag: str) -> bool:
    """True for a flag whose effect depends on what else the processor is doing."""
    return bare(flag).startswith(("threads=", *THREAD_POOL_KEYS))


def is_of_provider(flag: str) -> bool:
    return bare(flag).removeprefix(RAW).startswith("ep.")


def changes_graph(flag: str) -> bool:
    """True for a flag that acts on the file, false for one that acts on the session."""
    named = bare(flag).partition("=")[0] in (*GRAPH_FLAGS, "opset")
    return named or bare(flag) == PINNED or is_of_recipe(flag)


def flags_for(component: str, flags: Sequence[str], among: Sequence[str] = ()) -> tuple[str, ...]:
    """Those that a component gets, without its name: its own, over those that name none.

    One that has a target of its own, here or `among` other flags, was not meant by the recipes
    and the provider options of the cell's.
    """
    is_away = target_of(component, [*among, *flags]) is not None
    common = [flag for flag in flags if not component_of(flag)]
    if is_away:
        common = [f for f in common if suits(f, TARGETS["cpu"]) and not changes_graph(f)]
    own = (bare(flag) for flag in flags if component_of(flag) == component)
    return combine(common, (flag for flag in own if not flag.startswith(TARGET)))


def target_of(component: str, flags: Sequence[str]) -> str | None:
    start = f"{component}:{TARGET}"
    return next((f.removeprefix(start) for f in reversed(flags) if f.startswith(start)), None)


def _subject(flag: str) -> tuple[str, str]:
    """What a flag decides. Two flags with one subject conflict."""
    name = bare(flag).partition("=")[0].removeprefix(RAW).replace("session.session.", "session.")
    repeats = name in OPTIONS and OPTIONS[name].repeats
    return component_of(flag), bare(flag) if repeats else name.removeprefix(OFF)


def _position(flag: str) -> tuple[str, int, str]:
    name = bare(flag).partition("=")[0].removeprefix(OFF)
    return component_of(flag), ORDER.index(name) if name in ORDER else len(ORDER), flag


def _of_component(component: str, text: str) -> str:
    name, equals, value = (part.strip() for part in text.partition("="))
    is_target = spelling(name) + equals == TARGET
    flag = TARGET + get_target(value).name if is_target else _parse(text, None)
    if flag.startswith("runtime="):
        raise SweepError(f"All components run in one runtime. Write {flag} without '{component}:'.")
    return scoped(component, [flag])[0]


def _parse(text: str, target: Target | None) -> str:
    written, equals, value = (part.strip() for part in text.partition("="))
    name, spell = _look_up(written, target)
    if not equals and name in _NAMES.values():
        return name
    if spell is None:
        raise SweepError(f"The flag {name} takes no value. Write {name} alone.")
    if not value:
        raise SweepError(f"The flag {name} needs a value. Write {name}=VALUE.")
    try:
        return f"{name}={spell(value)}"
    except SweepError as error:
        raise SweepError(f"Bad flag {name}={value[:200]}. {error}") from error


def _look_up(written: str, target: Target | None) -> tuple[str, Speller | None]:
    """A flag's name, and the check of its value if it takes one."""
    name = spelling(written)
    if name.startswith(RAW):
        return _raw_name(written), free_text
    if name.startswith(("session.", "optimization.", "mlas.", "ep.", "run.")):
        return _keyed(name, target)
    if name in OPTIONS:
        return name, OPTIONS[name].spell
    if switch := next((prefix for prefix in _SWITCHES if name.startswith(prefix)), None):
        name = _SWITCHES[switch] + name.removeprefix(switch)
    if name not in _NAMES:
        advice = "`sweep optimize --list-flags` lists them."
        raise unknown_name(
            "flag", name if switch else written, [*_NAMES.values(), *OPTIONS], advice
        )
    row = GRAPH_FLAGS.get(_NAMES[name])
    return _NAMES[name], positive_number if isinstance(row, Rewrite) and row.takes_limit else None


def _keyed(name: str, target: Target | None) -> tuple[str, Speller]:
    """A key of the session, of a run or of the provider."""
    targets, (kind, _, key) = [target] if target else TARGETS.values(), name.partition(".")
    if kind == "run":
        what, known = "run", RUN_KEYS | _spellers([each.run_options for each in targets])
    elif kind == "ep" and not key.startswith("dml."):
        what = target.name if target else "provider"
        known = _spellers([each.known_options for each in targets])
    else:
        what, known = "session", {flag: SESSION_KEYS[key] for flag, key in SESSION_FLAGS.items()}
        key = session_flag_name(name.removeprefix("session."))
    try:
        key = choose(f"{what} option", key, known)
    except SweepError as error:
        raise SweepError(
            f"{error} For a key that sweep does not know, see `raw.` in docs/flags.md."
        ) from error
    return key if what == "session" else f"{kind}.{key}", known[key]


def _spellers(tables: Sequence[Keys]) -> dict[str, Speller]:
    def speller(lists: Sequence[tuple[str, ...] | None]) -> Speller:
        if None in lists:
            return whole_number()
        return one_of(*dict.fromkeys(value for values in lists for value in values or ()))

    keys = dict.fromkeys(key for table in tables for key in table)
    return {key: speller([table[key] for table in tables if key in table]) for key in keys}


def _raw_name(written: str) -> str:
    """The key keeps its letter case, since ONNX Runtime minds it."""
    if not (found := _RAW_NAME.fullmatch(written)):
        raise SweepError(
            f"Bad flag {written[:200]!r}. Write raw.ep.KEY=VALUE, raw.session.KEY=VALUE or "
            "raw.run.KEY=VALUE, with a key of letters, digits, '_' and '.'."
        )
    if _RESERVED.search(found[2]):
        raise SweepError(f"sweep itself decides {found[2]}, to know what it times. Leave it out.")
    return f"{RAW}{found[1].lower()}.{found[2]}"
