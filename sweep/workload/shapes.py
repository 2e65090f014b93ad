"""Sizes for a model's dynamic axes: the user's, the ones its weights demand, or defaults."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

import onnx

from sweep.errors import spelling
from sweep.workload.axes import Axis, axes_of, evaluate, needed_inputs, terms
from sweep.workload.caches import growing_axis, head_size
from sweep.workload.uses import Uses

SEQUENCE_LENGTH = 128
IMAGE_SIDE = 224
_VOLUME_SIDE = 32


class Role(Enum):
    """What an axis counts. `--dim` takes these names too, whatever the model calls the axis."""

    BATCH = auto()
    SEQUENCE = auto()
    PAST = auto()  # The tokens already in a decoder's cache.
    TOTAL = auto()  # Those and the new ones.
    OTHER = auto()


_NAMED_ROLES = (Role.BATCH, Role.SEQUENCE, Role.PAST)
_HINTS = {
    "batch": Role.BATCH,
    "past|cache": Role.PAST,
    "total.*(seq|len)|kv_(seq|len)": Role.TOTAL,
    "encoder|source": Role.OTHER,
    "seq|token": Role.SEQUENCE,
}


@dataclass(frozen=True)
class Sizes:
    shapes: dict[str, tuple[int, ...]]  # Of each input whose rank is known.
    dims: dict[str, int]  # Each open axis, by its `--dim` name.
    chosen: dict[str, int]  # Those that the user chose.
    defaulted: tuple[str, ...]  # Those that neither the user nor the weights settle.
    guessed: tuple[str, ...]  # Those of them whose meaning is unknown.
    unused: tuple[str, ...]  # Given names that match no open axis.
    has_cache: bool
    tokens: int | None  # The new ones that a decoder with a cache takes in one run.


@dataclass(frozen=True)
class OpenAxes:
    """What a graph says of its inputs' sizes, before the user has chosen any."""

    inputs: Mapping[str, tuple[Axis, ...]] = field(default_factory=dict)
    roles: Mapping[str, Role] = field(default_factory=dict)
    demanded: Mapping[str, int] = field(default_factory=dict)
    length: int = SEQUENCE_LENGTH
    token_input: str | None = None  # Of a decoder with a cache.

    @property
    def axes(self) -> list[Axis]:
        return _open(self.inputs)

    @property
    def names(self) -> list[str]:
        """The usual ones for `--dim`."""
        roles = (role.name.lower() for role in self.roles.values() if role in _NAMED_ROLES)
        return [*(axis.name for axis in self.axes), *roles]

    def has(self, name: str) -> bool:
        return bool(_match({name: 1}, self.axes, self.roles)[1])

    def sizes(self, given: Mapping[str, int]) -> Sizes:
        axes, roles = self.axes, self.roles
        chosen, used = _match(given, axes, roles)
        zeros = {axis.name: 0 for axis in axes if axis.stated == 0}
        settled = {**self.demanded, **zeros, **chosen}
        sizes = _defaults(axes, roles, settled, self.length) | settled
        dims = {
            axis.name: sizes[axis.name] if axis.name in settled else _by_formula(axis.name, sizes)
            for axis in axes
        }
        shapes = {n: tuple(a.stated or dims[a.name] for a in own) for n, own in self.inputs.items()}
        defaulted = tuple(name for name in dims if name not in settled)
        return Sizes(
            shapes=shapes,
            dims=dims,
            chosen=chosen,
            defaulted=defaulted,
            guessed=tuple(name for name in defaulted if roles[name] is Role.OTHER),
            unused=tuple(name for name in given if name not in used),
            has_cache=Role.PAST in roles.values(),
            tokens=math.prod(shapes[self.token_input]) if self.token_input else None,
        )

    def phases(self, given: Mapping[str, int]) -> dict[str, dict[str, int]]:
        """A decoder's two ways to run, unless the user or the file has set one of its lengths."""
        fed = self.inputs[self.token_input] if self.token_input else ()
        is_open = any(a.is_open and self.roles[a.name] is Role.SEQUENCE for a in fed)
        chosen = {self.roles[name] for name in self.sizes(given).chosen}
        if not is_open or chosen & {Role.SEQUENCE, Role.PAST, Role.TOTAL}:
            return {}
        return {
            "prefill": {"sequence": self.length, "past": 0},
            "decode": {"sequence": 1, "past": self.length - 1},
        }


def open_axes(model: onnx.ModelProto, uses: Uses | None = None) -> OpenAxes:
    inputs = {v.name: found for v in needed_inputs(model) if (found := axes_of(v)) is not None}
    if not (axes := _open(inputs)):
        return OpenAxes(inputs)
    uses = uses or Uses(model)
    roles = _roles(axes, uses)
    demanded = {
        axis.name: size
        for axis in axes
        if (size := uses.fixed_size(axis.input, axis.index, axis.rank) or head_size(axis, uses))
    }
    ids = (name for name, own in inputs.items() if len(own) == 2 and uses.of(name).indexes)
    token_input = next(ids, None) if Role.PAST in roles.values() else None
    return OpenAxes(inputs, roles, demanded, _longest_sequence(axes, uses), token_input)


