"""The targets that other packages add, through the entry point group `sweep.targets`."""

import logging
import re
from collections.abc import Collection
from importlib.metadata import EntryPoint, entry_points

from sweep.targets.target import Target

_log = logging.getLogger(__name__)


def added_targets(taken: Collection[str]) -> dict[str, Target]:
    """By name. One that is broken is left out, with a warning."""
    added: dict[str, Target] = {}
    for entry in sorted(entry_points(group="sweep.targets"), key=lambda each: each.name):
        try:
            added[entry.name] = _load(entry, {*taken, *added})
        except (Exception, SystemExit) as error:  # noqa: BLE001 - it is another package's code.
            _log.warning(
                "The target %r (%s) is left out: %r. Update or uninstall the package %s.",
                entry.name,
                entry.value,
                error,
                entry.dist and entry.dist.name,
            )
    return added


def _load(entry: EntryPoint, taken: Collection[str]) -> Target:
    if entry.name in taken:
        raise ValueError("another target has this name")
    if not re.fullmatch("[a-z][a-z0-9_]*", entry.name):  # It becomes part of file names.
        raise ValueError("a name takes lower-case letters, digits and underscores")
    target = entry.load()
    if not isinstance(target, Target) or target.name != entry.name:
        raise TypeError("it is not a sweep.targets.Target of this name")
    return target
