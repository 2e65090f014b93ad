"""Errors that reach the user as one line, without a traceback."""

import difflib
import re
from collections.abc import Collection, Iterable

MISSED_LIMIT = 4
"""The exit status for wrong outputs, or for an accuracy under its limit."""
INTERRUPTED = 130
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class SweepError(Exception):
    """Bad usage or a bad file. The message names the cause and the fix."""

    exit_status = 2


class UnknownName(SweepError):
    """None of the names that this release knows. A later one may know it."""


class Typo(UnknownName):
    """One that is a slip of the finger for a known name."""


class ModelError(SweepError):
    """A model or a required target cannot be swept. The catalog's other models still run."""

    exit_status = 1


class MachineError(SweepError):
    """This machine is at fault, as with a full disk. Never a result about a model or a flag."""

    exit_status = 1


class UncheckableLimit(SweepError):
    """An accuracy limit says nothing of this model, so searching within it would be in vain."""

    exit_status = MISSED_LIMIT


class UserCodeError(SweepError):
    """A function of the user's failed, hung or crashed. Never a result about a model or a flag."""


def printable(text: str) -> str:
    """Spell out control characters, which a terminal would obey."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode("ascii"), text)


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """The message for a name that does not exist, with the nearest one that does."""
    names = {candidate.lower(): candidate for candidate in known}
    problem = f"Unknown {kind} '{name[:200]}'."
    if not names:
        return f"{problem} There are none."
    nearest = names[difflib.get_close_matches(name[:200].lower(), names, n=1, cutoff=0)[0]]
    choices = f" Choose from: {', '.join(names.values())}." if 1 < len(names) <= 8 else ""
    return f"{problem} Did you mean '{nearest}'?{choices}"


def listed(items: Iterable[str], most: int = 6) -> str:
    """The first few, and how many more there are."""
    every = list(items)
    return ", ".join(every[:most]) + (f" and {len(every) - most} more" if every[most:] else "")


def quoted(names: Iterable[str]) -> str:
    return listed(f"'{name}'" for name in names)


def is_typo(name: str, known: str) -> bool:
    """Whether `name` is a slip of the finger for `known`, and not some other word."""
    name, known = spelling(name), spelling(known)
    similar = difflib.SequenceMatcher(None, name, known).ratio
    return abs(len(name) - len(known)) <= 1 and similar() >= 0.8


def unknown_name(kind: str, name: str, known: Collection[str], advice: str = "") -> UnknownName:
    error = Typo if any(is_typo(name, each) for each in known) else UnknownName
    return error(f"{unknown(kind, name, known)} {advice}".rstrip())


def spelling(name: str) -> str:
    """What is left of a name without letter case, stray spaces and `-` for `_`."""
    return name.strip().lower().replace("-", "_")


def choose(kind: str, name: str, known: Iterable[str]) -> str:
    """The known name that `name` spells, exactly or else loosely."""
    names = list(known)
    if name in names:
        return name
    for candidate in names:
        if spelling(candidate) == spelling(name):
            return candidate
    raise unknown_name(kind, name, names)
