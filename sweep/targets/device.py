"""What stands behind a target on one machine."""

import platform
import sys
from collections.abc import Mapping

from pydantic import Field

from sweep.documents import Record, Word

ARM, X86 = "arm", "x86"


def processor_of(build: str) -> str:
    """By an interpreter's build: on Windows, `platform.machine()` can be the host's."""
    return ARM if "arm64" in build.lower() or "aarch64" in build else X86


def processor_here() -> str:
    """That which sweep's own Python is built for."""
    return processor_of(sys.version if sys.platform == "win32" else platform.machine())


class State(Word):
    REAL = "real"
    EMULATED = "emulated"
    ABSENT = "absent"


class Device(Record):
    state: State
    name: str = ""
    """The kind of hardware, such as the processor's model. Machines of one kind share it."""
    machine: str = ""
    """The host's name."""
    runtime: str = "default"
    processor: str = ""
    """`arm` or `x86`: what the runtime's Python is built for."""
    versions: dict[str, str] = Field(default_factory=dict)
    """Those of `onnxruntime`, `provider`, `sdk` and `driver` that are known."""
    reason: str | None = None
    """Why it is absent or emulated, and the way to get the real thing."""


def version_changes(then: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """A version that is unknown on one side has not been seen to change."""
    return [f"{key} {old} -> {now[key]}" for key, old in then.items() if now.get(key, old) != old]


class Adapter(Record):
    """One piece of hardware, as ONNX Runtime lists it for a provider."""

    kind: str
    vendor_id: int = 0
    metadata: dict[str, str] = Field(default_factory=dict)


class Offer(Record):
    """What one runtime has for one provider."""

    onnxruntime: str
    providers: tuple[str, ...] = ()
    python_build: str = ""
    processor_features: tuple[str, ...] = ()
    plugin: dict[str, str] = Field(default_factory=dict)
    adapters: tuple[Adapter, ...] = ()

    @property
    def processor(self) -> str:
        return processor_of(self.python_build)


class Sighting(Record):
    """A target's reading of an offer."""

    state: State
    name: str = ""
    reason: str | None = None
    driver: str = ""
    adapter: int = 0
    options: dict[str, str] = Field(default_factory=dict)
    """The provider options that reach this device."""
