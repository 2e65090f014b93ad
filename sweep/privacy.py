"""Taking out of a document what tells whose machine it comes from."""

import re
from collections.abc import Iterable
from typing import Any

_PATH = re.compile(r"""(?<![\w.*])(?:[A-Za-z]:)?(?:[\\/]+[^\\/\s'"]+)+[\\/]+([^\\/\s'"]+)""")


def anonymous(value: Any, folders: Iterable[str], names: Iterable[str]) -> Any:
    """JSON data with each absolute path cut to its last part, and without these names.

    Only in the known `folders` can a space be told from the end of a path.
    """
    spellings = (r"[\\/]+".join(map(re.escape, re.split(r"[\\/]+", f))) for f in folders if f[3:])
    known = sorted(spellings, key=len, reverse=True)
    words = [rf"(?<!\w){re.escape(name)}(?!\w)" for name in names if name]

    def clean(part: Any) -> Any:
        if isinstance(part, dict):
            return {key: clean(item) for key, item in part.items()}
        if isinstance(part, list | tuple):
            return [clean(item) for item in part]
        if not isinstance(part, str):
            return part
        for folder in known:
            part = re.sub(folder, "/_/_", part, flags=re.IGNORECASE)
        part = _PATH.sub(r"<path>/\1", part)
        for word in words:
            part = re.sub(word, "<name>", part, flags=re.IGNORECASE)
        return part

    return clean(value)
