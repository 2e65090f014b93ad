"""ONNX files from the Hugging Face hub, with their external data, at one pinned revision."""

import errno
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from importlib.util import find_spec
from logging import CRITICAL
from pathlib import Path, PurePosixPath

from sweep.documents import read_json
from sweep.errors import MachineError, ModelError, listed, unknown
from sweep.graph.load import data_locations

_TIMEOUT_S = 15
_DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES)
_VARIANT = re.compile(r"[._-](quant\w*|q?u?int\d+\w*|q\d\w*|b?fp?16|bnb4|o[1-4])$", re.IGNORECASE)


@dataclass(frozen=True)
class Address:
    """`REPO[/FILE][@REVISION]`"""

    repo: str
    file: str | None
    revision: str | None

    @property
    def name(self) -> str:
        """The repository's name, and what sets the file apart in it."""
        stem = PurePosixPath(self.file or "model").stem
        detail = re.sub("^model([._-]|$)", "", stem)
        return "-".join(filter(None, (self.repo.rpartition("/")[2], detail))) or "model"

    def __str__(self) -> str:
        place = f"{self.repo}/{self.file}" if self.file else self.repo
        return f"{place}@{self.revision}" if self.revision else place


class _Unreachable(ModelError):
    """The hub gave no answer, so the cache may have to do."""


class _NotFound(ModelError):
    """The hub does not have it, or does not give it."""


def parse(text: str) -> Address:
    place, _, revision = (part.strip() for part in text.partition("@"))
    parts = place.replace("\\", "/").strip("/").split("/")
    owned = len(parts) > 1 and not parts[1].lower().endswith(".onnx")
    repo, file = (parts[:2], parts[2:]) if owned else (parts[:1], parts[1:])
    return Address("/".join(repo), "/".join(file) or None, revision or None)


def download(address: Address) -> tuple[Path, Address]:
    """The model's file, and the address that will always give this very file."""
    _require_client()
    file = address.file or _choose(address)
    path = _download_file(address, file)
    commit = path.parents[file.count("/")].name  # .../snapshots/COMMIT/FILE
    pinned = replace(address, file=file, revision=commit)
    try:
        locations = data_locations(path)
    except ModelError:  # A damaged copy would otherwise stay in the hub's cache for good.
        locations = data_locations(_download_file(pinned, file, again=True))
    for name in locations:
        _download_file(pinned, str(PurePosixPath(file).parent / name))
    return path, pinned


def companion(address: Address, name: str) -> Path | None:
    """A file that comes with a model, such as its tokenizer: in its folder, or above."""
    from huggingface_hub import _CACHED_NO_EXIST, constants, hf_hub_download, try_to_load_from_cache

    unreachable = None
    for folder in PurePosixPath(address.file or "model.onnx").parents:
        file = str(folder / name)
        cached = try_to_load_from_cache(address.repo, file, revision=address.revision)
        if cached is _CACHED_NO_EXIST:
            continue
        try:
            with suppress(_NotFound), _explained(replace(address, file=file)):
                return Path(hf_hub_download(address.repo, file, revision=address.revision))
        except _Unreachable as error:  # The cache may still have the one above.
            unreachable = error
    if unreachable and not constants.HF_HUB_OFFLINE:  # Offline, the cache is all that there is.
        raise unreachable
    return None


def onnx_files(address: Address) -> list[str]:
    """Without a connection, those in the cache."""
    _require_client()
    try:
        return _listing(address)
    except _Unreachable:
        return _cached_listing(address)


def _require_client() -> None:
    if find_spec("huggingface_hub") is None:
        raise ModelError("hf: needs another package here. Run `pip install huggingface_hub`.")


def _choose(address: Address) -> str:
    """The plain model, where a repository has quantized or optimized ones beside it."""
    try:
        files = _listing(address)
    except _Unreachable:
        if len(files := _plain(_cached_listing(address))) != 1:
            raise
    if len(candidates := _plain(files) or files) == 1:
        return candidates[0]
    if not files:
        raise ModelError(f"hf:{address} has no ONNX file. {_how_to_export(address)}")
    raise ModelError(
        f"hf:{address} has several models ({listed(candidates)}). "
        f"Name one, as in hf:{replace(address, file=candidates[0])}."
    )


