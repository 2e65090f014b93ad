"""One set of inputs for a model: the user's, completed with seeded ones that suit it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import MappingProxyType

import numpy as np
import onnx

from sweep.errors import ModelError, listed, quoted, unknown
from sweep.workload import npz
from sweep.workload.axes import axes_of, needed_inputs
from sweep.workload.lengths import fitting_sizes
from sweep.workload.shapes import Sizes, open_axes
from sweep.workload.signature import Port, Ports, ports_of
from sweep.workload.uses import Uses
from sweep.workload.values import Slot, Tokens, make_values

_MOST_NAMED = 6
_MAX_RANK = 32


@dataclass(frozen=True)
class Inputs:
    arrays: dict[str, np.ndarray]
    dims: dict[str, int]  # The size of each dynamic axis.
    notes: tuple[str, ...]
    guessed: tuple[str, ...]  # The axes and inputs to suspect if the model refuses to run.
    must_pin: bool  # The file states a size of 0, so it runs only with `pin_shapes`.
    tokens: int | None = None  # The new ones that a decoder with a cache takes in one run.
    made_up: tuple[str, ...] = ()  # Generated, and neither empty nor the length of another.

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: array.shape for name, array in self.arrays.items()}

    @property
    def signature(self) -> dict[str, tuple[tuple[int, ...], np.dtype]]:
        """Models whose inputs agree in it can be fed the same."""
        return {name: (array.shape, array.dtype) for name, array in self.arrays.items()}

    def save(self, path: Path) -> None:
        npz.save(self.arrays, path)

    def advice(self) -> str | None:
        """What to ask the user for when the model fails on these inputs."""
        asks = []
        if axes := [name for name in self.guessed if name in self.dims][:_MOST_NAMED]:
            sizes, options = _sizes_text(self.dims, axes), " ".join(map(_dim_option, axes))
            asks.append(f"The sizes {sizes} were guessed: set them with {options}.")
        if names := quoted(name for name in self.guessed if name not in self.dims):
            asks.append(f"The values of {names} were made up: give them with --inputs FILE.npz.")
        return " ".join(asks) or None


def make_inputs(
    model: onnx.ModelProto,
    dims: Mapping[str, int] = MappingProxyType({}),
    *,
    seed: int = 0,
    given: Mapping[str, np.ndarray] = MappingProxyType({}),
) -> Inputs:
    """Raises ModelError, naming the option to give, where the model cannot be fed without it."""
    ports, uses = ports_of(model, {}), Uses(model)
    if strangers := [name for name in given if name not in ports]:
        raise ModelError(unknown("input", strangers[0], ports))
    given = {name: ports[name].fitted(array, f"'{name}'") for name, array in given.items()}
    axes = open_axes(model, uses)
    given_dims = {a.name: given[a.input].shape[a.index] for a in axes.axes if a.input in given}
    _require_agreement(axes.sizes(dims).chosen, given_dims)
    sizes = axes.sizes({**dims, **given_dims})
    slots = [_slot(port, sizes, uses) for name, port in ports.items() if name not in given]
    _require_sized(slots, ports, sizes)
    _require_small(slots)
    shapes = sizes.shapes | {name: array.shape for name, array in given.items()}
    tokens = Tokens(tuple(shapes[n] for n in ports if uses.of(n).indexes), sizes.has_cache)
    slots = _with_lengths(model, slots, shapes)
    rng = np.random.default_rng(seed)
    arrays = given | {slot.name: make_values(slot, tokens, rng) for slot in slots}
    made_up = [slot.name for slot in slots if slot.is_guesswork]
    return Inputs(
        arrays={name: arrays[name] for name in ports},
        dims=sizes.dims,
        notes=tuple(_notes(sizes, slots, is_partly_given=bool(given))),
        guessed=(*(sizes.guessed or sizes.defaulted), *made_up),
        must_pin=any(axis.stated == 0 and sizes.dims[axis.name] > 0 for axis in axes.axes),
        tokens=sizes.tokens,
        made_up=tuple(s.name for s in slots if all(s.shape) and not isinstance(s.fitting, int)),
    )


def _slot(port: Port, sizes: Sizes, uses: Uses) -> Slot:
    if port.name not in sizes.shapes:
        raise ModelError(
            f"The model states no shape for the input '{port.name}'. "
            "Give its values with --inputs FILE.npz."
        )
    return Slot(port.name, port.dtype, sizes.shapes[port.name], uses.of(port.name))


def _with_lengths(
    model: onnx.ModelProto, slots: list[Slot], shapes: Mapping[str, tuple[int, ...]]
) -> list[Slot]:
    if not (names := [slot.name for slot in slots if slot.may_be_length]):
        return slots
    # Where the graph tells no size, a length is that of the data's open axis, or of its longest.
    axes = [axis for value in needed_inputs(model) for axis in axes_of(value) or ()]
    dynamic = [axis for axis in axes if axis.is_open and axis.index]
    usual = max((shapes[axis.input][axis.index] for axis in dynamic[:1] or axes), default=1)
    lengths = fitting_sizes(model, names, shapes, usual)
    return [replace(slot, fitting=lengths.get(slot.name)) for slot in slots]


def _require_agreement(chosen: Mapping[str, int], from_file: Mapping[str, int]) -> None:
    for name, size in from_file.items():
        if chosen.get(name, size) != size:
            raise ModelError(
                f"--dim makes '{name}' {chosen[name]}, and --inputs makes it {size}. "
                "Leave out the --dim."
            )


def _require_sized(slots: list[Slot], ports: Ports, sizes: Sizes) -> None:
    """A batch of 0 means "any", and timing no work would mislead. An empty cache is fine."""
    all_empty = len(slots) == len(ports) and all(0 in slot.shape for slot in slots)
    for axis in (axis for slot in slots for axis in ports[slot.name].axes or ()):
        is_batch = axis.index == 0 and axis.rank > 1
        if sizes.shapes[axis.input][axis.index] == 0 and (is_batch or all_empty):
            raise ModelError(
                f"Dimension {axis.index} of the input '{axis.input}' is 0, which leaves nothing "
                f"to time. Give it a size with {_dim_option(axis.name)}."
            )


def _require_small(slots: list[Slot]) -> None:
    def size_bytes(slot: Slot) -> int:  # Values are drawn 4 or 8 bytes wide, then narrowed.
        return math.prod(max(1, size) for size in slot.shape) * max(4, slot.dtype.itemsize)

    for slot in slots:
        if len(slot.shape) > _MAX_RANK or min(slot.shape, default=0) < 0:
            raise ModelError(
                f"The input '{slot.name}' cannot have the shape {list(slot.shape[:_MAX_RANK])}: "
                f"sizes are positive, and there are at most {_MAX_RANK}."
            )
    if sum(map(size_bytes, slots)) > npz.MAX_INPUT_BYTES:
        largest = max(slots, key=size_bytes)
        raise ModelError(
            f"The inputs are over the limit of {npz.MAX_INPUT_BYTES >> 30} GiB: '{largest.name}' "
            f"has the shape {list(largest.shape)}. Choose smaller sizes with --dim."
        )


def _notes(sizes: Sizes, slots: list[Slot], is_partly_given: bool) -> Iterator[str]:
    if defaults := _sizes_text(sizes.dims, sizes.defaulted):
        yield f"Dynamic axes default to {defaults}; --dim NAME=N sets them."
    if sizes.dims:
        yield from (f"--dim is ignored: {unknown('axis', n, sizes.dims)}" for n in sizes.unused)
    elif sizes.unused:
        yield f"--dim {', '.join(sizes.unused)} is ignored: the shapes are fixed."
    if slots and is_partly_given:
        yield f"Generated, since --inputs lacks them: {quoted(slot.name for slot in slots)}."
    # The work that a model does may depend on these, and so may its time.
    if chosen := [f"{slot.name}={slot.setting}" for slot in slots if slot.setting is not None]:
        yield f"Chosen by how the model uses them: {listed(chosen)}; --inputs sets them."
    if guessed := [s.name for s in slots if s.setting is None and s.use.steers and s.is_setting]:
        yield f"Guessed, though they steer the model: {quoted(guessed)}; --inputs sets them."


def _sizes_text(dims: Mapping[str, int], names: Sequence[str]) -> str:
    return listed(f"{name}={dims[name]}" for name in names)


def _dim_option(name: str) -> str:
    return f'--dim "{name}=N"' if " " in name else f"--dim {name}=N"
