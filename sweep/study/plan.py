"""Which hypotheses of a cell to try, in what order, and why not the others. Pure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property

from sweep.analysis.records import Analysis, Risk
from sweep.graph.traits import Traits
from sweep.knowledge.matching import decide, relevant
from sweep.knowledge.records import Finding
from sweep.results.records import Cell
from sweep.targets import TARGETS, Target
from sweep.transform.flags.advice import recipes_for
from sweep.transform.flags.components import foreign_component
from sweep.transform.flags.parse import changes_graph, combine, flags_for, suits, target_of
from sweep.transform.flags.quant import PRECISION, PRECISIONS, STATIC
from sweep.transform.flags.recipe import recipe_of
from sweep.transform.flags.registry import CLAMP, GRAPH_FLAGS, NPU, OFF

Flags = tuple[str, ...]

_REWRITTEN = "h_npu_rewrites"
_FOR_THE_NPU = tuple(name for name, row in GRAPH_FLAGS.items() if row.category == NPU)
NAMED_HYPOTHESES = {
    "h_highdimRTR": ("highdimRTR_lowdimRTR",),
    "h_conv_fusions": ("conv_bn_fusion", "conv_add_fusion", "conv_activation_fusion"),
    "h_gelu": ("gelu_fusion",),
    "h_matmul_add": ("matmul_add_fusion",),
    "h_skip_layer_norm": ("skip_layer_norm_fusion",),
    "h_transpose_to_reshape": ("transpose_to_reshape",),
    "h_no_gelu": ("no_gelu_fusion",),
    "h_no_matmul_add": ("no_matmul_add_fusion",),
    "h_no_nchwc": ("no_nchwc_transformer",),
    "h_no_skip_layer_norm": ("no_skip_layer_norm_fusion",),
    "h_opset21": ("opset=21",),
    "h_opset21_matmul_transpose": ("opset=21", "matmul_transpose_fusion"),
    "h_no_opt": ("opt_level=disable",),
    "h_one_thread": ("threads=1",),
    "h_no_spinning": ("session.intra_op.allow_spinning=0",),
    "h_pin_shapes": ("pin_shapes=1",),
    "h_no_metacommands": ("ep.disable_metacommands=true",),
    "h_quick_finalization": ("ep.htp_graph_finalization_optimization_mode=1",),
    "h_sustained": ("ep.htp_performance_mode=sustained_high_performance",),
    **{name: flags for t in TARGETS.values() for name, flags in t.default_hypotheses.items()},
    **{f"h_{precision}": (f"{PRECISION.name}={precision}",) for precision in PRECISIONS},
    **{f"h_{flag}": (flag,) for flag in _FOR_THE_NPU},
    **{f"h_{p}_rewritten": (*_FOR_THE_NPU, f"{PRECISION.name}={p}") for p in STATIC},
    _REWRITTEN: _FOR_THE_NPU,
    "h_int8_dynamic_fused": (
        "gelu_approximation",
        "no_skip_layer_norm_fusion",
        "self_attention_fusion",
        "precision=int8_dynamic",
    ),
}
"""Names that `--hypothesis` always knows: every one that a packaged catalog has or had."""
_SHORT_NAMES = {"highdimRTR_lowdimRTR": "h_highdimRTR"}

_MAY_BACKFIRE = frozenset(
    {
        "attention_fusion",
        "matmul_add_fusion",
        "matmul_transpose_fusion",
        "nchwc_transformer",
        "nhwc_transformer",
        "qdq_fusion",
        "qdq_s8_to_u8",
        "skip_layer_norm_fusion",
        "transpose_optimizer",
    }
)
"""They trade one kernel or layout for another, which can be slower. The rest only save work."""


class Priority(IntEnum):
    RETEST = 0
    KNOWN_GAIN = 1
    PROMISING = 2
    ORDINARY = 3
    FORCED = 4


@dataclass(frozen=True)
class Configuration:
    """A model with flags, and what the plan says of it."""

    name: str
    flags: Flags = ()
    skip: str | None = None
    """The reason not to try it."""
    pruned_by: str | None = None
    forced: bool = False
    priority: Priority = Priority.ORDINARY
    note: str | None = None
    proposed: bool = False
    """A strategy came up with it, where a hypothesis is one that was listed."""


@dataclass(frozen=True)
class Plan:
    cell: Cell
    """Its record, as far as that is known before anything runs."""
    target: Target
    hypotheses: Mapping[str, Flags]
    analysis: Analysis
    findings: Sequence[Finding]
    force: bool | frozenset[str] = False
    """For all hypotheses, or for the named ones."""
    precompiled: bool = False
    rivals: Sequence[Configuration] = ()
    components: Mapping[str, "Plan"] = field(default_factory=dict)
    """Of a workload, each with flags that do not name it."""

    @cached_property
    def configurations(self) -> tuple[Configuration, ...]:
        """The most promising first."""
        judged = (self._judged(*each) for each in _with_opsets_alone(self.hypotheses).items())
        ordered = sorted(judged, key=lambda each: each.priority)
        return (*map(self._by_components, ordered), *self.rivals)

    def configure(self, name: str, flags: Flags) -> Configuration:
        """What it would say of one more hypothesis."""
        return self._by_components(self._judged(name, flags))

    def _by_components(self, whole: Configuration) -> Configuration:
        """The findings speak of the whole, and each component's analysis of its own flags."""
        for name, own in self.components.items():
            if whole.skip or target_of(name, whole.flags):  # Its plan is for another target.
                continue
            said = own.configure(whole.name, flags_for(name, whole.flags, self.cell.baseline_flags))
            if said.flags and (said.skip or said.forced):
                return replace(said, flags=whole.flags, skip=said.skip and f"{name}: {said.skip}")
        return whole

    @cached_property
    def _known(self) -> Sequence[Finding]:
        return relevant(self.findings, self.cell)

    def _judged(self, name: str, flags: Flags) -> Configuration:
        plain, analysis, target = Configuration(name, flags), self.analysis, self.cell.target
        if reason := foreign_component(flags, self.components) or self._impossible(flags):
            return replace(plain, skip=reason)
        skip_set, refused = analysis.skip_sets.get(target, {}), analysis.refused.get(target, {})
        risky = [flag for flag in flags if flag in skip_set]
        falling = next((flag for flag in flags if flag in refused), None)
        said = decide(self._known, self.cell, flags, risky)
        if said.skip and said.finding:
            return self._pruned(plain, said.reason, said.finding.id)
        if risky and not said.lifts_analyzer and not said.retest:
            tags = (c.tag for c in analysis.candidates if (c.flag, c.risk) == (risky[0], Risk.HIGH))
            return self._pruned(plain, skip_set[risky[0]], next(tags))
        if falling and not said.try_first:  # A forced trial may have gained on a newer provider.
            reason = f"{falling} makes {refused[falling]}, which {target} leaves to the CPU."
            return self._pruned(plain, reason, "refused_operator")
        if said.retest or said.try_first:
            priority = Priority.RETEST if said.retest else Priority.KNOWN_GAIN
            return replace(plain, priority=priority, note=said.reason)
        liked = (c.flag for c in analysis.candidates if c.risk is Risk.LOW and target in c.targets)
        return replace(plain, priority=Priority.PROMISING) if {*flags} & {*liked} else plain

    def _pruned(self, plain: Configuration, reason: str | None, by: str | None) -> Configuration:
        if plain.name in self.force if isinstance(self.force, frozenset) else self.force:
            return replace(plain, pruned_by=by, forced=True, priority=Priority.FORCED, note=reason)
        return replace(plain, pruned_by=by, skip=reason)

    def _impossible(self, flags: Flags) -> str | None:
        for flag in flags:
            if not suits(flag, self.target):
                return f"{flag} is not an option of {self.target.name}."
            key = flag.partition("=")[0]
            compiled_in = key.startswith("ep.") and key[3:] not in self.target.load_time_options
            if self.precompiled and (changes_graph(flag) or compiled_in):
                return f"The model is precompiled, so {flag} cannot act on it. Sweep its source."
        return None