def _how_to_export(address: Address) -> str:
    """Without accelerate, Optimum stores tied weights twice."""
    config = companion(address, "config.json")
    if not (config and isinstance(settings := read_json(config), dict)):
        return "Export it with the tool that it was made with, and name that file."
    packages = '"optimum-onnx[onnxruntime]" accelerate' + " timm" * ("pretrained_cfg" in settings)
    return (
        f"Export it in an environment of its own: `pip install {packages}`, then `optimum-cli "
        f"export onnx --model {address.repo} {address.name}`. Then name that folder."
    )


def _plain(files: Sequence[str]) -> list[str]:
    for usual in ("model.onnx", "onnx/model.onnx"):
        if usual in files:
            return [usual]
    return [file for file in files if not _VARIANT.search(PurePosixPath(file).stem)]


def _listing(address: Address) -> list[str]:
    from huggingface_hub import model_info

    with _explained(address):
        info = model_info(address.repo, revision=address.revision, timeout=_TIMEOUT_S)
    names = (sibling.rfilename for sibling in info.siblings or ())
    return sorted(name for name in names if name.lower().endswith(".onnx"))


def _cached_listing(address: Address) -> list[str]:
    from huggingface_hub import CacheNotFound, constants, scan_cache_dir

    try:
        repos = scan_cache_dir(constants.HF_HUB_CACHE).repos
    except CacheNotFound:
        return []
    return [
        file.file_path.relative_to(revision.snapshot_path).as_posix()
        for repo in repos
        if (repo.repo_type, repo.repo_id) == ("model", address.repo)
        for revision in repo.revisions
        if (address.revision or "main") in (revision.commit_hash, *revision.refs)
        for file in revision.files
        if file.file_name.lower().endswith(".onnx")
    ]


def _download_file(address: Address, file: str, *, again: bool = False) -> Path:
    from huggingface_hub import hf_hub_download

    if PurePosixPath(file).is_absolute() or re.search(r"[:\\]|(^|/)\.\.?(/|$)|//", file):
        raise ModelError(f"hf:{address} names '{file}', which is no file inside the repository.")
    try:
        with _explained(address):
            found = hf_hub_download(
                address.repo, file, revision=address.revision, force_download=again
            )
    except _NotFound:
        models = _listing(address)  # Raises if it is the repository that is missing.
        if address.file not in (None, file):
            raise ModelError(f"hf:{address} needs {file}, which the hub lacks.") from None
        if file not in models:
            raise ModelError(f"hf:{address.repo}: {unknown('file', file, models)}") from None
        raise
    return Path(found)


@contextmanager
def _explained(address: Address) -> Iterator[None]:
    """One line of our own for any failure. The client's text and log can hold a token."""
    from huggingface_hub import logging

    verbosity = logging.get_verbosity()
    logging.set_verbosity(CRITICAL)
    try:
        yield
    except Exception as error:  # noqa: BLE001 (its HTTP library, and so its errors, vary)
        raise _explain(error, address) from None
    finally:
        logging.set_verbosity(verbosity)


def _explain(error: Exception, address: Address) -> ModelError | MachineError:
    from huggingface_hub import constants, errors

    responses = (getattr(cause, "response", None) for cause in (error, error.__cause__))
    status = next((response.status_code for response in responses if response is not None), None)
    if isinstance(error, errors.HFValidationError):
        return ModelError(f"hf:{address} is no hub address. Write hf:OWNER/NAME[/FILE][@REVISION].")
    if isinstance(error, errors.GatedRepoError):
        return ModelError(f"hf:{address} is gated. Accept its terms on the hub, and set HF_TOKEN.")
    if isinstance(error, errors.RevisionNotFoundError):
        return ModelError(f"hf:{address.repo} has no revision '{address.revision or 'main'}'.")
    if status in (401, 403, 404):
        return _NotFound(
            f"The hub has no hf:{address} for you (HTTP {status}). "
            "Check the name, or set HF_TOKEN for a private model."
        )
    if isinstance(error, OSError) and error.errno in _DISK_FAULTS:
        return MachineError(
            f"Cannot write {constants.HF_HUB_CACHE}: {error.strerror}. "
            "Free some disk space, or set HF_HUB_CACHE to another folder."
        )
    cause = f"HTTP {status}" if status else type(error.__cause__ or error).__name__
    fix = "Unset HF_HUB_OFFLINE" if constants.HF_HUB_OFFLINE else "Check the connection"
    return _Unreachable(f"Cannot download hf:{address} ({cause}). {fix}, and try again.")
