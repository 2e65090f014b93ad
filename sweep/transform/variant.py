"""Building the file that a list of flags describes, in three cached stages.

pinned shapes -> exact flags -> precision

A stage that changes nothing hands on its input, so the trials of a cell share what they can.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path

import onnxruntime

from sweep import cache
from sweep.documents import Record, parse, read_json, write_json
from sweep.errors import SweepError
from sweep.files import read_text, stamps
from sweep.graph import walk
from sweep.graph.load import model_files, read_graph
from sweep.targets import get_target
from sweep.transform.bake import Edit
from sweep.transform.draft import Draft
from sweep.transform.exact import apply_flags, pin
from sweep.transform.flags.parse import changes_graph, is_of_recipe
from sweep.transform.flags.quant import PRECISION
from sweep.transform.flags.recipe import Recipe, idle_options, recipe_of
from sweep.transform.flags.registry import GRAPH_FLAGS, OFF, PIN_SHAPES, PINNED
from sweep.transform.samples import Calibration

PACKAGE = Path(__file__).parents[1]
_SOURCES = ("transform/**/*.py", "graph/**/*.py", "workload/shapes.py")
_MODEL, _OUTCOME, _RANKING = "model.onnx", "outcome.json", "ranking.json"
_ONE_SIZE = "Its shapes are pinned, so it takes inputs of these sizes alone."
_GENERATED = (
    "Calibrated on generated inputs, which is enough for timing but understates the loss. "
    "For a model to deploy, give real ones with --samples."
)


@dataclass(frozen=True)
class Variant:
    path: Path
    exact_path: Path
    """The variant before its precision step."""
    notes: tuple[str, ...] = ()
    matched: tuple[str, ...] = ()
    """The flags that changed the graph."""
    warnings: tuple[str, ...] = ()
    """What may make the model wrong, or not what was asked for."""


@dataclass(frozen=True)
class Layer:
    name: str
    """What `quant.keep_float=` and `quant.keep_16bit=` take."""
    operator: str
    harm: float
    """Its share of the outputs' squared error, measured with it alone quantized. They sum to 1."""
    cost: float
    """Its share of the model's arithmetic."""


class _Ranking(Record):
    layers: tuple[Layer, ...]


class _Outcome(Record):
    matched: tuple[str, ...]
    notes: tuple[str, ...]
    warnings: tuple[str, ...]


@functools.cache
def builder_key(package: Path = PACKAGE) -> str:
    """A digest of the code that builds variants, so that a changed builder reuses nothing."""
    files = sorted(file for pattern in _SOURCES for file in package.glob(pattern))
    libraries = onnxruntime.__version__, version("onnx"), version("onnx-ir")
    return cache.key([read_text(file) for file in files], libraries)


def build_variant(
    model: Path,
    flags: Sequence[str],
    *,
    content: str,
    shapes: Mapping[str, Sequence[int]] | None = None,
    calibration: Sequence[Path] = (),
    target: str | None = None,
    own_inputs: bool = False,
    op_libraries: Sequence[str] = (),
) -> Variant:
    """Apply parsed flags to the model whose `content_hash` is `content`.

    `shapes` pins the inputs first. `calibration` holds saved inputs, which are the user's where
    `own_inputs`. Where nothing changes, the variant's path is the model's. Raises ModelError where
    a flag cannot be applied.
    """
    build = _Build(model, content, op_libraries)
    if shapes:
        sizes = {name: [int(size) for size in shape] for name, shape in shapes.items()}
        if build.advance(sizes, functools.partial(_pin, sizes)) and PINNED in flags:
            build.notes.append(_ONE_SIZE)
    if exact := _exact_flags(flags):
        build.advance(exact, lambda draft, scratch: apply_flags(draft, exact, scratch))
    exact_path = build.path
    if recipe := recipe_of(flags, get_target(target) if target else None):
        samples = Calibration(tuple(calibration))
        lower = functools.partial(_lower, model, recipe, samples)
        lowered = build.advance((asdict(recipe), samples.key), lower)
        if lowered and recipe.calibrates and not own_inputs:
            build.notes.append(_GENERATED)
    idle = idle_options(flags)
    notes = (*build.notes, *idle.values())
    matched = (flag for flag in flags if flag not in idle and _step_of(flag) in build.matched)
    return Variant(build.path, exact_path, notes, tuple(matched), tuple(build.warnings))


