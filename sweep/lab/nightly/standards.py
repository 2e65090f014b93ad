"""A cell's standard: the night that it may not become slower than until a user says so.

Last night alone is no yardstick, since a model can slow a little every night.
"""

import platform
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from sweep import cache
from sweep.documents import STORED, Record, parse, read_versioned, write_json
from sweep.errors import SweepError
from sweep.files import remove_files
from sweep.lab.nightly.history import NIGHTS_KEPT, Night, renamed
from sweep.lab.nightly.old_models import find_model, keep_model
from sweep.results.store import file_name
from sweep.results.wording.text import command_line
from sweep.study.strategies.releases import Kind
from sweep.workspace import Workspace

FORMAT = 1
_SLOWDOWNS = (Kind.SLOWER, Kind.CYCLES, Kind.FALLBACK)


class Standard(Record):
    format: int = FORMAT
    catalog: str | None = None
    night: Night
    alike: tuple[Night, ...] = ()
    """The latest nights of its setting. They show its spread once it can no longer be run."""

    @property
    def accept_command(self) -> str:
        catalog = ["--catalog", self.catalog] if self.catalog else []
        cell = ["-m", self.night.cell.model, "--target", self.night.cell.target]
        return command_line(["sweep", "accept", *catalog, *cell])


@dataclass(frozen=True)
class Standards:
    """Those of one catalog on this machine. Change them only while holding the machine's lock."""

    workspace: Workspace
    catalog: str | None
    say: Callable[[str], None]

    def for_night(self, tonight: Night, earlier: Sequence[Night]) -> Standard | None:
        """What to compare tonight with. A cell gets a standard when it is first timed."""
        file, nights = self._file(tonight), [tonight, *earlier]
        stored = _read(file) if file.exists() else None
        if not tonight.baseline:
            return stored
        night = stored.night if stored else self._first(tonight, earlier)
        if night.setting == tonight.setting and tonight.champion_flags and not night.champion_flags:
            night = tonight  # Noise or the budget may have kept the first from finding a champion.
        standard = self._standard(night, [*nights, *(stored.alike if stored else ())])
        title = f"{night.cell.model} on {night.cell.target}"
        if not keep_model(self.workspace, night.cell):
            self.say(f"The standard of {title} has lost its model. Run: {standard.accept_command}")
        if standard != stored:
            write_json(file, standard.with_unknown_of(*filter(None, [stored])))
        if not stored:
            self.say(f"The night of {night.run_id} is the standard of {title}.")
        return standard

    def accept(self, night: Night, others: Sequence[Night]) -> bool:
        """False, with the old standard left in place, if the night's model is gone."""
        if kept := keep_model(self.workspace, night.cell):
            write_json(self._file(night), self._standard(night, [night, *others]))
        return kept

    def exists_for(self, night: Night) -> bool:
        return self._file(night).exists()

    def rename(self, sources: Mapping[str, str]) -> None:
        """Follow the models that now go by another name."""
        for standard in read_standards(self.workspace):
            night = renamed(standard.night, sources)
            old, new = self._file(standard.night), self._file(night)
            if old.exists() and not new.exists() and _read(old) == standard:
                write_json(new, standard.replace(night=night))
                remove_files(self.workspace.standards, [old])

    def _first(self, tonight: Night, earlier: Sequence[Night]) -> Night:
        """Nights may be older than standards. Take the oldest that can still be run, but go back
        no further than a slowdown that has had its alarm."""
        nights = [tonight]
        for night in (n for n in earlier if n.baseline and n.device_name == tonight.device_name):
            nights.append(night)
            if any(alarm.confirmed and alarm.kind in _SLOWDOWNS for alarm in night.alarms):
                break
        return next((n for n in reversed(nights) if find_model(self.workspace, n.cell)), tonight)

    def _standard(self, night: Night, nights: Iterable[Night]) -> Standard:
        alike = {n.run_id: _lean(n) for n in nights if n.baseline and n.setting == night.setting}
        latest = sorted(alike.values(), key=lambda each: each.run_id, reverse=True)[:NIGHTS_KEPT]
        return Standard(catalog=self.catalog, night=_lean(night), alike=tuple(latest))

    def _file(self, night: Night) -> Path:
        cell = night.cell
        machine = None if night.emulated else platform.node()
        key = cache.key(self.catalog, machine, night.device_name)[:8]
        return self.workspace.standards / f"{file_name(cell.model, cell.target)}.{key}.json"


def read_standards(workspace: Workspace) -> list[Standard]:
    return [_read(file) for file in sorted(workspace.standards.glob("*.json"))]


def _lean(night: Night) -> Night:
    kept = night.baseline, night.champion_trial if night.emulated else None
    return replace(night, trials=tuple(filter(None, kept)), alarms=())


def _read(file: Path) -> Standard:
    try:
        return parse(Standard, read_versioned(file, FORMAT), file, STORED)
    except SweepError as error:
        raise SweepError(f"{error} Without it, the next night sets a new standard.") from error
