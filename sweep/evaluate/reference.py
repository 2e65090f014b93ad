"""What a model's outputs should be, how closely, and what about them cannot be checked."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from sweep.evaluate.compare import WHOLE, Difference, largest, measure_all
from sweep.evaluate.rows import Array, Outputs, Selection

MAX_TOLERANCE = 0.5
_NOTABLE_MARGIN = 0.01
_MOST_NAMED = 5
_MOST_LABELS = 16  # So few whole numbers may all be class 0 and mean it.


@dataclass(frozen=True)
class Reference:
    """A model's outputs on the CPU with all optimization off."""

    outputs: Outputs
    tolerance: float
    margins: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    """More room for each output that amplifies rounding, by measure."""
    random: tuple[str, ...] = ()
    """Outputs that differ from run to run, whose values cannot be checked."""
    run_ms: float = 0.0
    selection: Selection = field(default_factory=Selection)
    others: tuple[tuple[Outputs, "Reference"], ...] = ()
    """Changes to the inputs that take other branches, each with its reference."""
    untaken: tuple[str, ...] = ()
    """Branches that compute something, and that no inputs were seen to take."""

    def difference(self, outputs: Outputs) -> Difference:
        """The largest one, allowed or not. A part that is all rounding noise is left out."""
        return largest(
            found
            for measure, found, margin in self._measured(outputs)
            if measure == WHOLE or margin <= MAX_TOLERANCE
        )

    def error(self, outputs: Outputs) -> float | None:
        """The size of `difference`; None where agreeing with this reference shows nothing."""
        return self.difference(outputs).error or (None if self.checks_nothing else 0.0)

    def violation(self, outputs: Outputs) -> Difference | None:
        """The largest difference that its output's tolerance does not allow."""
        beyond = [
            found
            for _, found, margin in self._measured(outputs)
            if found.needs > max(self.tolerance, margin)
        ]
        return largest(beyond) if beyond else None

    def _measured(self, got: Outputs) -> Iterator[tuple[str, Difference, float]]:
        checked = {name: array for name, array in self.outputs.items() if name not in self.random}
        for name, measures in measure_all(got, checked, self.selection, self.tolerance).items():
            for measure, found in measures.items():
                yield measure, found, self.margins.get(name, {}).get(measure, 0.0)

    @property
    def blank(self) -> tuple[str, ...]:
        """Outputs without one finite value, in which no wrong value can show."""
        return tuple(
            name
            for name, array in self.outputs.items()
            if not (np.isfinite(array).any() if array.dtype.kind == "f" else array.size)
        )

    @property
    def zeros(self) -> tuple[str, ...]:
        """Outputs of only zeros, which hide whatever was computed before them."""
        named = {*self.random, *self.blank}
        return tuple(n for n, array in self.outputs.items() if n not in named and _is_zero(array))

    @property
    def loose(self) -> tuple[str, ...]:
        bar = max(self.tolerance, _NOTABLE_MARGIN)
        return tuple(name for name, found in self.margins.items() if found.get(WHOLE, 0) > bar)

    @property
    def checks_nothing(self) -> bool:
        return set(self.outputs) <= {*self.random, *self.blank, *self.zeros}

    @property
    def complete(self) -> bool:
        """Whether passing the check, with `first_violation`, earns the word "exact"."""
        sets = (self, *(other for _, other in self.others))
        return not self.untaken and not any(each.checks_nothing for each in sets)

    @property
    def notes(self) -> tuple[str, ...]:
        """What is not checked, or only loosely."""
        notes = [
            f"{what}: output {', '.join(map(repr, names[:_MOST_NAMED]))}."
            for names, what in (
                (self.random, "Not checked, since it differs from run to run"),
                (self.blank, "No finite value on the timed inputs, so they check its shape only"),
                (self.zeros, "Not checked, since it is all zeros on these inputs"),
                (self.loose, "Checked loosely, since it amplifies rounding"),
            )
            if names
        ]
        if self.untaken:
            branches = ", ".join(self.untaken[:_MOST_NAMED])
            notes.append(f"Not checked, since no input was seen to take it: {branches}.")
        for change, other in self.others:
            news = (note for note in other.notes if note not in notes)
            notes += [f"{note.removesuffix('.')}, with {spelled(change)}." for note in news]
        return tuple(notes)


def spelled(change: Outputs) -> str:
    return ", ".join(f"{name}={array.tolist()}" for name, array in change.items())


def _is_zero(array: Array) -> bool:
    if array.dtype.kind == "f":
        return not array[np.isfinite(array)].any()
    return array.dtype.kind in "biu" and array.size > _MOST_LABELS and not array.any()
