"""Catalogs: which models to sweep, on which targets, with which hypotheses."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, StrictBool

from sweep.documents import Record, parse, read_toml
from sweep.errors import SweepError, choose, spelling
from sweep.evaluate.accuracy.limits import Limit, parse_limits
from sweep.evaluate.protocol import Protocol, not_a_bool
from sweep.evaluate.status import BASELINE, CONTROL, SAFE_BASELINE
from sweep.files import at_home
from sweep.targets import TARGETS, get_target
from sweep.transform.flags.parse import parse_flags
from sweep.workload.dims import split_dims
from sweep.workload.pipelines.layout import Pipeline
from sweep.workload.pipelines.recognize import is_workload
from sweep.workload.samples.feeds import Spool
from sweep.workload.sources import ModelRef, expand, unique_names, whole
from sweep.workload.usercode import UserFunction
from sweep.workspace import PACKAGED, PathLike, Workspace

MAX_CATALOG_BYTES = 4 * 2**20
MAX_TRIALS = 100_000
RESERVED = (BASELINE, CONTROL, SAFE_BASELINE)

Hypotheses = dict[str, tuple[str, ...]]
_Names = Annotated[tuple[str, ...], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]
_Size = Annotated[int, BeforeValidator(not_a_bool), Field(ge=0)]
_Sizes = Annotated[tuple[_Size, ...], BeforeValidator(lambda v: v if isinstance(v, list) else [v])]


class _FileTable(Record):
    source: str
    flags: _Names = ()


class _ModelTable(Record):
    source: _Names = Field(min_length=1)
    """Several are the models of one `pipeline`."""
    flags: _Names = ()
    target: str | None = None
    rivals: dict[str, _FileTable] | None = None
    name: str | None = Field(default=None, min_length=1)
    dims: dict[str, _Sizes] = Field(default_factory=dict)
    inputs: str | None = None
    sources: dict[str, str] = Field(default_factory=dict)
    op_libraries: _Names = ()
    samples: str | None = None
    preprocessor: str | None = None
    pipeline: str | None = None
    accuracy: dict[str, Annotated[float, BeforeValidator(not_a_bool)]] = Field(default_factory=dict)


class _CatalogFile(Record):
    targets: _Names = ()
    tune: StrictBool = False
    protocol: Protocol = Protocol()
    baseline: dict[str, _Names] = Field(default_factory=dict)
    hypotheses: dict[str, Any] | None = None
    models: tuple[_ModelTable, ...] = Field(min_length=1)


@dataclass(frozen=True)
class ModelEntry:
    name: str
    source: str
    dims: Mapping[str, int] = field(default_factory=dict)
    inputs: Path | None = None
    sources: Mapping[str, str] = field(default_factory=dict)
    """Another file for some targets."""
    op_libraries: tuple[str, ...] = ()
    samples: Path | Spool | None = None
    preprocessor: Path | None = None
    limits: tuple[Limit, ...] = ()
    size_lists: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """The axes with several sizes. A run makes an entry for each size, which has no lists."""
    family: str | None = None
    """In such an entry, the model's plain name."""
    phase_dims: Mapping[str, int] = field(default_factory=dict)
    """The sizes of a decoder's phase. They hold for what is timed, and not for the samples."""
    pipeline: Pipeline | None = None
    """Of a workload, whose `source` is its folder."""
    copies: Mapping[str, Path] = field(default_factory=dict)
    """Files to read in place of the source's, by component. One model has the name ""."""

    @property
    def functions(self) -> list[UserFunction]:
        """The user's metrics and pipeline."""
        pipeline = self.pipeline.function if self.pipeline else None
        return list(filter(None, (*(limit.function for limit in self.limits), pipeline)))

    def source_on(self, target: str) -> str:
        return self.sources.get(target, self.source)


@dataclass(frozen=True)
class Rival:
    """Another model, or the model on another target, to time against the cell's own."""

    name: str
    model: ModelEntry
    flags: tuple[str, ...] = ()
    target: str | None = None
    scored: bool = False
    """On real samples, when it was built. Generated inputs would only mislead."""


@dataclass(frozen=True)
class Contest:
    """A model's built files, to time against the first on one target."""

    target: str
    flags: tuple[str, ...]
    rivals: tuple[Rival, ...]