def default_hypotheses(
    target: Target,
    analysis: Analysis,
    applicable: Sequence[str],
    traits: Traits,
    baseline: Sequence[str] = (),
    tokens: int | None = None,
) -> dict[str, Flags]:
    """The precision recipes, the flags that could make the model faster, and the target's own."""
    spoken_of = [
        found.flag
        for found in analysis.candidates
        if found.flag and found.risk is not Risk.MEDIUM and target.name in found.targets
    ]
    flags = (*spoken_of, *(flag for flag in applicable if can_matter(flag, target)))
    singles = {_SHORT_NAMES.get(flag, f"h_{flag}"): (flag,) for flag in flags}
    recipes = _recipes(target, traits, baseline, tokens)
    own = tuple(flag for flag in target.own_rewrites if flag in applicable)
    return {**_rewritten(own, recipes), **recipes, **singles, **target.default_hypotheses}


def _rewritten(rewrites: Flags, recipes: Mapping[str, Flags]) -> dict[str, Flags]:
    """Each recipe with the rewrites, then those alone."""
    with_each = {f"{name}_rewritten": combine(recipes[name], rewrites) for name in recipes}
    alone = {_REWRITTEN: rewrites} if len(rewrites) > 1 else {}
    return with_each | alone if rewrites else {}


def can_matter(flag: str, target: Target) -> bool:
    """Whether a flag that changes the graph could also make it faster."""
    if flag.startswith(OFF):
        return flag.removeprefix(OFF) in _MAY_BACKFIRE
    if flag == CLAMP.name:
        return target.accelerator  # It keeps half precision from overflowing, and saves no work.
    return GRAPH_FLAGS[flag].category != "cleanup"  # Every session cleans up by itself.


def _recipes(
    target: Target, traits: Traits, baseline: Sequence[str], tokens: int | None
) -> dict[str, Flags]:
    if traits.quantized or traits.precompiled:
        return {}
    present = {recipe.precision} if (recipe := recipe_of(baseline)) else set()
    present |= {"fp16"} if traits.half_precision else set()
    named = {}
    for flags in recipes_for(target, traits.operators, traits.convolutional, tokens):
        if (recipe := recipe_of(flags)) and recipe.precision not in present:
            kind = "shortlist" if recipe.shortlist_only else recipe.precision
            named[f"h_{kind}{'_fused' * (len(flags) > 1)}"] = flags
    return named


def opset_alone(flags: Sequence[str]) -> Flags | None:
    """The opset flag of a hypothesis that has others too."""
    opsets = tuple(flag for flag in flags if flag.startswith("opset="))
    return opsets if opsets and len(flags) > 1 else None


def _with_opsets_alone(hypotheses: Mapping[str, Flags]) -> dict[str, Flags]:
    """A new opset changes a graph by itself, which must not be put down to the other flags."""
    complete, present = dict(hypotheses), set(hypotheses.values())
    for flags in hypotheses.values():
        if (alone := opset_alone(flags)) and alone not in present:
            complete.setdefault(f"h_{alone[0].replace('=', '')}_alone", alone)
    return complete
