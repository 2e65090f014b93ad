"""Embedding tables in 8 bits."""

import numpy as np
import pytest

from tests.graph.build import parse
from tests.transform.lowering import error, lower, normal

IDS = np.array([[0, 7, 16383], [-1, 3, 3]])
ROWS = normal(2**14, 64) * np.geomspace(1e-3, 1, 2**14, dtype=np.float32)[:, None]


def looked_up_twice(table=ROWS):
    text = """g (int64[2,3] ids) => (float[2,3,8] y, float[64] first) {
        [words] e = Gather(table, ids) y = MatMul(e, w) [start] first = Gather(table, zero) }"""
    return parse(text, table=table, w=(64, 8), zero=np.int64(0))


def tables(model):
    return [t.DataType.Name(t.data_type) for t in model.graph.initializer if t.dims == [2**14, 64]]


@pytest.mark.parametrize("precision", ["int8_dynamic", "w8a8", "w8"])
def test_a_large_table_is_stored_once_and_its_small_rows_survive(precision):
    edited, said = lower(looked_up_twice(), f"precision={precision}", samples=[{"ids": IDS}])
    assert tables(edited) == ["INT8"]
    assert error(looked_up_twice(), edited, ids=IDS) < 0.03
    assert "Embeddings are stored in 8 bits" in said


@pytest.mark.parametrize("option", ["embeddings=0", "keep_float=Gather", "ops=MatMul"])
def test_a_table_can_be_kept(option):
    edited, _ = lower(looked_up_twice(), "precision=int8_dynamic", f"quant.{option}")
    assert tables(edited) == ["FLOAT"]


def test_a_table_with_an_infinity_is_kept():
    model = looked_up_twice(np.where(ROWS > 3, np.inf, ROWS))
    assert tables(lower(model, "precision=int8_dynamic")[0]) == ["FLOAT"]
