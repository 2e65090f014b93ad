"""The files of winml-cli's autoconfig tool: its five layouts of results, as one record."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

from pydantic import AliasChoices, AliasPath, BaseModel, ConfigDict, Field

from sweep.documents import parse, read_json
from sweep.errors import SweepError, spelling
from sweep.targets import get_target, targets_for
from sweep.transform.flags.parse import parse_flags

_FOLDERS = {"qnn": "qnn_npu", "gpu": "qnn_gpu", "dml": "dml_gpu", "cpu": "cpu"}
_SHORTHAND = {
    "conv fusions": ("conv_bn_fusion", "conv_add_fusion", "conv_activation_fusion"),
    "ln": ("layer_norm_fusion",),
    "skip_ln": ("skip_layer_norm_fusion",),
}
_OPSET = re.compile(r"opset[ =]?(\d{1,3})", re.IGNORECASE)
_FILLER = re.compile(r"\(.*?\)|\b(explicit|only|no opts)\b", re.IGNORECASE)

Sessions = tuple[Annotated[float, Field(ge=1e-9, le=1e12)], ...]


class Foreign(BaseModel):
    """A record of another tool's, of which we read a part."""

    model_config = ConfigDict(frozen=True, str_strip_whitespace=True, allow_inf_nan=False)


class Entry(Foreign):
    """One hypothesis. Its `assumed_median_p50_ms` was never measured, and is not read."""

    status: str = "OK"
    label: str = Field("", validation_alias=AliasChoices("label", "description"))
    opset: int | str | None = None
    optim: dict[str, bool] | None = Field(
        None, validation_alias=AliasChoices("extra_optim", "optim")
    )
    build_flags: tuple[str, ...] | None = None
    first_ms: Sessions | None = Field(
        None, validation_alias=AliasChoices(AliasPath("full", "p50s_ms"), "full_p50s_ms")
    )
    confirm_p50s_ms: Sessions | None = None
    confirm_champ_p50s_ms: Sessions | None = None
    confirm_baseline_p50s_ms: Sessions | None = None
    why: str | None = Field(
        None, validation_alias=AliasChoices("reason", "build_error", "noop_note")
    )

    @property
    def sessions_ms(self) -> tuple[float, ...]:
        parts = (self.first_ms, self.confirm_p50s_ms, self.confirm_champ_p50s_ms)
        return tuple(ms for part in parts for ms in part or ())

    @property
    def opset_number(self) -> int | None:
        found = _OPSET.search(f"opset {self.opset}") or _OPSET.search(self.label)
        return int(found[1]) if found else None

    @property
    def changes(self) -> list[str]:
        """What the label names beside the opset."""
        parts = _OPSET.sub("", _FILLER.sub("", self.label)).split("+")
        return [part.strip() for part in parts if part.strip()]

    def flags(self, baseline_opset: int | None) -> tuple[str, ...]:
        """From `optim` where the layout has it, else from the label."""
        if self.optim:
            names = [name if on else f"no_{name}" for name, on in self.optim.items()]
        else:
            names = [name for part in self.changes for name in _SHORTHAND.get(part, (part,))]
        if self.opset_number not in (None, baseline_opset):
            names.append(f"opset={self.opset_number}")
        return our_flags(names)


class Sweep(Foreign):
    """One model on one target."""

    model_id: str
    hypotheses: dict[str, Entry]
    ep: str | None = None
    device: str | None = None
    timestamp: str | None = None
    baseline_opset: int | None = None
    errors: tuple[str, ...] = ()


def our_flags(names: Iterable[str]) -> tuple[str, ...]:
    """Those that we have, under that name or as its fusion."""
    return parse_flags(filter(None, (_flag(name) or _flag(f"{name}_fusion") for name in names)))


def _flag(name: str) -> str | None:
    try:
        return parse_flags([name])[0]
    except (SweepError, IndexError):
        return None


def json_files(path: Path, pattern: str) -> list[Path]:
    return sorted(path.rglob(pattern)) if path.is_dir() else [path]


def has_key(document: Any, key: str) -> bool:
    return isinstance(document, dict) and key in map(spelling, document)


def read_sweep(file: Path) -> Sweep:
    document = read_json(file)
    if has_key(document, "findings"):
        raise SweepError(f"{file} holds findings, not results. Use `sweep knowledge import`.")
    if not has_key(document, "hypotheses"):
        raise SweepError(f"{file} has no 'hypotheses', so it is no results file of autoconfig's.")
    return parse(Sweep, document, file)


def target_of(file: Path, ep: str | None, device: str | None, fallback: str | None) -> str:
    """What the file says; else what the user says; else what autoconfig's folder is for."""
    try:
        if len(named := targets_for(ep, device)) == 1:
            return named[0].name
    except SweepError as error:
        raise SweepError(f"{file}: {error}") from error
    if fallback:
        return get_target(fallback).name
    for folder in file.resolve().parents:
        if found := re.fullmatch(r"catalog-(qnn|gpu|dml|cpu)-sweep", folder.name):
            return _FOLDERS[found[1]]
    raise SweepError(f"{file} does not say which target it is about. Name it with --target.")
