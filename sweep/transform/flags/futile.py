"""Flags that cannot make a model faster where they run. They work, and their trials say so."""

from collections.abc import Sequence

from sweep.device import system
from sweep.targets.detect import Connection
from sweep.targets.device import ARM, X86
from sweep.targets.target import Futile
from sweep.transform.flags.parse import THREAD_POOL_KEYS, is_raw
from sweep.transform.flags.registry import SESSION_FLAGS

_EVERYWHERE = (
    Futile(
        ("session.mlas.enable_gemm_fastmath_arm64_bfloat16",),
        "its kernels are built for Linux on ARM64 alone",
        unless=lambda _flags, device: device.processor == ARM and not system.IS_WINDOWS,
    ),
    Futile(
        tuple(name for name in SESSION_FLAGS if name.startswith(THREAD_POOL_KEYS)),
        "one thread has no pool",
        unless=lambda flags, _device: "threads=1" not in flags,
    ),
    Futile(
        ("session.x64quantprecision",),
        "it acts on x86 alone",
        unless=lambda _flags, device: device.processor == X86,
    ),
)


def futile_flags(flags: Sequence[str], connection: Connection) -> dict[str, str]:
    """Why each of these flags, which run together, cannot help on this device."""
    return {
        flag: row.why
        for row in (*_EVERYWHERE, *connection.target.futile)
        for flag in flags
        if {flag, flag.partition("=")[0]} & {*row.flags}
        and not row.unless(flags, connection.device)
    }


def flag_notes(own: Sequence[str], flags: Sequence[str], connection: Connection) -> list[str]:
    """What a trial says of its `own` flags, which are among the `flags` that it runs with."""
    futile = futile_flags(flags, connection)
    return [f"{flag} cannot help here: {futile[flag]}." for flag in own if flag in futile] + [
        f"{flag} is passed on unchecked. A key that the runtime does not know is ignored."
        for flag in filter(is_raw, own)
    ]
