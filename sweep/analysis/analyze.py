"""What a graph is, and which flags to skip or try first. It reads no weights and runs nothing."""

import os
from collections.abc import Iterator, Mapping, Sequence
from importlib import metadata
from pathlib import Path

from sweep.analysis.patterns import HIGHDIM_RTR, find_candidates
from sweep.analysis.records import Analysis, FusionCandidate, Risk
from sweep.analysis.survey import Survey
from sweep.errors import SweepError
from sweep.graph.hashing import fingerprint
from sweep.graph.load import read_graph
from sweep.graph.operators import CONVOLUTIONS, Architecture
from sweep.graph.shapes import Scope
from sweep.graph.unfold import has_private_layout
from sweep.targets import TARGETS, get_target, installed_targets
from sweep.transform.flags.registry import GRAPH_FLAGS
from sweep.workload import sources
from sweep.workload.dims import one_size

# Fewer are a transformer's patch embedding or stem.
_CONVOLUTIONS_OF_A_HYBRID = 3

_ADVICE = {
    Architecture.HYBRID: "Measure highdimRTR_lowdimRTR before using it: on hybrids with unfold "
    "blocks it is reported to be slower.",
    Architecture.TRANSFORMER: "Try highdimRTR_lowdimRTR: DINOv2 is reported to be 38% faster with "
    "it and opset 21 on the QNN NPU (npu-010b).",
    Architecture.CNN: "highdimRTR_lowdimRTR has low priority on a CNN. Start with precision.",
    Architecture.OTHER: "No advice is known for this kind of model. Sweep the flags that apply.",
}


def analyze(
    model: str | os.PathLike[str],
    *,
    targets: Sequence[str] = (),
    dims: Mapping[str, int] | None = None,
    check_optim: bool = False,
) -> Analysis:
    """Analyze a file, `hf:REPO` or `zoo:NAME`, for the given targets or else for all.

    `dims` gives sizes to dynamic axes. `check_optim` adds what each flag would change, and
    whether the targets support the result; for that it loads the runtime.
    """
    names, dims = _target_names(targets), one_size(dims)
    source = _one_source(os.fspath(model))
    path = sources.fetch(source).path if check_optim else sources.graph_only(source)
    analysis = analyze_graph(path, names, dims)
    if not check_optim:
        return analysis
    from sweep.analysis import check_optim as probes  # Slow to import.

    found = probes.check_optim(path, targets=[TARGETS[name] for name in names], dims=dims)
    return analysis.replace(optimizations=found)


def analyze_graph(
    path: Path,
    targets: Sequence[str] = (),
    dims: Mapping[str, int] | None = None,
    runtime_version: str | None = None,
) -> Analysis:
    """`runtime_version` is ONNX Runtime's; by default that of this environment."""
    names = _target_names(targets)
    model = read_graph(path)
    structure = fingerprint(model)
    found = Survey(model, dims or {}, runtime_version or _installed_runtime())
    architecture = _classify(found)
    candidates = find_candidates(found, names)
    risks = [candidate.reason for candidate in candidates if candidate.risk is not Risk.LOW]
    return Analysis(
        architecture=architecture,
        unfold_blocks=found.unfold_blocks,
        counts=found.counts,
        candidates=candidates,
        skip_sets={name: _skip_set(candidates, name) for name in names},
        refused={name: flags for name in names if (flags := _refused(found, name))},
        fingerprint=structure,
        tags=tuple(dict.fromkeys(candidate.tag for candidate in candidates)),
        advice=_advise(architecture, found),
        warnings=(*risks, *_doubts(found)),
    )


def _target_names(targets: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(get_target(name).name for name in targets or installed_targets()))


def _one_source(source: str) -> str:
    models = sources.expand(source)
    if len(models) != 1:
        raise SweepError(f"{source} names {len(models)} models. Analyze one at a time.")
    return models[0].source


def _installed_runtime() -> str:
    """From the metadata, since importing the runtime is slow. Empty for another distribution."""
    found = next(iter(metadata.distributions(name="onnxruntime")), None)
    return found.version if found else ""


def _classify(survey: Survey) -> Architecture:
    if not survey.counts.attention_layers:
        return Architecture.CNN if survey.counts.convolutions else Architecture.OTHER
    if survey.unfold_blocks or survey.count(_image_convolutions) >= _CONVOLUTIONS_OF_A_HYBRID:
        return Architecture.HYBRID
    return Architecture.TRANSFORMER


def _advise(architecture: Architecture, survey: Survey) -> str:
    if survey.unfold_blocks or survey.counts.conv_gemm_reshape_transpose:
        return "Skip highdimRTR_lowdimRTR: it is reported to slow such models down."
    if architecture is Architecture.TRANSFORMER and not survey.counts.high_rank_rtr:
        return f"{_ADVICE[architecture]} This graph has no rank-6 chain, so expect a no-op."
    return _ADVICE[architecture]


def _image_convolutions(scope: Scope) -> int:
    """Speech transformers start with several one-dimensional ones, which do not count."""
    outputs = (scope[node.output[0]] for node in scope.nodes if node.op_type in CONVOLUTIONS)
    return sum(fact.shape is None or len(fact.shape) > 3 for fact in outputs)


def _skip_set(candidates: Sequence[FusionCandidate], target: str) -> dict[str, str]:
    return {
        candidate.flag: candidate.reason
        for candidate in candidates
        if candidate.risk is Risk.HIGH and candidate.flag and target in candidate.targets
    }


def _refused(found: Survey, target: str) -> dict[str, str]:
    refuses, present = TARGETS[target].refuses, found.operators.keys()
    return {
        name: row.produces
        for name, row in GRAPH_FLAGS.items()
        if row.produces and row.produces in refuses and row.may_match(present)
    }


def _doubts(found: Survey) -> Iterator[str]:
    if found.unfold_blocks is None:
        yield (
            f"Cannot tell whether it has unfold blocks, so {HIGHDIM_RTR} is not skipped: "
            + _why_shapes_are_unknown(found)
        )
    for name in found.unused_dims:
        yield f"--dim {name} names no dynamic axis of this model."


def _why_shapes_are_unknown(found: Survey) -> str:
    if found.count(has_private_layout):
        return "it was saved in a runtime's NCHWc or NHWC layout. Analyze the original model."
    if found.open_axes:
        options = " ".join(f"--dim {name}=N" for name in found.open_axes)
        return f"the size of its feature maps is open. Give {options}."
    return "the shapes around its attention cannot be inferred. Export it with fixed shapes."
