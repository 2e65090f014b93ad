"""What a workload consists of: its models, the files that come with them, and its pipeline."""

import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

from sweep.files import read_text
from sweep.workload.sources import ModelFile
from sweep.workload.usercode import UserFunction

NEW_TOKENS = "new_tokens"
"""The one size that `--dim` sets in a workload that is no stream."""
OWN_PIPELINE = "call the models in a function of your own, with --pipeline FILE.py:FUNCTION"


@dataclass(frozen=True)
class Pipeline:
    """What a request says of a workload."""

    function: UserFunction | None = None
    """None for a built-in one, which the files call for."""
    sources: tuple[str, ...] = ()
    """The models of the user's own function."""
    run: str = field(default_factory=lambda: uuid.uuid4().hex, compare=False)
    """That function may read anything, so what it once answered holds for one request alone."""


class Kind(StrEnum):
    SPEECH = "speech"
    GENERATION = "generation"
    STREAM = "stream"
    OWN = "own"


@dataclass(frozen=True)
class Layout:
    kind: Kind
    models: Mapping[str, ModelFile]
    """By component. A built-in pipeline feeds the samples to the first."""
    function: UserFunction
    settings: Mapping[str, Any] = field(default_factory=dict)
    """The further arguments of a built-in function."""
    subfolder: str = ""
    """Where the models lie in the user's folder."""
    companions: Mapping[str, Path] = field(default_factory=dict)
    """Its tokenizer and configuration files, by name."""
    unused: tuple[Path, ...] = ()
    """The folder's other models, which a copy of it has to hold too."""
    longest_prompt: int | None = None
    dims: Mapping[str, int] = field(default_factory=dict)
    """Of a stream's chunks."""

    @property
    def generates(self) -> bool:
        return NEW_TOKENS in self.settings

    @property
    def label(self) -> str:
        return str(self.function if self.kind is Kind.OWN else self.kind)


def built_in(name: str) -> UserFunction:
    file = Path(__file__).with_name(f"{name}.py")
    return UserFunction(str(file), "run", read_text(file))
