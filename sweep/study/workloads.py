"""A workload's fixed facts: its files and samples, and each component with its recorded calls."""

import json
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import onnx

from sweep import cache
from sweep.errors import ModelError, SweepError
from sweep.evaluate.candidate import Candidate
from sweep.evaluate.inspector import Inspector
from sweep.evaluate.setup import Model, Setup, Usage, Workload, component_setup
from sweep.evaluate.whole.recording import record
from sweep.files import write_atomic
from sweep.graph.load import read_graph
from sweep.graph.traits import traits
from sweep.study.catalog import ModelEntry
from sweep.targets import CPU
from sweep.transform.flags.components import TARGET, scoped
from sweep.transform.flags.parse import combine, flags_for
from sweep.transform.flags.recipe import spelled_out
from sweep.workload import npz
from sweep.workload.inputs import Inputs, make_inputs
from sweep.workload.pipelines.layout import NEW_TOKENS, Kind, Layout
from sweep.workload.pipelines.recognize import layout_of
from sweep.workload.pipelines.samples import load_samples, vocabulary_of
from sweep.workload.samples.store import Samples
from sweep.workload.snapshot import Snapshot, model_bytes, snapshot
from sweep.workload.sources import ModelFile
from sweep.workload.usercode import UserFunction


def model_with(
    file: ModelFile,
    copy: Snapshot,
    graph: onnx.ModelProto,
    inputs: Inputs,
    samples: Samples,
    op_libraries: tuple[str, ...],
) -> Model:
    for library in op_libraries:
        if not Path(library).is_file():
            raise ModelError(f"Cannot find the operator library {library}. Check the path.")
    key = npz.digest(inputs.arrays)
    saved = cache.entry("inputs", key, lambda folder: inputs.save(folder / "inputs.npz"))
    return Model(
        copy.path,
        file.source,
        copy.content,
        file.seeded,
        traits(graph),
        len(graph.graph.output),
        inputs,
        saved / "inputs.npz",
        key,
        samples,
        op_libraries,
    )


def prepare_workload(entry: ModelEntry, source: str) -> Model:
    assert entry.pipeline
    if entry.samples is None:
        raise SweepError(f"The pipeline of {entry.name} needs real inputs. Give --samples.")
    layout = layout_of(source, entry.pipeline, entry.samples, entry.dims)
    paths = {name: entry.copies.get(name, file.path) for name, file in layout.models.items()}
    for path in paths.values():
        read_graph(path)  # So that what is wrong with it is said of the user's file.
    vocabulary = vocabulary_of(layout, entry.preprocessor)
    samples = load_samples(layout, entry.samples, entry.preprocessor)
    files = {name: snapshot(path) for name, path in paths.items()}
    largest = max(files.values(), key=lambda each: model_bytes(each.path)).path
    content = cache.key({name: each.content for name, each in files.items()}, layout.settings)
    dims = {NEW_TOKENS: layout.settings[NEW_TOKENS]} if layout.generates else dict(layout.dims)
    model = model_with(
        ModelFile(largest, source, any(file.seeded for file in layout.models.values())),
        Snapshot(largest, content),
        read_graph(largest),
        Inputs({}, dims, tuple(_notes(layout)), (), must_pin=False),
        samples,
        entry.op_libraries,
    )
    return replace(model, workload=Workload(layout, files, _program(layout, entry), vocabulary))


def _notes(layout: Layout) -> Iterator[str]:
    pairs = layout.settings["returned"].items() if layout.kind is Kind.STREAM else ()
    if states := ", ".join(f"'{output}' as '{name}'" for output, name in pairs):
        yield f"The samples are taken for one stream, in order. Fed back, from zeros: {states}."


def _program(layout: Layout, entry: ModelEntry) -> Path:
    function, is_own = layout.function, layout.kind is Kind.OWN
    # A sample may be an object of a class that lies beside the function which made it.
    maker = UserFunction.read(str(entry.samples)) if isinstance(entry.samples, Path) else None
    folders = [str(Path(each.file).parent) for each in (function, maker) if each]
    paths, installed = [Path(each).absolute() for each in sys.path], (sys.prefix, sys.base_prefix)
    program = vars(function) | {
        "settings": layout.settings,
        "generates": layout.generates,
        "folders": folders * is_own,
        # Another runtime has packages of its own.
        "path": [str(p) for p in paths if is_own and not any(map(p.is_relative_to, installed))],
        "run": is_own and entry.pipeline and entry.pipeline.run,
    }
    text = json.dumps(program)
    folder = cache.entry("pipeline", cache.key(text), lambda f: write_atomic(f / "program", text))
    return folder / "program"


def with_components(setup: Setup) -> Setup:
    """One whose calls differ in size stays on the CPU, where the target takes one size alone."""
    if (workload := setup.model.workload) is None:
        return setup
    with Inspector(setup.log("recording"), setup.protocol.timeout_s) as inspector:
        recording = record(setup.model, inspector)
    blank = replace(setup, limits=(), reference=None, original=None)
    components = {
        name: replace(blank, model=_component(setup.model, workload, name, usage))
        for name, usage in recording.usage.items()
    }
    uneven = [name for name, own in components.items() if not own.model.samples.alike]
    moved = (scoped(name, [TARGET + CPU.name]) for name in uneven)
    flags = combine(*moved if setup.target.needs_static_shapes else (), setup.baseline_flags)
    return replace(setup, baseline_flags=flags, recording=recording, components=components)


def _component(whole: Model, workload: Workload, name: str, usage: Usage) -> Model:
    graph = read_graph((copy := workload.files[name]).path)
    samples = replace(
        whole.samples,
        key=cache.key([npz.digest(npz.load_saved(file)) for file in usage.kept]),
        calibration=usage.kept,
        search=(),
        held_out=(),
        typical=usage.typical,
        alike=usage.alike,
        notes=(),
    )
    inputs = make_inputs(graph, given=npz.load_saved(usage.typical))
    file = workload.layout.models[name]
    model = model_with(file, copy, graph, inputs, samples, whole.op_libraries)
    return replace(model, tokens=usage.tokens)


def parts_of(setup: Setup, candidate: Candidate) -> dict[str, tuple[Setup, Candidate]]:
    """Each component where this candidate runs it. One model is its own, and has no name."""
    flags, built = candidate.hypothesis.flags, candidate.components
    parts = {name: (component_setup(setup, name, flags), own) for name, own in built.items()}
    return parts or {"": (setup, candidate)}


def spelled_out_in(setup: Setup, flags: Sequence[str]) -> tuple[str, ...]:
    """As `spelled_out`, with each component's recipe for its own target."""
    if not setup.components:
        return spelled_out(flags, setup.target)
    own = {name: flags_for(name, flags, setup.baseline_flags) for name in setup.components}
    added = (
        scoped(n, set(spelled_out(each, component_setup(setup, n, flags).target)) - set(each))
        for n, each in own.items()
    )
    return combine(*added, flags)
