"""What a user writes means the same, however an editor or a shell on Windows saves it."""

import codecs
import itertools
import json
from pathlib import Path

import numpy as np
import pytest

from sweep.errors import SweepError
from sweep.knowledge.store import read_file
from sweep.study.catalog import read_catalog
from sweep.workload.usercode import UserFunction, user_workers
from tests.workload.samples.reading import FLOAT, INT64, STRING, read, write_tokenizer

HERE = Path(__file__).parent
MARKS = {
    "utf-8": codecs.BOM_UTF8,
    "utf-16-le": codecs.BOM_UTF16_LE,
    "utf-16-be": codecs.BOM_UTF16_BE,
}
SENTENCES = "é a\nb c c\na"


def savings(text):
    for (encoding, mark), marked, end in itertools.product(
        MARKS.items(), (True, False), ("", "\n", "\n\n \t\n")
    ):
        yield mark * marked + (text + end).replace("\n", "\r\n").encode(encoding)


def assert_all_read_alike(path, text, reader):
    path.write_bytes(text.encode("utf-8"))
    clean = reader(path)
    assert clean
    for saved in savings(text):
        path.write_bytes(saved)
        np.testing.assert_equal(reader(path), clean, repr(saved[:60]))


@pytest.mark.parametrize("port", [("input_ids", INT64, ["n", "t"]), ("text", STRING, ["n"])])
def test_sentences(tmp_path, port):
    write_tokenizer(tmp_path / "tokenizer.json")
    assert_all_read_alike(tmp_path / "s.txt", SENTENCES, lambda p: read(tmp_path, port, samples=p))


def test_a_tokenizer(tmp_path):
    write_tokenizer(path := tmp_path / "tokenizer.json")
    (lines := tmp_path / "s.txt").write_text(SENTENCES, encoding="utf-8")
    port = "input_ids", INT64, ["n", "t"]
    assert_all_read_alike(
        path, path.read_text("utf-8"), lambda _: read(tmp_path, port, samples=lines)
    )


@pytest.mark.parametrize("name", ["input_list.txt", "any.txt"])
def test_an_input_list(tmp_path, name):
    for index in range(3):
        np.full(4, index, np.float32).tofile(tmp_path / f"é {index}.raw")
    text = 'é 0.raw\nx:=.\\é 1.raw\n"é 2.raw"'
    port = "x", FLOAT, [1, 4]
    assert_all_read_alike(tmp_path / name, text, lambda p: read(tmp_path, port, samples=p))


def test_a_catalog(tmp_path):
    text = (HERE / "catalog-1-tune.toml").read_text("utf-8")
    assert_all_read_alike(tmp_path / "c.toml", text, read_catalog)


def test_knowledge(tmp_path):
    text = json.dumps(json.loads((HERE / "knowledge-1.json").read_bytes()), indent=2)
    assert_all_read_alike(tmp_path / "cpu.json", text, read_file)


@user_workers()
def test_a_function(tmp_path):
    text = "# -*- coding: utf-8 -*-\ndef words():\n    return '''é\na'''"
    assert_all_read_alike(tmp_path / "f.py", text, lambda p: UserFunction.read(f"{p}:words")())


def test_a_legacy_code_page_is_refused_with_the_fix(tmp_path):
    (path := tmp_path / "s.txt").write_bytes(SENTENCES.encode("cp1252"))
    with pytest.raises(SweepError, match="Save it as UTF-8"):
        read(tmp_path, ("text", STRING, ["n"]), samples=path)