def _open(inputs: Mapping[str, Sequence[Axis]]) -> list[Axis]:
    return [axis for axes in inputs.values() for axis in axes if axis.is_open]


def pin_shapes(model: onnx.ModelProto, shapes: Mapping[str, Sequence[int]]) -> None:
    """Write fixed sizes into the inputs, in place, as providers that compile need them."""
    sizes: dict[str | None, int] = {}
    replaced_zero = False
    for value in model.graph.input:
        if value.name in shapes:
            for axis, size in zip(axes_of(value) or (), shapes[value.name], strict=False):
                sizes[axis.label] = size
                replaced_zero |= axis.stated == 0 and size > 0
            dims = [onnx.TensorShapeProto.Dimension(dim_value=size) for size in shapes[value.name]]
            value.type.tensor_type.shape.CopyFrom(onnx.TensorShapeProto(dim=dims))
    # Outputs keep their labels: people write those, and often name an axis wrongly.
    for value in model.graph.value_info:
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_param in sizes:
                dim.dim_value = sizes[dim.dim_param]
    for value in (*model.graph.value_info, *model.graph.output) if replaced_zero else ():
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_value == 0:
                dim.ClearField("dim_value")


def _roles(axes: Sequence[Axis], uses: Uses) -> dict[str, Role]:
    """The role of each axis, and of each name inside a formula."""
    roles = {term: _hinted(term) or Role.OTHER for axis in axes for term in terms(axis.label or "")}
    for axis in axes:
        if roles.get(axis.name, Role.OTHER) is Role.OTHER:
            roles[axis.name] = _role(axis, uses)
    return roles


def _role(axis: Axis, uses: Uses) -> Role:
    hinted, grows = _hinted(axis.label or ""), growing_axis(axis, uses)
    if grows is None:
        return hinted or _placed(axis, uses)
    if grows == axis.index:
        return hinted or Role.PAST
    # Whatever it is called, this axis of a cache counts no past tokens.
    usual = Role.OTHER if axis.index else Role.BATCH
    return usual if hinted in (None, Role.PAST) else hinted


def _hinted(label: str) -> Role | None:
    if terms(label):  # Its size follows from its terms, and `--dim past=N` does not mean it.
        return Role.TOTAL
    return next((role for hint, role in _HINTS.items() if re.search(hint, label.lower())), None)


def _placed(axis: Axis, uses: Uses) -> Role:
    if axis.index == 0:
        return Role.BATCH
    if axis.index == axis.rank - 2 and re.search("past|cache", axis.input.lower()):
        return Role.PAST
    if axis.index == 1 and axis.rank == 2:
        if "mask" in axis.input.lower():
            return Role.TOTAL
        if uses.of(axis.input).indexes:
            return Role.SEQUENCE
    return Role.OTHER


def _match(
    given: Mapping[str, int], axes: Sequence[Axis], roles: Mapping[str, Role]
) -> tuple[dict[str, int], set[str]]:
    """The sizes that the user chose, and which of the user's names found an axis."""
    keys = {spelling(key): key for key in given} | {key: key for key in given}
    aliases = {name: [name] for name in roles}
    open_count = Counter(axis.input for axis in axes)
    for axis in axes:
        aliases[axis.name].append(axis.place)
        if open_count[axis.input] == 1:
            aliases[axis.name].append(axis.input)
    chosen, used = {}, set()
    for name, names in aliases.items():
        by_role = [roles[name].name] if roles[name] in _NAMED_ROLES else []
        if found := [keys[s] for n in names + by_role for s in (n, spelling(n)) if s in keys]:
            chosen[name] = given[found[0]]
            used.update(found)
    return chosen, used


def _longest_sequence(axes: Sequence[Axis], uses: Uses) -> int:
    fed_positions = (uses.of(axis.input).limit for axis in axes if "position" in axis.input.lower())
    return min(filter(None, (SEQUENCE_LENGTH, uses.positions(), *fed_positions)))


def _defaults(
    axes: Sequence[Axis], roles: Mapping[str, Role], settled: Mapping[str, int], length: int
) -> dict[str, int]:
    """With a cache, one step of decoding: a new token, and the rest of the sequence past."""
    known = {roles[name]: size for name, size in settled.items() if not terms(name)}
    has_cache = Role.PAST in roles.values()
    new = known.get(Role.SEQUENCE, 1 if has_cache else known.get(Role.TOTAL, length))
    past = known.get(Role.PAST, max(0, known.get(Role.TOTAL, length) - new) if has_cache else 0)
    by_role = {
        Role.BATCH: known.get(Role.BATCH, 1),
        Role.SEQUENCE: new,
        Role.PAST: past,
        Role.TOTAL: past + new,
        Role.OTHER: length,
    }
    sizes = {name: by_role[role] for name, role in roles.items()}
    for axis in axes:
        if roles[axis.name] is Role.OTHER and axis.rank >= 4 and not has_cache:
            sizes[axis.name] = _image_size(axis)
    return sizes


def _image_size(axis: Axis) -> int:
    if "chan" in (axis.label or "").lower():
        return 3
    return IMAGE_SIDE if axis.rank == 4 else _VOLUME_SIDE


def _by_formula(name: str, sizes: Mapping[str, int]) -> int:
    size = evaluate(name, sizes)
    return sizes[name] if size is None else size
