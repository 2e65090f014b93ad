import pytest

from sweep.workload.uses import Uses
from tests.workload.graphs import parse

LENGTH = (
    "zero = Constant<value_ints = [0]>() one = Constant<value_ints = [1]>() n = Shape<start = 1>(x)"
)


def uses(body, functions="", **weights):
    text = f"g (int64[1, L] x, bool flag) => (float y) {{ {body} }} {functions}"
    return Uses(parse(text, **{"table": (50, 8)} | weights))


@pytest.mark.parametrize(
    ("body", "limit"),
    [
        ("y = Gather(table, x)", 50),
        ("y = Gather<axis = -1>(table, x)", 8),
        ("a = Cast<to = 6>(x) b = Flatten(a) y = Gather(table, b)", 50),
        ("t = DequantizeLinear(table, small) y = Gather(t, x)", 50),
        ("a = Gather(table, x) y = Gather(small, x)", 3),
        ("two = Constant<value_int = 2>() a = Add(two, x) y = Gather(table, a)", 48),
        ('y, m = com.microsoft.EmbedLayerNormalization(x, "", table, small)', 50),
        (
            "y = If<then_branch = t () => (float a) { a = Gather(table, x) },"
            " else_branch = e () => (float b) { b = Identity(small) }>(flag)",
            50,
        ),
        (
            "y = Loop<body = b (int64 i, bool c, int64[1, L] v) => (bool c, float r)"
            ' { r = Gather(table, v) }>("", flag, x)',
            50,
        ),
        ("y = Gather(x, small)", None),
        ("n = Shape(x) y = Gather(table, n)", None),
    ],
)
def test_indices_stay_below_the_smallest_table_they_reach(body, limit):
    assert uses(body, small=(3, 8)).of("x").limit == limit


def test_a_table_is_found_through_a_function():
    function = '<domain: "local", opset_import: ["" : 18]> Embed (w, i) => (r) { r = Gather(w, i) }'
    assert uses("y = local.Embed(table, x)", function).of("x").limit == 50


@pytest.mark.parametrize(
    ("body", "steers"),
    [
        ("y = Reshape(table, x)", True),
        ("y = Mod(table, x)", True),
        ("y = Reshape(x, table)", False),
    ],
)
def test_shapes_and_divisors_steer(body, steers):
    assert uses(body).of("x").steers is steers


@pytest.mark.parametrize(
    ("body", "positions"),
    [
        (f"{LENGTH} y = Slice(table, zero, n)", 50),
        (f"{LENGTH} y = Slice(table, zero, n, one)", 8),
        (f"{LENGTH} r = Range(zero, n, one) y = Gather(table, r)", 50),
        (f"{LENGTH} c = CumSum(x, one) m = Mul(c, x) p = Add(m, one) y = Gather(table, p)", 48),
        (f"{LENGTH} y = Slice(table, zero, one)", None),
        (f"{LENGTH} y = Slice(window, zero, n)", None),
        ("y = Gather(table, x)", None),
    ],
)
def test_position_tables(body, positions):
    assert uses(body, window=(20,)).positions() == positions
