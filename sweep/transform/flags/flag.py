"""The kinds of flag. Each row of the registry is one of these records."""

from collections.abc import Callable, Set
from dataclasses import KW_ONLY, dataclass


@dataclass(frozen=True)
class GraphFlag:
    """A change to the graph. `no_NAME` holds it off, in the session too."""

    name: str
    category: str
    description: str
    ort_names: tuple[str, ...] = ()
    """ONNX Runtime's names for it."""
    operators: str = ""
    """What a graph must hold for it to match: all of the words, where `A|B` is either."""
    _: KW_ONLY
    needs: tuple[str, ...] = ("constant_folding",)
    """The flags applied with it, those that they need included."""
    exact: bool = True
    """False where it trades accuracy on purpose, so that its loss is reported, not judged."""
    produces: str | None = None
    """The operator of ONNX Runtime's own that it writes, which a provider may lack."""

    def may_match(self, present: Set[str]) -> bool:
        return _holds(present, self.operators)


@dataclass(frozen=True, kw_only=True)
class Optimizer(GraphFlag):
    """One of ONNX Runtime's optimizers, baked into the file."""

    switch: str | None = None
    """The session key that turns it on, where a default session leaves it out."""
    portable: bool = True
    """False where the result runs only on this kind of processor."""
    acts_on_cpu: bool = True
    """False where only other providers run it. Then it can be held off, but bakes nothing."""


@dataclass(frozen=True, kw_only=True)
class Rewrite(GraphFlag):
    """One of our rewrites."""

    category: str = "rewrite"
    function: str
    """`module.function` in sweep.transform.rewrites, imported when it is used."""
    cures_fallback: bool = False
    """It serves only to keep nodes on an accelerator, so it is not tried on the CPU."""
    takes_limit: bool = False
    """`NAME=LIMIT` hands a positive number to the function."""


@dataclass(frozen=True)
class Option:
    """A flag that takes a value: `NAME=VALUE`."""

    name: str
    category: str
    description: str
    placeholder: str
    spell: Callable[[str], str]
    """Gives a value's one spelling, or raises SweepError."""
    repeats: bool = False
    """It may be given several times, with different values."""
    precisions: tuple[str, ...] = ()
    """Those on which a `quant.` option acts."""


@dataclass(frozen=True)
class SettingToTry:
    """A value of an option that can make a model faster, and so is worth a search's time."""

    flag: str
    operators: str = ""
    """What the graph that is run must hold, as for a `GraphFlag`."""
    machines: str = ""
    """Where it acts on one family of processors alone: `arm` or `x86`."""
    on_accelerators: bool = False

    def may_match(self, present: Set[str]) -> bool:
        return _holds(present, self.operators)


def _holds(present: Set[str], operators: str) -> bool:
    return all(not present.isdisjoint(word.split("|")) for word in operators.split())
