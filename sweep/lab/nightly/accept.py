"""Making the latest night of some cells their standard."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import PurePath

from sweep.device.host import exclusive
from sweep.errors import SweepError, choose
from sweep.lab.nightly.history import Night, read_histories
from sweep.lab.nightly.old_models import drop_models
from sweep.lab.nightly.standards import Standards, read_standards
from sweep.report.answer import flags_text
from sweep.results.records import Cell
from sweep.results.wording.text import duration
from sweep.workload.sources import expand
from sweep.workspace import Workspace

Timed = list[tuple[str | None, list[Night]]]
"""For each cell, its catalog and the nights that timed it, the newest first."""


def accept_latest(
    workspace: Workspace,
    catalog: str | None,
    models: Sequence[str],
    targets: Sequence[str],
    say: Callable[[str], None],
) -> None:
    """What is not named is not narrowed down: with no names at all, every cell is accepted."""
    gone = []
    read_standards(workspace)  # A damaged one is never overwritten.
    with exclusive(say):
        for name, nights in _chosen(_timed(workspace, say), catalog, models, targets):
            latest = nights[0]
            title = f"{latest.cell.model} on {latest.cell.target}" + (f" in {name}" if name else "")
            if Standards(workspace, name, say).accept(latest, nights):
                say(f"{title}: the standard is now the night of {latest.run_id}{_figures(latest)}")
            else:
                gone.append(title)
        drop_models(workspace, [standard.night.cell for standard in read_standards(workspace)])
    if gone:
        raise SweepError(
            f"Not accepted, since the model that was timed is gone: {', '.join(gone)}. "
            "Run `sweep nightly`, and accept that night."
        )


def _timed(workspace: Workspace, say: Callable[[str], None]) -> Timed:
    cells = [
        (catalog, timed)
        for catalog, history in read_histories(workspace, say).items()
        for nights in history.nights.values()
        if (ran := [night for night in nights if night.baseline])
        and (timed := [night for night in ran if not night.emulated] or ran)
    ]
    if not cells:
        raise SweepError(
            f"No night in {workspace.results} has timed a model on this machine. "
            "Run `sweep nightly` first, or name its folder with --workspace."
        )
    return cells


def _chosen(
    cells: Timed, catalog: str | None, models: Sequence[str], targets: Sequence[str]
) -> Timed:
    if catalog:
        known = {name for name, _ in cells if name}
        wanted = choose("catalog", catalog if catalog in known else PurePath(catalog).stem, known)
        cells = [(name, nights) for name, nights in cells if name == wanted]
    if models:
        named = {name for model in models for name in _meant(model, [n[0].cell for _, n in cells])}
        cells = [(name, nights) for name, nights in cells if nights[0].cell.model in named]
    if missing := set(targets) - {nights[0].cell.target for _, nights in cells}:
        raise SweepError(f"No night has timed this on {min(missing)}. Leave out --target.")
    return [cell for cell in cells if not targets or cell[1][0].cell.target in targets]


def _meant(given: str, cells: Sequence[Cell]) -> set[str]:
    """By its name, by its plain name for all its sizes, or as it was given to `nightly -m`."""
    named: dict[str, set[str]] = defaultdict(set)
    for cell in cells:
        for name in filter(None, (cell.model, cell.family)):
            named[name].add(cell.model)
    found = set(named.get(given, ()))
    for ref in [] if found else expand(given):
        of_source = {cell.model for cell in cells if cell.source == ref.source}
        found |= of_source or named[choose("model", ref.name, sorted(named))]
    return found


def _figures(night: Night) -> str:
    assert night.baseline
    ms, cycles = night.baseline.median_ms, night.baseline.cycles
    figure = duration(ms) if ms else f"{cycles:,} cycles" if cycles else "not timed"
    champion = f", champion {flags_text(night.champion_flags)}" if night.champion_flags else ""
    return f" (baseline {figure}{champion})."