@dataclass(frozen=True)
class Catalog:
    name: str | None
    models: tuple[ModelEntry, ...]
    targets: tuple[str, ...] = ()
    """Empty stands for the targets that the machine has."""
    protocol: Protocol = field(default_factory=Protocol)
    baseline: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    hypotheses: Mapping[str, Hypotheses] | None = None
    """By target. None stands for the flags that apply to each model."""
    tune: bool = False
    """`nightly` searches, as `tune` does, instead of timing the list of hypotheses."""
    contests: Mapping[str, Contest] = field(default_factory=dict)
    """In a shortlist, by the model's name."""


def find_catalog(name: PathLike, workspace: Workspace) -> Path:
    """A file, or a name in the workspace's catalog folder or in the packaged one."""
    text = str(name).strip()
    if Path(text).is_file() or text.lower().endswith(".toml") or set(text) & set("/\\"):
        return at_home(text).absolute()
    folders = (PACKAGED / "catalog", workspace.catalogs)
    known = {file.stem: file for folder in folders for file in sorted(folder.glob("*.toml"))}
    return known[choose("catalog", text, known)]


def read_catalog(path: Path) -> Catalog:
    file = parse(_CatalogFile, read_toml(path, MAX_CATALOG_BYTES), path)
    with _at(path, "targets"):
        targets = tuple(dict.fromkeys(get_target(name).name for name in file.targets))
    with _at(path, "baseline"):
        baseline = {
            name: parse_flags(flags, TARGETS[name]) for name, flags in _by_target(file.baseline)
        }
    hypotheses = None if file.hypotheses is None else _hypotheses(file.hypotheses, path)
    models = _models(file.models, path)
    contests = dict(_contests(file, models, path))
    return Catalog(
        path.stem, models, targets, file.protocol, baseline, hypotheses, file.tune, contests
    )


def entries_of(
    sources: Sequence[PathLike],
    samples: Path | Spool | None = None,
    function: UserFunction | None = None,
    base: Path | None = None,
) -> tuple[ModelEntry, ...]:
    """The models and workloads that these sources name. One that is named twice is swept once."""
    texts = [str(source) for source in sources]
    if function:
        return (_own_workload(texts, function, base),)
    found: dict[ModelRef, Pipeline | None] = {}
    for text in texts:
        if is_workload((ref := whole(text, base)).source, samples):
            found[ref] = Pipeline()
        else:
            found |= dict.fromkeys(expand(text, base))
    pairs = zip(unique_names(found), found.values(), strict=True)
    return tuple(ModelEntry(ref.name, ref.source, pipeline=pipeline) for ref, pipeline in pairs)


def _own_workload(sources: Sequence[str], function: UserFunction, base: Path | None) -> ModelEntry:
    models = tuple(dict.fromkeys(ref.source for each in sources for ref in expand(each, base)))
    ref = whole(sources[0], base)
    if len(sources) > 1 or not (len(models) == 1 or Path(ref.source).is_dir()):
        ref = ModelRef(function.name, str(Path(function.file).parent))
    return ModelEntry(unique_names([ref])[0].name, ref.source, pipeline=Pipeline(function, models))


def read_pipeline(address: str | None, base: Path | None = None) -> UserFunction | None:
    function = UserFunction.read(address, base) if address else None
    if address is not None and not function:
        raise SweepError(f"The pipeline '{address[:200]}' is not of the form FILE.py:FUNCTION.")
    return function


@contextmanager
def _at(path: Path, place: str) -> Iterator[None]:
    try:
        yield
    except SweepError as error:
        raise SweepError(f"{path}, at {place}: {error}") from error


def _by_target(table: Mapping[str, Any]) -> list[tuple[str, Any]]:
    spelled = [(get_target(name).name, value) for name, value in table.items()]
    _require_distinct([name for name, _ in spelled], "target")
    return spelled


def _require_distinct(names: Sequence[str], kind: str) -> None:
    seen = set()
    for name in names:
        if spelling(name) in seen:
            raise SweepError(f"The {kind} '{name}' is given twice. Rename or remove one.")
        seen.add(spelling(name))


