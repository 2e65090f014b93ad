"""What stands behind a target on one machine."""

from collections.abc import Mapping

from pydantic import Field

from sweep.documents import Record, Word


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
    plugin: dict[str, str] = Field(default_factory=dict)
    adapters: tuple[Adapter, ...] = ()

    @property
    def is_arm64(self) -> bool:
        """By the interpreter's build: `platform.machine()` can be the host's under emulation."""
        return "ARM64" in self.python_build or "aarch64" in self.python_build


class Sighting(Record):
    """A target's reading of an offer."""

    state: State
    name: str = ""
    reason: str | None = None
    driver: str = ""
    adapter: int = 0
    options: dict[str, str] = Field(default_factory=dict)
    """The provider options that reach this device."""
