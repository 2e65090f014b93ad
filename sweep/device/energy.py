"""The machine's energy counters: Windows' Energy Meter, or Linux's RAPL."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sweep.device.counters import energy_totals
from sweep.errors import SweepError

POWERCAP = Path("/sys/class/powercap")
_JOULES_A_PICOWATT_HOUR = 3.6e-9


@dataclass(frozen=True)
class Total:
    joules: float
    wraps_at: float | None = None


def read_meter() -> dict[str, Total]:
    """The channels that together cover the most of the machine. Empty where there are none."""
    metered = {n: Total(total * _JOULES_A_PICOWATT_HOUR) for n, total in energy_totals().items()}
    return widest(metered or _rapl())


def require_meter() -> dict[str, Total]:
    if not (counters := read_meter()):
        raise SweepError(
            "This machine has no energy counter that sweep can read: Windows' Energy Meter, or "
            f"RAPL in {POWERCAP}, which often needs root. --objective cpu is the nearest."
        )
    return counters


def widest(channels: Mapping[str, Total]) -> dict[str, Total]:
    """The whole system's channel, or else each processor package's. The others are their parts."""
    whole = {name: each for name, each in channels.items() if name.lower() in ("sys", "psys")}
    packages = {
        name: each
        for name, each in channels.items()
        if name.lower().startswith("package") or name.lower().endswith("_pkg")
    }
    return whole or packages


def joules_between(before: Mapping[str, Total], after: Mapping[str, Total]) -> float:
    def spent(old: Total, new: Total) -> float:
        difference = new.joules - old.joules
        return difference % new.wraps_at if new.wraps_at else difference

    return sum(spent(before[name], after[name]) for name in before.keys() & after.keys())


def _rapl() -> dict[str, Total]:
    channels = {}
    for folder in POWERCAP.glob("intel-rapl:*"):
        with suppress(OSError):
            name, now, most = (
                (folder / file).read_text(encoding="utf-8").strip()
                for file in ("name", "energy_uj", "max_energy_range_uj")
            )
            channels[name] = Total(int(now) / 1e6, int(most) / 1e6)
    return channels
