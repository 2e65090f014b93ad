"""The registry as people read it: in `sweep optimize --list-flags`, and in the docs."""

from collections.abc import Iterable

from sweep.documents import Record
from sweep.targets import installed_targets
from sweep.transform.flags.flag import GraphFlag, Optimizer, Rewrite
from sweep.transform.flags.registry import GRAPH_FLAGS, OPTIONS, RUN_KEYS, SESSION_FLAGS


class ListedFlag(Record):
    name: str
    usage: str
    category: str
    description: str
    needs: tuple[str, ...] = ()
    default_on: tuple[str, ...] = ()
    """The targets for which `sweep optimize` applies it when given no flag."""
    ort_names: tuple[str, ...] = ()
    keys: tuple[str, ...] = ()


class Listing(Record):
    format: int = 1
    flags: tuple[ListedFlag, ...]


def list_flags() -> Listing:
    targets = installed_targets().values()
    session = [name.removeprefix("session.") for name in SESSION_FLAGS]
    run = [*RUN_KEYS, *(key for target in targets for key in target.run_options)]
    unchecked = "Any key of the kind ep, session or run, passed on unchecked"
    flags = (
        *map(_listed, GRAPH_FLAGS.values()),
        *(
            _valued(o.name, o.category, o.description, value=o.placeholder)
            for o in OPTIONS.values()
        ),
        _valued("session.KEY", "session", "A session configuration entry", session),
        _valued("run.KEY", "session", "An option of each run", run),
        _valued("raw.KIND.KEY", "session", unchecked),
        *(
            _valued("ep.KEY", "provider", f"A provider option of {each.name}", each.known_options)
            for each in targets
            if each.known_options
        ),
    )
    return Listing(flags=flags)


def _listed(row: GraphFlag) -> ListedFlag:
    value = "[=LIMIT]" if isinstance(row, Rewrite) and row.takes_limit else ""
    targets = installed_targets().values()
    inert = isinstance(row, Optimizer) and not row.acts_on_cpu
    return ListedFlag(
        name=row.name,
        usage=row.name + value,
        category=row.category,
        description=row.description + (" (GPU providers only: changes no file)" if inert else ""),
        needs=() if inert else row.needs,
        default_on=tuple(t.name for t in targets if row.name in t.optimize_defaults),
        ort_names=row.ort_names,
    )


def _valued(
    name: str, category: str, text: str, keys: Iterable[str] = (), value: str = "VALUE"
) -> ListedFlag:
    usage = f"{name}={value}"
    return ListedFlag(name=name, usage=usage, category=category, description=text, keys=tuple(keys))
