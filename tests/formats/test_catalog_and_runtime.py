"""Files of format 1, which every later release must open. Never regenerate them."""

import shutil
from pathlib import Path

from sweep.device.runtimes import get_runtime
from sweep.study.catalog import read_catalog

HERE = Path(__file__).parent


def test_a_catalog_opens():
    catalog = read_catalog(HERE / "catalog-1.toml")
    assert catalog.hypotheses["qnn_npu"]["h_vtcm"] == ("ep.vtcm_mb=4",)
    assert catalog.models[1].dims == {"batch": 1, "sequence": 64}


def test_a_runtime_opens(tmp_path, monkeypatch):
    monkeypatch.setenv("SWEEP_DATA_DIR", str(tmp_path))
    (tmp_path / "runtimes").mkdir()
    shutil.copy(HERE / "runtime-1.json", tmp_path / "runtimes" / "runtime-old.json")
    assert get_runtime("old").requirements == ("onnxruntime==1.24.4",)
