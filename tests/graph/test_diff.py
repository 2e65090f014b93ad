import onnx
import pytest

from sweep.graph.diff import diff
from sweep.graph.load import read_graph
from tests.transform.flags.graphs import CONV_RELU, model, save


def summary(old, new, folder):
    found = diff(
        *(model(f"(float[2] x) => (float[2] y) {text}") for text in (old, new)), folder, folder
    )
    parts = [*vars(found.nodes).items(), *vars(found.constants).items()]
    return [f"{kind} {name}" for kind, changes in parts for name, _ in changes]


def branches(then, otherwise):
    return f"""<bool c = {{1}}> {{ y = If<then_branch = a () => (float[2] r) {{ r = {then}(x) }},
        else_branch = b () => (float[2] r) {{ r = {otherwise}(x) }}>(c) }}"""


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("{ y = Relu(x) }", "{ y = Neg(x) }", ["added y", "removed y"]),
        ("{ a = Neg(x) y = Relu(a) }", "{ y = Relu(x) }", ["removed a", "modified y"]),
        ("{ y = Elu(x) }", "{ y = Elu<alpha=2.0>(x) }", ["modified y"]),
        ("{ y = Elu(x) }", "{ [named] y = Elu<alpha=1.0>(x) }", []),
        ("<float k = {1}> { y = Add(x, k) }", "<float k = {2}> { y = Add(x, k) }", ["modified k"]),
        (
            "<float k = {1}> { y = Add(x, k) }",
            "{ k = Constant<value_float=1.0>() y = Add(x, k) }",
            [],
        ),
        (branches("Neg", "Abs"), branches("Abs", "Abs"), ["added r", "removed r"]),
    ],
)
def test_what_counts_as_a_change(old, new, expected, tmp_path):
    assert summary(old, new, tmp_path) == expected


def test_weights_are_compared_by_content_wherever_they_lie(tmp_path):
    embedded = save(tmp_path / "a", CONV_RELU)
    external = save(tmp_path / "b", CONV_RELU, save_as_external_data=True, location="w")
    folders = embedded.parent, external.parent
    assert not diff(onnx.load(embedded), read_graph(external), *folders)
    with (external.parent / "w").open("r+b") as data:
        data.write(b"\0\0\0\0")
    found = diff(read_graph(embedded), read_graph(external), *folders)
    assert [name for name, _ in found.constants.modified] == ["W"]
