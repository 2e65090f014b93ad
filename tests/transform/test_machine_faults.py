"""What the machine cannot write or has lost is never told as a fact about a model."""

import shutil
from contextlib import contextmanager

import pytest

from sweep.analysis.check_optim import applicable_flags
from sweep.errors import MachineError, ModelError
from sweep.targets import TARGETS
from sweep.transform import runtime
from sweep.transform.draft import Draft
from tests.lab.rig import dense, foldable, save


@contextmanager
def files_up_to(size_bytes):
    resource = pytest.importorskip("resource", reason="needs a limit on file size")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("target", ["cpu", "qnn_npu"])
def test_a_limit_on_file_size_gives_no_shorter_list_of_flags(tmp_path, target):
    path = foldable(tmp_path / "m.onnx")
    assert applicable_flags(path, TARGETS[target])
    with pytest.raises(MachineError, match="Cannot write"), files_up_to(100):
        applicable_flags(path, TARGETS[target])


@pytest.mark.parametrize("external_data", [False, True])
def test_a_limit_on_file_size_stops_saving(tmp_path, external_data):
    draft = Draft.read(foldable(tmp_path / "m.onnx"))
    with pytest.raises(MachineError, match="Cannot write"), files_up_to(10_000):
        draft.save(tmp_path / "copy.onnx", external_data=external_data)


def test_a_folder_that_vanishes_under_onnx_runtime(tmp_path, monkeypatch):
    draft, options = Draft.read(dense(tmp_path / "m.onnx")), runtime._options
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(runtime, "_options", lambda it: shutil.rmtree(scratch) or options(it))
    with pytest.raises(MachineError, match="Cannot write"):
        runtime.optimized(draft, (), scratch)


@pytest.mark.parametrize("use", [runtime.open_session, lambda it: it.save(it.folder / "copy")])
def test_weights_that_vanish(tmp_path, use):
    draft = Draft.read(path := foldable(tmp_path / "m.onnx"))
    path.unlink()
    with pytest.raises(MachineError, match="vanished"):
        use(draft)


def test_a_model_that_does_not_load_is_still_at_fault(tmp_path):
    path = save(tmp_path / "m.onnx", "g (float[2] x) => (float[2] y) { y = mine.Odd(x) }")
    with pytest.raises(ModelError, match="cannot load"):
        runtime.optimized(Draft.read(path), (), tmp_path)
