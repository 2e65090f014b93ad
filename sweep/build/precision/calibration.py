"""The samples that set a recipe's ranges, and the tensors that they give rise to."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from sweep import cache
from sweep.build.draft import Draft
from sweep.build.runtime import open_session
from sweep.models.inputs import load_saved, make_inputs
from sweep.models.npz import digest

Feeds = dict[str, np.ndarray]


@dataclass(frozen=True)
class Calibration:
    files: tuple[Path, ...] = ()
    """Saved samples. Without any, one is generated."""

    @cached_property
    def key(self) -> str:
        return cache.key([digest(load_saved(file)) for file in self.files])

    def samples(self, draft: Draft) -> Iterator[Feeds]:
        """One at a time, as ONNX Runtime takes them."""
        loaded = map(load_saved, self.files) if self.files else [make_inputs(draft.model).arrays]
        for feeds in loaded:
            yield {
                name: a.astype(object) if a.dtype.kind == "U" else a for name, a in feeds.items()
            }


def observe(
    draft: Draft, names: Collection[str], calibration: Calibration
) -> Iterator[tuple[str, np.ndarray]]:
    """Each named tensor's value on each sample, in no promised order.

    A tensor that no sample gives rise to is left out. Keep statistics, and not the arrays.
    """
    model = draft.copy()
    computed = [name for node in model.graph.node for name in node.output if name in names]
    outputs = {value.name for value in model.graph.output}
    for name in (name for name in computed if name not in outputs):
        model.graph.output.add(name=name)
    session = open_session(draft.with_model(model))
    for feeds in calibration.samples(draft):
        yield from ((name, array) for name, array in feeds.items() if name in names)
        if computed:
            yield from zip(computed, session.run(computed, feeds), strict=True)
