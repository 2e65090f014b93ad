"""Flags as users write them, to their one spelling and their one order."""

from collections.abc import Iterable, Sequence

from sweep.errors import SweepError, choose, spelling, unknown
from sweep.flags.flag import Rewrite
from sweep.flags.quant import PRECISION, PREFIX
from sweep.flags.registry import (
    GRAPH_FLAGS,
    LOSSY_SESSION_KEYS,
    OFF,
    OPTIONS,
    ORDER,
    SESSION_KEYS,
    session_flag_name,
)
from sweep.flags.values import Speller, one_of, positive_number, whole_number
from sweep.targets import TARGETS, Target

_SWITCHES = {"__enable_": "", "__disable_": OFF, "enable_": "", "disable_": OFF}
_NAMES = {spelling(name): name for row in GRAPH_FLAGS for name in (row, OFF + row)}
_SESSION_FLAGS = {session_flag_name(key): spell for key, spell in SESSION_KEYS.items()}
_THREAD_POOL_KEYS = tuple(
    f"session.{key}" for key in ("intra_op", "inter_op", "force_spinning", "dynamic_block")
)
_LOSSY_SESSION_FLAGS = frozenset(map(session_flag_name, LOSSY_SESSION_KEYS))


def parse_flags(texts: Iterable[str], target: Target | None = None) -> tuple[str, ...]:
    """Check one list of flags. Without a target, `ep.KEY` may be any target's."""
    flags: dict[str, str] = {}
    for text in texts:
        flag = _parse(text, target)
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
    """False for a provider option that only other targets know."""
    name, _, value = flag.partition("=")
    if not name.startswith("ep."):
        return True
    choices = target.known_options.get(name.removeprefix("ep."), ())
    return value.isdecimal() if choices is None else value in choices


def is_precision(flag: str) -> bool:
    return flag.startswith(f"{PRECISION.name}=")


def is_of_recipe(flag: str) -> bool:
    """True for `precision=` and for its `quant.` options."""
    return is_precision(flag) or flag.startswith(PREFIX)


def keeps_layer(flag: str) -> bool:
    """True for a flag that names a node or an operator type to leave in higher precision."""
    return flag.startswith(f"{PREFIX}keep_")


def is_lossy(flag: str) -> bool:
    """True for a flag that trades accuracy on purpose, so that its loss is measured, not judged."""
    name, _, value = flag.partition("=")
    if name in GRAPH_FLAGS:
        return not GRAPH_FLAGS[name].exact
    return is_precision(flag) or (name in _LOSSY_SESSION_FLAGS and value != "0")


def concerns_threads(flag: str) -> bool:
    """True for a flag whose effect depends on what else the processor is doing."""
    return flag.partition("=")[0] == "threads" or flag.startswith(_THREAD_POOL_KEYS)


def changes_graph(flag: str) -> bool:
    """True for a flag that acts on the file, false for one that acts on the session."""
    return flag.partition("=")[0] in (*GRAPH_FLAGS, "opset") or is_of_recipe(flag)


def _subject(flag: str) -> str:
    """What a flag decides. Two flags with one subject conflict."""
    name = flag.partition("=")[0]
    return flag if name in OPTIONS and OPTIONS[name].repeats else name.removeprefix(OFF)


def _position(flag: str) -> tuple[int, str]:
    name = flag.partition("=")[0].removeprefix(OFF)
    return (ORDER.index(name) if name in ORDER else len(ORDER), flag)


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
    if name.startswith("ep."):
        return _provider_option(name.removeprefix("ep."), target)
    if name.startswith(("session.", "optimization.", "mlas.")):
        name = session_flag_name(name.removeprefix("session."))
        name = choose("session option", name, _SESSION_FLAGS)
        return name, _SESSION_FLAGS[name]
    if name in OPTIONS:
        return name, OPTIONS[name].spell
    if switch := next((prefix for prefix in _SWITCHES if name.startswith(prefix)), None):
        name = _SWITCHES[switch] + name.removeprefix(switch)
    if name not in _NAMES:
        nearest = unknown("flag", name if switch else written, [*_NAMES.values(), *OPTIONS])
        raise SweepError(f"{nearest} `sweep optimize --list-flags` lists them.")
    row = GRAPH_FLAGS.get(_NAMES[name])
    return _NAMES[name], positive_number if isinstance(row, Rewrite) and row.takes_limit else None


def _provider_option(key: str, target: Target | None) -> tuple[str, Speller]:
    targets = [target] if target else list(TARGETS.values())
    known = dict.fromkeys(name for each in targets for name in each.known_options)
    key = choose(f"{target.name} option" if target else "provider option", key, known)
    tables = [each.known_options[key] for each in targets if key in each.known_options]
    if None in tables:
        return f"ep.{key}", whole_number()
    return f"ep.{key}", one_of(*dict.fromkeys(value for table in tables for value in table or ()))
