"""Finding out, in a worker, what stands behind a target in a runtime."""

import functools
import hashlib
import platform
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from pydantic import GetPydanticSchema
from pydantic_core import core_schema

from sweep import cache
from sweep.device import system
from sweep.device.job import CPU_PROVIDER, Job
from sweep.device.runtimes import DEFAULT, Runtime, find_runtime, get_runtime
from sweep.device.supervisor import FaultKind, Worker, WorkerFault
from sweep.files import write_atomic
from sweep.targets import get_target
from sweep.targets.device import ARM, Device, Offer, Sighting, State, processor_here
from sweep.targets.target import Target

_PROBE_TIMEOUT_S = 120.0
_DOWNLOAD_TIMEOUT_S = 900.0  # Windows ML fetches a provider on first use.
_TRANSLATED = (
    "This is an x64 Python on ARM64 Windows, so its timings are not native. Install a native one "
    "with `winget install -e --id Python.Python.3.12 --architecture arm64 --force`, and use that."
)
# Older NPUs take only quantized nodes, and the GPU only float ones.
_PROBES = (
    "probe (float[8, 8] x) => (float[8, 8] y) { y = Add(x, x) }",
    """probe (float[8, 8] x) => (float[8, 8] y) <float s = {0.1}, uint8 z = {128}> {
        q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) r = Add(d, d)
        p = QuantizeLinear(r, s, z) y = DequantizeLinear(p, s, z)
    }""",
)
_started: set[object] = set()
_BY_NAME = GetPydanticSchema(
    lambda *_: core_schema.no_info_plain_validator_function(
        get_target, serialization=core_schema.plain_serializer_function_ser_schema(lambda t: t.name)
    )
)


@dataclass(frozen=True)
class Connection:
    """A target, the device found for it, and how a worker reaches that."""

    target: Annotated[Target, _BY_NAME]
    device: Device
    runtime: Runtime = DEFAULT
    adapter: int = 0
    options: tuple[tuple[str, str], ...] = ()
    stalled: bool = False
    """It is absent only because a probe failed, as one does while a device restarts."""
    processor_features: tuple[str, ...] = ()
    """The worker's instruction sets, by which ONNX Runtime picks kernels that round differently."""

    def job(self, model: Path, inputs: Path | None = None) -> Job:
        """A default session on this device."""
        return Job(
            model,
            inputs,
            self.runtime,
            self.target.provider,
            _plugin(self.target, self.runtime),
            self.adapter,
            {**self.target.default_options, **dict(self.options)},
            mem_pattern=self.target.mem_pattern,
        )


def detect(
    target: Target,
    runtime: str | None = None,
    options: Mapping[str, str] | None = None,
    ep_library: str | None = None,
) -> Connection:
    """The target in the named runtime, or else in the best of those where it may be.

    What works is remembered for the life of the process. A stalled device is probed anew.
    """
    places = [get_runtime(runtime)] if runtime else map(find_runtime, target.runtimes)
    found = []
    for place in filter(None, places):
        chosen = place.replace(ep_library=ep_library) if ep_library and not runtime else place
        try:
            found.append(_connect(target, chosen, options or {}))
        except NoAnswer as error:
            absent = _absent(target, chosen, f"{error} {target.how_to_get}")
            found.append(replace(absent, stalled=True))
        if found[-1].device.state is State.REAL:
            break
    return min(found, key=lambda each: (list(State).index(each.device.state), not each.stalled))


def _plugin(target: Target, runtime: Runtime) -> str | None:
    library = runtime.ep_library if target.takes_ep_library else None
    return target.plugin_package and (library or f"package:{target.plugin_package}")


class NoAnswer(Exception):
    """The worker that was asked died or hung."""


@functools.cache
def ask_runtime(runtime: Runtime, provider: str, plugin: str | None = None) -> Offer | str:
    """The runtime's offer, or why it has none. Raises NoAnswer, which is not remembered."""
    with cache.scratch() as folder:
        try:
            with Worker(runtime, folder / "log") as worker:
                timeout_s = _DOWNLOAD_TIMEOUT_S if plugin == "winml" else _PROBE_TIMEOUT_S
                return Offer(**worker.ask("describe", timeout_s, provider=provider, plugin=plugin))
        except WorkerFault as fault:
            last_words = fault.log_tail.splitlines()[-1:] if fault.loading else []
            why = " ".join([fault.reason, *last_words]).rstrip(".") + "."
            if fault.kind is not FaultKind.FAILED:
                raise NoAnswer(why) from fault
            return why


def _absent(target: Target, runtime: Runtime, why: str) -> Connection:
    reason = f"Runtime '{runtime.name}': {why}"
    device = Device(state=State.ABSENT, runtime=runtime.name, reason=reason)
    return Connection(target, device, runtime)


