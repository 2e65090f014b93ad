"""What the cells of each target try, from a request and its catalog."""

import re
from collections.abc import Iterable, Mapping, Sequence

from sweep.device.runtimes import get_runtime
from sweep.errors import SweepError, choose, spelling
from sweep.evaluate.status import BASELINE
from sweep.lab.request import Request
from sweep.study.catalog import Catalog, Hypotheses
from sweep.study.plan import NAMED_HYPOTHESES, Flags
from sweep.targets import TARGETS
from sweep.transform.flags.parse import combine, parse_flags, suits
from sweep.transform.flags.settings import session_settings


def baselines_of(request: Request, catalog: Catalog, targets: Sequence[str]) -> dict[str, Flags]:
    """A provider option goes to the targets that know it."""
    flags = parse_flags(request.baseline)
    own = {t: [flag for flag in flags if suits(flag, TARGETS[t])] for t in targets}
    if unused := set(flags).difference(*own.values()):
        raise SweepError(f"{min(unused)} is no option of {', '.join(targets)}. Leave it out.")
    return {target: combine(catalog.baseline.get(target, ()), own[target]) for target in targets}


def hypotheses_of(
    request: Request, catalog: Catalog, targets: Sequence[str]
) -> dict[str, Hypotheses | None]:
    own = {"h_flags": parse_flags(request.flags)} if request.flags else {}
    if not request.hypotheses and not own:
        return {target: (catalog.hypotheses or {}).get(target) for target in targets}
    # The baseline is always timed, so to name it alone asks for a plain benchmark.
    wanted = [name for name in request.hypotheses if spelling(name) != BASELINE]
    if catalog.hypotheses is not None:
        tables = _with_named(catalog.hypotheses, targets)
        known = dict.fromkeys(name for table in tables.values() for name in table)
        names = [choose("hypothesis", name, known) for name in wanted]
        return {t: {n: table[n] for n in names if n in table} | own for t, table in tables.items()}
    chosen = dict(map(_default_hypothesis, wanted))
    return dict.fromkeys(targets, chosen | own)


def _with_named(tables: Mapping[str, Hypotheses], targets: Sequence[str]) -> dict[str, Hypotheses]:
    """A catalog's hypotheses, and the well-known ones whose names it does not use."""
    taken = {spelling(name) for table in tables.values() for name in table}
    free = {name: flags for name, flags in NAMED_HYPOTHESES.items() if spelling(name) not in taken}
    return {
        target: tables[target]
        | {n: flags for n, flags in free.items() if all(suits(f, TARGETS[target]) for f in flags)}
        for target in targets
    }


def _default_hypothesis(name: str) -> tuple[str, Flags]:
    """Without a catalog's, a hypothesis is a well-known one, or any flag after `h_`."""
    try:
        (flag,) = parse_flags([re.sub(r"^\s*[hH][_-]", "", name)])
    except SweepError:
        name = choose("hypothesis", name, NAMED_HYPOTHESES)
        return name, NAMED_HYPOTHESES[name]
    return f"h_{flag}", (flag,)


def require_runtimes(tables: Iterable[Mapping[str, Flags] | None]) -> None:
    names = {
        session_settings(flags).runtime for table in tables if table for flags in table.values()
    }
    for name in filter(None, names):
        get_runtime(name)
