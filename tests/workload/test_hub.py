"""The real hub client, against a small hub on the loopback interface."""

import hashlib
import json
import logging
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import onnx
import pytest

from sweep.errors import ModelError
from sweep.graph.load import read_graph
from sweep.study.catalog import entries_of
from sweep.workload.hub import companion
from sweep.workload.hub import parse as parse_address
from sweep.workload.pipelines.recognize import layout_of
from sweep.workload.samples.load import load_samples
from sweep.workload.sources import fetch
from tests.lab import jobs
from tests.workload.graphs import declared, parse, run
from tests.workload.samples.reading import INT64, write_tokenizer

constants = pytest.importorskip("huggingface_hub.constants", reason="needs huggingface_hub")
hf_api = pytest.importorskip("huggingface_hub.hf_api")

COMMIT = "c0ffee00" * 5
TOKEN = "hf_neverToBeShown"
ONES = {"x": np.ones((1, 64), np.float32)}


def model_bytes(location=None):
    model = parse("g (float[1, 64] x) => (float[1, 64] y) { y = MatMul(x, w) }", w=(64, 64))
    if location:
        onnx.external_data_helper.set_external_data(model.graph.initializer[0], location)
        model.graph.initializer[0].ClearField("raw_data")
    return model.SerializeToString()