def _connect(target: Target, runtime: Runtime, options: Mapping[str, str]) -> Connection:
    offer = ask_runtime(runtime, target.provider, _plugin(target, runtime))
    if isinstance(offer, str):
        fix = _TRANSLATED if _is_translated(runtime) else target.how_to_get
        return _absent(target, runtime, f"{offer} {fix}")
    try:
        seen = target.identify(offer, options)
    except Exception as error:  # noqa: BLE001 - another package's target must not stop the rest.
        return _absent(target, runtime, f"The target {target.name} is broken: {error!r}.")
    if seen.state is not State.ABSENT and _is_translated(runtime):
        seen = seen.replace(state=State.EMULATED, reason=_TRANSLATED)
    elif seen.state is State.REAL and offer.processor != _host_processor():
        why = f"Its runtime is for {offer.processor}: the outputs count, and the times do not."
        seen = seen.replace(state=State.EMULATED, name=f"{offer.processor} emulator", reason=why)
    device = Device(
        state=seen.state,
        name=seen.name,
        machine=platform.node(),
        runtime=runtime.name,
        processor=offer.processor,
        versions=_versions(offer, seen),
        reason=seen.reason,
    )
    arithmetic = target.arithmetic_by_processor.get(offer.processor, target.arithmetic)
    target = target if arithmetic is target.arithmetic else replace(target, arithmetic=arithmetic)
    connection = Connection(target, device, runtime, seen.adapter, tuple(seen.options.items()))
    connection = replace(connection, processor_features=offer.processor_features)
    if seen.state is State.REAL and target.accelerator and (problem := _start_problem(connection)):
        reason = f"{seen.name} is listed, but does not start: {problem} Update its driver."
        absent = device.replace(state=State.ABSENT, reason=reason)
        return replace(connection, device=absent, stalled=True)
    return connection


def _host_processor() -> str:
    return ARM if system.is_arm64_windows() else processor_here()


def _is_translated(runtime: Runtime) -> bool:
    if not system.is_arm64_windows():
        return False
    offer = ask_runtime(runtime, CPU_PROVIDER, None)
    return not isinstance(offer, str) and offer.processor != ARM


def _versions(offer: Offer, seen: Sighting) -> dict[str, str]:
    versions = {"onnxruntime": offer.onnxruntime, **offer.plugin, "driver": seen.driver}
    if (library := versions.pop("library", None)) and "provider" not in versions:
        # A bare library tells no version that can be trusted, so its bytes stand for one.
        versions["provider"] = _digest([Path(library)])
        versions["sdk"] = _digest(sorted(Path(library).parent.glob("*Qnn[GHS][pty][ups]*")))
    return {name: version for name, version in versions.items() if version}


def _digest(files: list[Path]) -> str:
    digest = hashlib.sha256()
    for file in filter(Path.is_file, files):
        digest.update(file.read_bytes())
    return f"sha256:{digest.hexdigest()[:12]}" if files else ""


def device_works(connection: Connection) -> bool:
    """Whether a tiny model runs there right now."""
    return problem_with(connection) is None


def _start_problem(connection: Connection) -> str | None:
    key = connection.target.name, connection.runtime, connection.adapter, connection.options
    if key in _started or (problem := problem_with(connection)) is None:
        _started.add(key)
        return None
    return problem


def problem_with(connection: Connection) -> str | None:
    """A device can be listed and still crash, or leave every node to the CPU."""
    try:
        taken = any(_takes(connection, graph) for graph in _PROBES)
    except WorkerFault as fault:
        return fault.reason
    return None if taken else "it takes no node of a tiny model."


def _takes(connection: Connection, graph: str) -> bool:
    import numpy as np
    import onnx.parser

    from sweep.graph.traits import traits
    from sweep.workload import npz

    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {graph}')
    if connection.target.hazard(traits(model)):
        return False
    with cache.scratch() as folder, Worker(connection.runtime, folder / "log") as worker:
        write_atomic(folder / "probe.onnx", model.SerializeToString())
        npz.save({"x": np.ones((8, 8), np.float32)}, folder / "x.npz")
        job = connection.job(folder / "probe.onnx", folder / "x.npz")
        parts = worker.ask("load", _PROBE_TIMEOUT_S, job=job.to_json())["parts"]
        worker.ask("save_outputs", _PROBE_TIMEOUT_S, path=str(folder / "y.npz"))
        if not np.allclose(npz.load_saved(folder / "y.npz")["y"], 2, atol=0.2):
            raise WorkerFault(FaultKind.FAILED, "it computes a tiny model wrongly.")
    taken = any(provider == connection.target.provider for provider, _ in parts or ())
    return taken or not connection.target.accelerator
