import numpy as np
import pytest

from sweep.graph import walk
from tests.graph.build import operators
from tests.transform.lowering import branch_feeds, error, lower, nested_weights
from tests.transform.test_dynamic import LINEAR, linear

MOST_ERROR = {"w4": 0.15, "w8": 0.02}


@pytest.mark.parametrize(("body", "others"), LINEAR.values(), ids=LINEAR)
def test_matmul_and_gemm_become_one_kernel_with_their_bias(body, others):
    edited, _ = lower(model := linear(body), "precision=w8")
    assert sorted(operators(edited)) == sorted(["MatMulNBits", *others])
    assert error(model, edited) < MOST_ERROR["w8"]


@pytest.mark.parametrize("precision", MOST_ERROR)
@pytest.mark.parametrize("signed", [0, 1])
@pytest.mark.parametrize("size", [16, 32, 256])
def test_blocks_need_not_divide_the_rows(precision, signed, size):
    flags = f"precision={precision}", f"quant.signed={signed}", f"quant.block_size={size}"
    edited, _ = lower(model := linear("y = MatMul(x, w)"), *flags)
    (node,) = edited.graph.node
    assert walk.attribute(node, "bits") == int(precision[1])
    assert walk.attribute(node, "block_size") == size
    assert error(model, edited) < MOST_ERROR[precision]


def test_weights_in_functions_loops_and_branches():
    edited, _ = lower(model := nested_weights(), "precision=w8")
    assert operators(edited).count("MatMulNBits") == 4
    assert all(error(model, edited, **feeds) < 0.05 for feeds in branch_feeds())


def test_a_kept_layer_and_an_infinite_weight_stay_in_float():
    model = linear("a = MatMul(x, w) g = Gemm<transB=1>(x, wt) d = Gemm(x, w) y = Sum(a, g, d)")
    model.graph.initializer[1].raw_data = np.full((8, 33), np.inf, np.float32).tobytes()
    edited, notes = lower(model, "precision=w4", "quant.keep_float=a")
    assert sorted(operators(edited)) == ["Gemm", "MatMul", "MatMulNBits", "Sum"]
    assert "1 Gemm in float (g)" in notes