def rank_layers(
    model: Path,
    flags: Sequence[str],
    *,
    content: str,
    shapes: Mapping[str, Sequence[int]] | None = None,
    calibration: Sequence[Path] = (),
    target: str | None = None,
    own_inputs: bool = False,
    op_libraries: Sequence[str] = (),
) -> list[Layer]:
    """The layers that `build_variant` converts with the same arguments, most harmful first."""
    recipe = recipe_of(flags, get_target(target) if target else None)
    if recipe is None:
        raise SweepError("Layers are ranked for a precision. Add a flag such as precision=w8a8.")
    exact = [flag for flag in flags if not is_of_recipe(flag)]
    source = build_variant(model, exact, content=content, shapes=shapes, op_libraries=op_libraries)
    samples = Calibration(tuple(calibration))

    def make(folder: Path) -> None:
        from sweep.transform.quantize.ranking import rank

        with cache.scratch() as scratch:
            draft = Draft.read(source.path, op_libraries)
            layers = rank(draft, recipe, samples, scratch, read_graph(model))
        write_json(folder / _RANKING, _Ranking(layers=tuple(layers)))

    subject = content, source.path != model and source.path, stamps(op_libraries)
    key = cache.key(builder_key(), subject, asdict(recipe), samples.key)
    folder = cache.entry("ranking", key, make)
    return list(parse(_Ranking, read_json(folder / _RANKING), folder).layers)


def _step_of(flag: str) -> str:
    return PRECISION.name if is_of_recipe(flag) else flag.partition("=")[0]


def _exact_flags(flags: Sequence[str]) -> list[str]:
    """The flags of the second stage, with the `no_` flags that keep out something they need."""
    exact = [f for f in flags if changes_graph(f) and not is_of_recipe(f) and f != PINNED]
    rows = filter(None, (GRAPH_FLAGS.get(flag.partition("=")[0]) for flag in exact))
    needs = {OFF + need for row in rows for need in row.needs}
    return exact + [flag for flag in flags if flag in needs]


def _pin(shapes: Mapping[str, Sequence[int]], draft: Draft, scratch: Path) -> Edit:
    pinned = pin(draft, shapes, scratch)
    return Edit(draft, pinned, () if pinned is draft else (PIN_SHAPES.name,))


def _lower(
    original: Path, recipe: Recipe, samples: Calibration, draft: Draft, scratch: Path
) -> Edit:
    from sweep.transform.quantize.lower import lower_precision  # onnx-ir is slow to import.

    return lower_precision(draft, recipe, samples, scratch, read_graph(original))


def _with_same_noise(source: Draft, derived: Draft) -> Draft:
    if not any(map(walk.may_draw, walk.all_nodes(source.model))):
        return derived
    from sweep.transform import noise  # onnx-ir is slow to import.

    return derived.with_model(noise.with_draws_of(source.model, derived.model))


class _Build:
    """The file that the stages have made so far, and what they had to say."""

    def __init__(self, model: Path, content: str, op_libraries: Sequence[str]) -> None:
        self.path, self.op_libraries = model, op_libraries
        self.key = cache.key(content, builder_key(), stamps(op_libraries))
        self.matched: list[str] = []
        self.notes: list[str] = []
        self.warnings: list[str] = []

    def advance(self, asked: object, stage: Callable[[Draft, Path], Edit]) -> bool:
        """Whether the stage changed the model. `asked` is all else that its result depends on."""
        key = cache.key(self.key, asked)
        folder = cache.entry("variant", key, functools.partial(self._make, stage))
        outcome = parse(_Outcome, read_json(folder / _OUTCOME), folder)
        self.matched += outcome.matched
        self.notes += outcome.notes
        self.warnings += outcome.warnings
        if outcome.matched:
            self.path, self.key = folder / _MODEL, key
        return bool(outcome.matched)

    def _make(self, stage: Callable[[Draft, Path], Edit], folder: Path) -> None:
        with cache.scratch() as scratch:
            step = stage(source := Draft.read(self.path, self.op_libraries), scratch)
            if step.matched:
                # Stored as the baseline is, so that a trial differs from it by its flags alone.
                after = _with_same_noise(source, step.after)
                after.save(folder / _MODEL, external_data=len(model_files(self.path)) > 1)
        outcome = _Outcome(matched=step.matched, notes=step.notes, warnings=step.warnings)
        write_json(folder / _OUTCOME, outcome)
