"""Texts and pairs in files of lines, CSV, TSV and JSON Lines."""

import csv
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sweep.errors import SweepError
from sweep.workload.samples.tables import read_texts
from tests.workload.samples.reading import INT64, STRING, load, read, write_tokenizer

TOKENS = [(name, INT64, [1, "t"]) for name in ("input_ids", "token_type_ids")]
STRINGS = ("x", STRING, [1])


def written(folder, name, content):
    (folder / name).write_text(content, encoding="utf-8")
    return folder / name


def texts(path):
    return [feed["x"].item() for feed in read(path.parent, STRINGS, samples=path)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("s.txt", "a b\tc c\nb a\té a\n"),
        ("s.tsv", "7\ta b\tc c\t0.5\n8\tb a\té a\t1\n"),
        ("s.tsv", "a b;c c\nb a;é a\n"),
        ("s.csv", "Passage,label,Query\nc c,yes,a b\né a,no,b a\n"),
        ("s.csv", "left,right\na b,c c\nb a,é a\n"),
        ("s.jsonl", '{"text": "c c", "query": "a b"}\n{"query": "b a", "text": "é a"}\n'),
        ("s.jsonl", '["a b", "c c"]\n["b a", "é a"]\n'),
    ],
)
def test_the_second_text_of_a_pair_has_its_own_type(name, content, tmp_path):
    write_tokenizer(tmp_path / "tokenizer.json")
    found = read(tmp_path, *TOKENS, samples=written(tmp_path, name, content))
    assert [f["input_ids"][0].tolist() for f in found] == [[1, 3, 4, 5, 5], [1, 4, 3, 6, 3]]
    assert found[0]["token_type_ids"].tolist() == [[0, 0, 0, 1, 1]]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("s.csv", 'id,text,title\n1,"Well, yes",A title\n2,No more,Another one\n'),
        ("s.CSV", "\ufeffsep=;\nutterance;intent\nWell, yes;agree\n;\nNo more;stop\n"),
        ("s.csv", 'Export of May\n\nutterance,intent\n"Well, yes",agree\nNo more,stop\n'),
        ("s.csv", '# Exported\ntext\n"Well, yes"\nNo more\n'),
        ("s.csv", "text\nWell, yes\nNo more\n"),
        ("s.csv", '"Well, yes",1\nNo more,0\n'),
        ("s.tsv", 'sentence\tnote\nWell, yes\t"odd" one\nNo more\t\n'),
        ("s.tsv", 'sentence\tnote\nWell, yes\t"odd\nNo more\t12"\n'),
        ("s.csv", 'id,text\n1,"Well, yes"  \n2,No more\n'),
        ("s.jsonl", '{"id": "a", "Review": "Well, yes"}\n\n{"Review": "No more", "stars": 2}'),
    ],
)
def test_the_evident_column_is_read(name, content, tmp_path):
    assert texts(written(tmp_path, name, content)) == ["Well, yes", "No more"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("s.csv", "x,y,z\na b,a c,b c\n", "which column.*'x', 'y', 'z'"),
        ("s.tsv", "spam\ta b\nham\ta b c a\nham\tc\n", "which column.*no header"),
        ("s.csv", "text,label\na, b,1\nc,0\n", "2 on line 1, and 3 on line 2"),
        ("s.csv", 'text,label\nc,0\nb,1\n"a b,1\n', "line 4 has a stray quotation mark"),
        ("s.txt", "a b\nc c\tb a\n", "1 on line 1, and 2 on line 2"),
        ("s.csv", "query,passage\n,a b\n", "line 2 has one text"),
        ("s.jsonl", '{"text": "a"}\n{"text": \n', "line 2 is not valid JSON"),
        ("s.jsonl", '{"messages": []}\n', "line 1 holds no text"),
        pytest.param("s.txt", "a\n" + "a " * 500_001, "line 2 is over the limit", id="long"),
    ],
)
def test_an_ambiguous_file_is_refused_with_the_cause(name, content, cause, tmp_path):
    write_tokenizer(tmp_path / "tokenizer.json")
    with pytest.raises(SweepError, match=cause):
        load(tmp_path, *TOKENS, samples=written(tmp_path, name, content))


@pytest.mark.parametrize("lines", [["Flash it with firmware.bin"], ["firmware.bin", "Flash it"]])
def test_a_sentence_that_ends_like_a_file_name_is_text(lines, tmp_path):
    assert texts(written(tmp_path, "s.txt", "\n".join(lines))) == lines


@settings(max_examples=25, deadline=None)
@given(
    st.lists(st.text('aé ,;\t"\n|', max_size=9).map("a{}b".format), min_size=1, unique=True),
    st.sampled_from(",;\t"),
)
def test_what_a_library_wrote_is_read_back(tmp_path_factory, wanted, delimiter):
    folder = tmp_path_factory.mktemp("tables")
    with (folder / "s.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([("id", "text"), *enumerate(wanted)])
    lines = "\n".join(json.dumps({"text": text}) for text in wanted)
    for file in (folder / "s.csv", written(folder, "s.jsonl", lines)):
        assert [text.parts[0] for text in read_texts([file], pairs=False)[0]] == wanted


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("s.txt", "```text\nWell, yes\nNo more\n```\n"),
        ("s.csv", "\n```csv\ntext\nWell, yes\nNo more\n```"),
        ("s.csv", '```\nsep=,\nid,text\n1,"Well, yes"\n2,No more\n```\n\n'),
        ("s.jsonl", '```json\n"Well, yes"\n"No more"\n```\n'),
    ],
)
def test_a_markdown_fence_around_the_file_is_no_sample(name, content, tmp_path):
    assert texts(written(tmp_path, name, content)) == ["Well, yes", "No more"]


def test_a_fence_among_the_lines_is_named_but_a_cell_may_hold_one(tmp_path):
    with pytest.raises(SweepError, match="line 2 is a Markdown fence"):
        texts(written(tmp_path, "s.txt", "Here they are:\n```\na b\n```\n"))
    code = "Run\n```\nls\n```\nnow"
    assert texts(written(tmp_path, "s.csv", f'text\n"{code}"\n')) == [code]


@pytest.mark.parametrize(
    "line", ["a b;c {}", "a b; c, a {}", "a b,c {}", "a b?, c {}", '"a","c {}"']
)
def test_pairs_without_a_tab_are_not_taken_for_single_texts(line, tmp_path):
    write_tokenizer(tmp_path / "tokenizer.json")
    file = written(tmp_path, "s.txt", "\n".join(line.format("b " * n) for n in range(6)))
    with pytest.raises(SweepError, match=r"s\.txt.*two fields.*a tab"):
        read(tmp_path, *TOKENS, samples=file)


@pytest.mark.parametrize("line", ["a b, c {}", "a 1,000 c {}", "好,很好 {}", "a; b; c {}"])
def test_punctuation_in_every_line_makes_no_pair(line, tmp_path):
    write_tokenizer(tmp_path / "tokenizer.json")
    file = written(tmp_path, "s.txt", "\n".join(line.format("b " * n) for n in range(6)))
    found = read(tmp_path, *TOKENS, samples=file)
    assert [feed["token_type_ids"].max() for feed in found] == [0] * 6


def test_utf16_that_was_added_to_utf8_is_named(tmp_path):
    (tmp_path / "s.txt").write_bytes(b"a b\r\nb a\r\n" + "c c\r\n".encode("utf-16-le"))
    with pytest.raises(SweepError, match=r"line 3 .* UTF-16"):
        texts(tmp_path / "s.txt")
