"""`raw.ep.KEY`, `raw.session.KEY` and `raw.run.KEY`: keys that sweep does not know yet."""

import re

from sweep.errors import SweepError

RAW = "raw."
_NAME = re.compile(r"raw\.(ep|session|run)\.([A-Za-z0-9_.]{1,200})", re.IGNORECASE | re.ASCII)
_RESERVED = re.compile(
    r"backend_(type|path)$|ep\.context_|disable_synchronize_execution_providers$", re.IGNORECASE
)
"""They would have another device timed under the target's name, or a run that has not ended."""


def raw_name(written: str) -> str:
    """The key keeps its letter case, since ONNX Runtime minds it."""
    if not (found := _NAME.fullmatch(written)):
        raise SweepError(
            f"Bad flag {written[:200]!r}. Write raw.ep.KEY=VALUE, raw.session.KEY=VALUE or "
            "raw.run.KEY=VALUE, with a key of letters, digits, '_' and '.'."
        )
    if _RESERVED.search(found[2]):
        raise SweepError(f"sweep itself decides {found[2]}, to know what it times. Leave it out.")
    return f"{RAW}{found[1].lower()}.{found[2]}"