def _hypotheses(table: Mapping[str, Any], path: Path) -> dict[str, Hypotheses]:
    """`[hypotheses]` holds for every target, and `[hypotheses.TARGET]` adds to it for one."""
    with _at(path, "hypotheses"):
        own = dict(_by_target({k: v for k, v in table.items() if isinstance(v, dict)}))
    common = _flag_lists({k: v for k, v in table.items() if not isinstance(v, dict)}, path, None)
    return {name: common | _flag_lists(own.get(name, {}), path, name) for name in TARGETS}


def _flag_lists(table: Mapping[str, Any], path: Path, target: str | None) -> Hypotheses:
    place = f"hypotheses.{target}" if target else "hypotheses"
    with _at(path, place):
        _require_distinct(list(table), "hypothesis")
    lists = {}
    for name, value in table.items():
        flags = [value] if isinstance(value, str) else value
        with _at(path, f"{place}.{name}"):
            if spelling(name) in (*RESERVED, ""):
                raise SweepError(f"The name '{name}' is sweep's own. Choose another.")
            if not isinstance(flags, list) or not all(isinstance(f, str) for f in flags):
                raise SweepError('Expected a list of flags, such as ["opt_level=disable"].')
            lists[name.strip()] = parse_flags(flags, TARGETS[target] if target else None)
    return lists


def _models(tables: Sequence[_ModelTable], path: Path) -> tuple[ModelEntry, ...]:
    with _at(path, "models"):
        _require_distinct([table.name for table in tables if table.name], "model name")
    found: list[ModelEntry] = []
    for index, table in enumerate(tables):
        with _at(path, f"models[{index}]"):
            found += _entries(table, path.parent)
    named = unique_names(ModelRef(entry.name, entry.source) for entry in found)
    return tuple(replace(entry, name=ref.name) for entry, ref in zip(found, named, strict=True))


def _contests(
    file: _CatalogFile, models: Sequence[ModelEntry], path: Path
) -> Iterator[tuple[str, Contest]]:
    if not any(table.rivals is not None or table.target or table.flags for table in file.models):
        return
    is_whole = all(table.rivals is not None and table.target for table in file.models)
    if not is_whole or file.hypotheses or file.baseline or len(models) != len(file.models):
        raise SweepError(
            f"{path}: `target`, `flags` and `rivals` belong to a shortlist, where every model is "
            "one file with a `target` and `rivals`. Otherwise use `targets` and [hypotheses]."
        )
    for index, (table, entry) in enumerate(zip(file.models, models, strict=True)):
        with _at(path, f"models[{index}]"):
            target, files = get_target(table.target or ""), table.rivals or {}
            _require_distinct([*RESERVED, *files], "name")
            rivals = tuple(
                Rival(
                    name,
                    replace(entry, name=name, source=_one(each.source, path.parent), sources={}),
                    parse_flags(each.flags, target),
                )
                for name, each in files.items()
            )
            yield entry.name, Contest(target.name, parse_flags(table.flags, target), rivals)


def _entries(table: _ModelTable, base: Path) -> Iterator[ModelEntry]:
    if len(table.source) > 1 and not table.pipeline:
        raise SweepError("Several sources need a `pipeline`. Else give each its own [[models]].")
    samples = _beside(base, table.samples) if table.samples else None
    found = entries_of(table.source, samples, read_pipeline(table.pipeline, base), base)
    dims, size_lists = split_dims({name.strip(): sizes for name, sizes in table.dims.items()})
    for each in found:
        name = f"{table.name}/{each.name}" if table.name and len(found) > 1 else table.name
        yield replace(
            each,
            name=name or each.name,
            dims=dims,
            size_lists=size_lists,
            inputs=_beside(base, table.inputs) if table.inputs else None,
            sources={target: _one(source, base) for target, source in _by_target(table.sources)},
            op_libraries=tuple(str(_beside(base, library)) for library in table.op_libraries),
            samples=samples,
            preprocessor=_beside(base, table.preprocessor) if table.preprocessor else None,
            limits=parse_limits(table.accuracy, base),
        )


def _one(source: str, base: Path) -> str:
    refs = expand(source, base)
    if len(refs) > 1:
        raise SweepError(f"'{source}' names {len(refs)} models. `sources` takes one a target.")
    return refs[0].source


def _beside(base: Path, text: str) -> Path:
    return base / text.replace("\\", "/")
