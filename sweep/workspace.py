"""The folder that holds a team's catalogs, knowledge and results."""

import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

from sweep.files import at_home, require_space, writing

_MIN_FREE_BYTES = 50 * 2**20
_PACKAGE = Path(__file__).parent

# A wheel carries catalog/ and ep_knowledge/ inside the package; a checkout has them beside it.
PACKAGED = _PACKAGE / "packaged" if (_PACKAGE / "packaged").is_dir() else _PACKAGE.parent

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Workspace:
    """Reads see the packaged layer under this one; writes go here alone."""

    root: Path

    @classmethod
    def at(cls, folder: PathLike | None = None) -> "Workspace":
        return cls(at_home(folder or ".").resolve())

    @property
    def catalogs(self) -> Path:
        return self.root / "catalog"

    @property
    def knowledge(self) -> Path:
        return self.root / "ep_knowledge"

    @property
    def results(self) -> Path:
        return self.root / "results"

    @property
    def standards(self) -> Path:
        return self.results / "standards"

    @property
    def knowledge_lock(self) -> Path:
        """In the workspace, where all its users find it, but not among what they commit."""
        return self.results / ".knowledge.lock"

    def require_writable(self) -> None:
        """Find a read-only or full disk before the work, not after it."""
        for folder in (self.results, self.knowledge):
            with writing(folder):
                folder.mkdir(parents=True, exist_ok=True)
                tempfile.TemporaryFile(dir=folder).close()
        require_space(self.results, _MIN_FREE_BYTES)