class Hub(BaseHTTPRequestHandler):
    """Serves the repository `a/net` from `server.files`."""

    def do_GET(self):
        files, path = self.server.files, self.path.partition("?")[0]
        revision, _, name = path.removeprefix("/a/net/resolve/").partition("/")
        if "/a/net" not in path:
            self.answer(401, code="RepoNotFound")
        elif "/v9" in path:
            self.answer(404, code="RevisionNotFound")
        elif path.startswith("/api/models/"):
            listing = {"id": "a/net", "sha": COMMIT, "siblings": [{"rfilename": f} for f in files]}
            self.answer(200, json.dumps(listing).encode())
        elif name in files and revision in ("main", COMMIT):
            self.answer(200, files[name], cut=self.server.cut)
        else:
            self.answer(404, code="EntryNotFound")

    do_HEAD = do_GET

    def answer(self, status, body=b"", code="", cut=None):
        self.send_response(status)
        self.send_header("X-Error-Code", code)
        self.send_header("X-Repo-Commit", COMMIT)
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:cut])

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    server.files, server.cut = {"onnx/model.onnx": model_bytes()}, None
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}"
    template = url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(hf_api.api, "endpoint", url)
    monkeypatch.setattr(constants, "ENDPOINT", url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    if os.name == "nt":  # Most users there may not make links, and Wine only pretends to.
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_SYMLINKS", True)
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 10)
    monkeypatch.setattr(constants, "HF_HUB_DOWNLOAD_TIMEOUT", 10)
    monkeypatch.setattr("time.sleep", lambda _: None)  # The client waits between its retries.
    monkeypatch.setenv("SWEEP_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    yield server
    server.shutdown()
    server.server_close()


def test_the_plain_model_is_picked_and_pinned(hub):
    hub.files = dict.fromkeys(["net.onnx", "net_fp16.onnx", "net_quantized.onnx"], model_bytes())
    assert fetch("hf:a/net").source == f"hf:a/net/net.onnx@{COMMIT}"


def test_external_data_comes_along_and_loads_from_the_cache_too(hub, tmp_path):
    weights = np.ones((64, 64), np.float32).tobytes()
    hub.files = {"onnx/model.onnx": model_bytes("parts/w.bin"), "onnx/parts/w.bin": weights}
    path = fetch("hf:a/net").path
    assert fetch(str(tmp_path / "hub/*/snapshots/*/onnx/model.onnx")).path == path
    read_graph(path)
    onnx.checker.check_model(path)
    assert run(path, ONES)[0].max() == 64


@pytest.mark.parametrize("source", ["hf:a/net", "hf:a/net/onnx/model.onnx", f"hf:a/net@{COMMIT}"])
def test_a_downloaded_model_needs_no_hub(hub, source):
    online = fetch("hf:a/net")
    hub.shutdown()
    hub.server_close()
    assert fetch(source) == online


def test_the_cache_does_not_pass_off_a_variant_as_the_plain_model(hub, monkeypatch):
    hub.files["onnx/model_q4.onnx"] = model_bytes()
    fetch("hf:a/net/onnx/model_q4.onnx")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(ModelError, match="Unset HF_HUB_OFFLINE"):
        fetch("hf:a/net")


@pytest.mark.parametrize(
    ("source", "files", "message"),
    [
        ("hf:a/other", {}, "Check the name"),
        ("hf:a/other/model.onnx", {}, "Check the name"),
        ("hf:a/net@v9", {}, "no revision 'v9'"),
        ("hf:a b/c", {}, "no hub address"),
        ("hf:a/net", {"model.safetensors": b""}, "no ONNX file"),
        ("hf:a/net", {"enc.onnx": b"", "dec.onnx": b""}, "as in hf:a/net/dec.onnx"),
        ("hf:a/net/modle.onnx", {"model.onnx": b""}, "Did you mean 'model.onnx'"),
        ("hf:a/net", {"model.onnx": b"<html>"}, "not an ONNX model"),
        ("hf:a/net", {"model.onnx": model_bytes("w.bin")}, "needs w.bin"),
        ("hf:a/net", {"model.onnx": model_bytes("../w.bin")}, "no file inside"),
    ],
    ids=range(10),
)
def test_failures_are_one_line(hub, source, files, message):
    hub.files = files
    with pytest.raises(ModelError, match=message) as raised:
        fetch(source)
    assert "\n" not in str(raised.value)


def test_a_broken_download_is_told_without_the_token_and_is_not_kept(hub, caplog, capfd):
    hub.cut = 100
    with caplog.at_level(logging.DEBUG), pytest.raises(ModelError, match="Cannot down") as raised:
        fetch("hf:a/net")
    assert TOKEN not in f"{raised.value} {caplog.text} {capfd.readouterr()}"
    hub.cut = None
    assert run(fetch("hf:a/net").path, ONES)[0].max() == 64


def test_a_damaged_copy_is_downloaded_again(hub):
    fetch("hf:a/net").path.write_bytes(model_bytes()[:100])
    assert run(fetch("hf:a/net").path, ONES)[0].max() == 64


def test_a_tokenizer_is_found_in_the_models_folder_or_above(hub):
    hub.files |= {"tokenizer.json": b"root", "onnx/own.json": b"near", "own.json": b"far"}
    address = parse_address(fetch("hf:a/net").source.removeprefix("hf:"))
    assert companion(address, "tokenizer.json").read_bytes() == b"root"
    assert companion(address, "own.json").read_bytes() == b"near"
    assert companion(address, "absent.json") is None


def test_a_tokenizers_settings_are_fetched_with_it(hub, tmp_path):
    write_tokenizer(tmp_path / "t.json")
    hub.files["tokenizer.json"] = (tmp_path / "t.json").read_bytes()
    hub.files["tokenizer_config.json"] = b'{"padding_side": "left"}'
    (lines := tmp_path / "s.txt").write_text("a b", encoding="utf-8")
    model = declared(("input_ids", INT64, [1, 4]))
    timed, _ = load_samples(model, fetch("hf:a/net"), dims={}, samples=lines)
    assert timed.arrays["input_ids"].tolist() == [[2, 1, 3, 4]]


def test_a_repository_with_prompts_is_one_job(hub, tmp_path):
    source = jobs.translator(tmp_path / "t5")
    files = {f"{'onnx/' * (f.suffix == '.onnx')}{f.name}": f.read_bytes() for f in source.iterdir()}
    hub.files = files | {"onnx/encoder_model_quantized.onnx": b"never fetched"}
    prompts = jobs.prompts(tmp_path / "prompts.txt")
    (entry,) = entries_of(["hf:a/net"], prompts)
    found = layout_of(entry.source, entry.pipeline, prompts, {})
    assert (list(found.models), found.subfolder) == (
        ["encoder_model", "decoder_model_merged"],
        "onnx",
    )
    assert set(found.companions) == {name for name in files if name.endswith(".json")}


def test_a_repository_without_onnx_files_is_told_how_to_export_them(hub):
    hub.files = {"config.json": b'{"pretrained_cfg": {}}'}
    with pytest.raises(
        ModelError, match=r" timm`, then `optimum-cli export onnx --model a/net net`"
    ):
        fetch("hf:a/net")
