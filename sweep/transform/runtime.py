"""Calls into this process's ONNX Runtime, on the CPU alone. Devices are the workers' business."""

import os
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import onnxruntime as ort
from onnx import ModelProto

from sweep.device.supervisor import one_line
from sweep.errors import MachineError, ModelError, SweepError
from sweep.files import require_space, writing
from sweep.graph import walk
from sweep.transform.draft import EMBED_UP_TO_BYTES, Draft
from sweep.transform.flags.optimizers import OPTIMIZER_NAMES

_FATAL_ONLY = 4
_BLOCK_BYTES = 4096


@contextmanager
def refusing(problem: str) -> Iterator[None]:
    """Turn a library's failure on a model, of whatever type, into one line."""
    try:
        yield
    except SweepError:
        raise
    except (OSError, MemoryError) as error:
        cause = str(error) or "out of memory"
        raise MachineError(f"{problem}: {cause}. Free some disk space or memory.") from error
    except Exception as error:
        cause = one_line(str(error)) or type(error).__name__
        raise ModelError(f"{problem}: {cause}") from error


def open_session(draft: Draft) -> Any:
    """A session that runs the graph as it is written."""
    options = _options(draft)
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # NumPy works between.
    return _session(draft, options, ())


def optimized(
    draft: Draft, enabled: Collection[str], scratch: Path, switches: Iterable[str] = ()
) -> Draft:
    """The graph after the named optimizers and no others. Untouched weights are not read."""
    with writing(scratch):
        saved = Path(tempfile.mkdtemp(dir=scratch)) / "model.onnx"
    options = _options(draft)
    options.intra_op_num_threads = 1
    options.optimized_model_filepath = str(saved)
    for key in switches:
        options.add_session_config_entry(key, "1")
    disabled = [name for name in OPTIMIZER_NAMES if name not in enabled]
    try:
        _save(draft, options, disabled, saved)
        folder = draft.folder
    except ModelError:
        if draft.weight_bytes <= EMBED_UP_TO_BYTES:
            raise
        # The weights that it made anew may not fit one file. This copies them all, so it is last.
        options.add_session_config_entry(
            "session.optimized_model_external_initializers_file_name", "weights"
        )
        _save(draft, options, disabled, saved)
        folder = saved.parent
        _require_writable(saved)  # It does not notice when the end of the weights is lost.
    with writing(saved):
        model = ModelProto.FromString(saved.read_bytes())
        saved.unlink()
    _drop_unused_domains(model)
    return Draft(model, folder, draft.op_libraries)


def _save(draft: Draft, options: Any, disabled: Collection[str], saved: Path) -> None:
    try:
        _session(draft, options, disabled)
    except ModelError:
        _require_writable(saved)
        with writing(saved):
            require_space(saved.parent, draft.weight_bytes + draft.model.ByteSize())
        raise


def _require_writable(saved: Path) -> None:
    """ONNX Runtime words a failed write as a bad model. Writing on where it stopped tells."""
    with writing(saved):
        for path in {saved, *saved.parent.iterdir()}:
            with path.open("ab") as file:
                size = file.tell()
                file.write(bytes(_BLOCK_BYTES))
                file.truncate(size)


def _options(draft: Draft) -> Any:
    options = ort.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    options.add_session_config_entry("session.disable_prepacking", "1")
    options.add_session_config_entry(
        "session.model_external_initializers_file_folder_path", os.fsencode(draft.folder)
    )
    for library in draft.op_libraries:
        with refusing(f"Cannot load the operator library {library}"):
            options.register_custom_ops_library(library)
    return options


def _session(draft: Draft, options: Any, disabled: Collection[str]) -> Any:
    with draft.reading_weights(), refusing("ONNX Runtime cannot load the model"):
        return ort.InferenceSession(
            draft.model.SerializeToString(),
            options,
            providers=["CPUExecutionProvider"],
            disabled_optimizers=list(disabled),
            enable_fallback=0,
        )


def _drop_unused_domains(model: ModelProto) -> None:
    """ONNX Runtime imports every domain that it knows, at versions that older ones refuse."""
    used = {"", *(node.domain for node in walk.all_nodes(model))}
    for index in reversed(range(len(model.opset_import))):
        if walk.domain(model.opset_import[index].domain) not in used:
            del model.opset_import[index]
