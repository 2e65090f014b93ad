"""What is found out only once, and the keys under which it is kept."""

import json
from collections.abc import Callable
from functools import lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

from sweep import cache
from sweep.device.job import Job
from sweep.files import read_text, stamp, stamps, write_atomic
from sweep.graph.hashing import content_hash

T = TypeVar("T")

NOISE_VERSION = 1
"""In the key of all that is cached from fixed noise. Raise it when the noise changes."""
_RUNTIME_VERSION = version("onnxruntime")
_VALUE = "value.json"


def cached_json(kind: str, key: object, compute: Callable[[], object]) -> Any:
    """What `compute` returns, as JSON gives it back. If it raises, nothing is kept."""

    def make(folder: Path) -> None:
        write_atomic(folder / _VALUE, json.dumps(compute(), default=vars))

    return json.loads(read_text(cache.entry(kind, cache.key(key, _VALUE), make) / _VALUE))


def per_file(read: Callable[[Path], T]) -> Callable[[Path], T]:
    """Keeps what was read in this process, for as long as the file stays the same."""
    remembered = lru_cache(maxsize=16)(lambda file, _stamp: read(file))
    return lambda file: remembered(file, stamp(file))


_content = per_file(content_hash)


def key_of(job: Job, content: str | None = None) -> str:
    """Of what an original computes. `content` is its model's hash, where that is known.

    A workload's files lie in the cache, named by their content. Operator libraries do not.
    """
    parts = {name: (own.model, own.opt_level) for name, own in job.components.items()}
    model = (job.model, parts) if parts else content or _content(job.model)
    jobs = job, *job.components.values()
    libraries = stamps(file for each in jobs for file in each.op_libraries)
    return cache.key(model, job.runtime.name, _RUNTIME_VERSION, libraries, NOISE_VERSION)
