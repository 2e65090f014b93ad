"""The registry as people read it: in `sweep optimize --list-flags`, and in the docs."""

from sweep.documents import Record
from sweep.flags.flag import GraphFlag, Optimizer, Rewrite
from sweep.flags.registry import GRAPH_FLAGS, OPTIONS, RUN_KEYS, SESSION_KEYS, session_flag_name
from sweep.targets import installed_targets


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
    options = [
        ListedFlag(
            name=option.name,
            usage=f"{option.name}={option.placeholder}",
            category=option.category,
            description=option.description,
        )
        for option in OPTIONS.values()
    ]
    return Listing(flags=(*map(_listed, GRAPH_FLAGS.values()), *options, *_keyed()))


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


def _keyed() -> list[ListedFlag]:
    session = ListedFlag(
        name="session.KEY",
        usage="session.KEY=VALUE",
        category="session",
        description="A session configuration entry",
        keys=tuple(session_flag_name(key).removeprefix("session.") for key in SESSION_KEYS),
    )
    run = ListedFlag(
        name="run.KEY",
        usage="run.KEY=VALUE",
        category="session",
        description="An option of each run",
        keys=(
            *RUN_KEYS,
            *(key for target in installed_targets().values() for key in target.run_options),
        ),
    )
    raw = ListedFlag(
        name="raw.KIND.KEY",
        usage="raw.KIND.KEY=VALUE",
        category="session",
        description="Any key of the kind ep, session or run, passed on unchecked",
    )
    providers = [
        ListedFlag(
            name="ep.KEY",
            usage="ep.KEY=VALUE",
            category="provider",
            description=f"A provider option of {target.name}",
            keys=tuple(target.known_options),
        )
        for target in installed_targets().values()
        if target.known_options
    ]
    return [session, run, raw, *providers]
