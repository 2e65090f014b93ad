"""The targets: an execution provider on a device, a file each."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from importlib.util import find_spec

from sweep.errors import SweepError, choose
from sweep.targets.added import added_targets
from sweep.targets.cpu import CPU
from sweep.targets.dml_gpu import DML_GPU
from sweep.targets.openvino import OPENVINO_CPU, OPENVINO_GPU, OPENVINO_NPU
from sweep.targets.qnn_gpu import QNN_GPU
from sweep.targets.qnn_npu import QNN_NPU
from sweep.targets.target import Target
from sweep.targets.webgpu import WEBGPU

__all__ = ["CPU", "TARGETS", "Target", "get_target", "installed_targets", "targets_for"]

_OWN = (QNN_NPU, QNN_GPU, DML_GPU, CPU, WEBGPU, OPENVINO_NPU, OPENVINO_GPU, OPENVINO_CPU)


class _Targets(Mapping[str, Target]):
    """Filled on first use, since a package that adds a target imports this one."""

    @cached_property
    def by_name(self) -> dict[str, Target]:
        own = {target.name: target for target in _OWN}
        return own | added_targets(taken=own)

    def __getitem__(self, name: str) -> Target:
        return self.by_name[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.by_name)

    def __len__(self) -> int:
        return len(self.by_name)


TARGETS = _Targets()
"""Every target that can be named, installed or not."""


def get_target(name: str) -> Target:
    return TARGETS[choose("target", name, TARGETS)]


def installed_targets() -> dict[str, Target]:
    """What "every target" means where none is named: an extra counts once it is installed."""
    return {name: target for name, target in TARGETS.items() if _is_installed(target)}


def _is_installed(target: Target) -> bool:
    return not (target.extra and target.plugin_package) or bool(find_spec(target.plugin_package))


def targets_for(ep: str | None, device: str | None) -> list[Target]:
    """The targets that winml's `--ep` and `--device` name."""
    found = list(installed_targets().values())
    if ep:
        short = ep.strip().lower().removesuffix("executionprovider").replace("directml", "dml")
        name = choose("provider", short, dict.fromkeys(target.ep for target in TARGETS.values()))
        found = [target for target in TARGETS.values() if target.ep == name]
    if device:
        kind = choose("device", device, dict.fromkeys(t.device for t in TARGETS.values()))
        found = [target for target in found if target.device == kind]
    if not found:
        raise SweepError(f"No target runs {ep} on the {device}. Choose from: {', '.join(TARGETS)}.")
    return found
