"""Baking ONNX Runtime's optimizers into a graph, each with what it needs and no other."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from sweep.errors import ModelError
from sweep.graph import walk
from sweep.graph.traits import traits
from sweep.transform import runtime
from sweep.transform.draft import Draft
from sweep.transform.flags.optimizers import FOLD, OPTIMIZERS

_ROWS = {row.name: row for row in OPTIMIZERS}
_MOST_FOLDS = 50


@dataclass(frozen=True)
class Edit:
    """What some flags did. `before` is prepared like `after`, so they differ by the flags alone."""

    before: Draft
    after: Draft
    matched: tuple[str, ...]
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    """What may make the model wrong, or not what was asked for."""


class Baker:
    """Bakes one graph in several ways, and folds its constants once for all of them."""

    def __init__(self, draft: Draft, scratch: Path) -> None:
        self.draft = draft
        self.scratch = scratch
        self._known: dict[tuple[Draft, frozenset[str]], Draft] = {}

    @property
    def folded(self) -> Draft:
        return self._folding.after if self._folding else self.draft

    def bake(self, flags: Sequence[str], held_off: Collection[str] = ()) -> Edit | None:
        """None where nothing matches. A flag without a match brings in nothing that it needs."""
        wanted = [flag for flag in flags if flag != FOLD and _ROWS[flag].acts_on_cpu]
        folds = (FOLD,) if FOLD in flags and self._folding else ()
        for flag in list(wanted):
            if not self._matters(flag, _closure([*folds, *wanted], held_off)):
                wanted.remove(flag)
        if not wanted:
            return self._folding if folds else None
        names = _closure([*folds, *wanted], held_off)
        before, after = self._run(names & {FOLD}), self._run(names)
        self._forget(names)
        notes = (*self._side_effects(names), *filter(None, map(_caveat, wanted)))
        return Edit(before, after, (*folds, *wanted), notes)

    def _matters(self, flag: str, names: frozenset[str]) -> bool:
        without = self._run(names - {flag})
        if not _ROWS[flag].may_match(without.operators | self.draft.operators):
            return False
        baked = self._run(names)
        if baked.model != without.model and without.changes_to(baked):
            return True
        self._forget(names)
        return False

    def _run(self, names: frozenset[str]) -> Draft:
        key = self._key(names)
        if key not in self._known:
            self._known[key] = run_optimizers(*key, self.scratch)
        return self._known[key]

    def _forget(self, names: frozenset[str]) -> None:
        """Keep only what other flags build on, so that memory stays near one model."""
        if not any(names == {*row.needs} for row in OPTIMIZERS):
            self._known.pop(self._key(names), None)

    def _key(self, names: frozenset[str]) -> tuple[Draft, frozenset[str]]:
        return self.folded if FOLD in names else self.draft, names - {FOLD}

    @cached_property
    def _folding(self) -> Edit | None:
        """ONNX Runtime gives up after ten rounds, and each round uncovers more shapes."""
        plain = folded = self._run(frozenset())
        for _ in range(_MOST_FOLDS):
            again = run_optimizers(folded, {FOLD}, self.scratch)
            if _census(again) == _census(folded):
                break
            folded = again
        if folded is plain:
            return None
        if _census(plain) == _census(self.draft):
            self._known[folded, frozenset()] = again
            return Edit(plain, folded, (FOLD,))
        from sweep.transform.repairs import with_constants_of  # onnx-ir is slow to import.

        grafted = with_constants_of(folded, self.draft)
        return Edit(self.draft, grafted, (FOLD,)) if self.draft.changes_to(grafted) else None

    def _side_effects(self, names: frozenset[str]) -> list[str]:
        """What ONNX Runtime does to any graph so that its CPU kernels can run it."""
        source, _ = self._key(names)
        written, loaded = _census(source), _census(self._run(names & {FOLD}))
        if loaded["Cast"] > written["Cast"] and traits(source.model).rounds_to_half:
            raise ModelError(
                "Fusing would turn this float16 model into float32, as the CPU computes it. "
                "Give the float32 model, and add precision=fp16."
            )
        lost = ", ".join(sorted(written.keys() - loaded.keys()))
        return [f"Fusing also spelled out {lost}, as the CPU has no kernel for it."] if lost else []


def run_optimizers(draft: Draft, flags: Collection[str], scratch: Path) -> Draft:
    rows = [_ROWS[flag] for flag in flags]
    names = {name for row in rows for name in row.ort_names}
    return runtime.optimized(draft, names, scratch, [row.switch for row in rows if row.switch])


def _closure(flags: Sequence[str], held_off: Collection[str]) -> frozenset[str]:
    return frozenset(flags).union(*(_ROWS[flag].needs for flag in flags)).difference(held_off)


def _caveat(flag: str) -> str | None:
    row = _ROWS[flag]
    if not row.portable:
        return f"With {flag} the model runs only on the CPU, and only on this kind of processor."
    return None if row.exact else f"{flag} may change the outputs by more than rounding."


def _census(draft: Draft) -> Counter[str]:
    nodes = walk.all_nodes(draft.model)
    return Counter(node.op_type for node in nodes if node.op_type != "Constant")
