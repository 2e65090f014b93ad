"""Small models with something planted in them."""

import numpy as np

from tests.graph.build import parse, save


def named(model):
    """Each node is named after its output."""
    for node in model.graph.node:
        node.name = f"/{node.output[0].replace('_', '/')}/{node.op_type}"
    return model


def chain(start, end, length, stem):
    """Nodes that no optimizer touches."""
    names = [start, *(f"{stem}{index}" for index in range(1, length)), end]
    steps = zip(names[1:], ["Sin", "Tanh"] * length, names, strict=False)
    return " ".join(f"{out} = {operator}({source})" for out, operator, source in steps)


def false_norm(path, length=30):
    """ONNX Runtime fuses it as an RMS norm, which with keepdims=0 it is not."""
    text = f"""g (float[16,16] x) => (float[16,16] y) {{
        {chain("x", "h", length, "a")} side = Cos(h)
        squares = Pow(h, two) energy = ReduceMean<axes=[-1], keepdims=0>(squares)
        padded = Add(energy, epsilon) rms = Sqrt(padded) unit = Div(h, rms) n = Mul(unit, gain)
        {chain("n", "z", length, "b")} y = Add(z, side) }}"""
    constants = {"two": np.float32(2), "epsilon": np.float32(1e-5), "gain": (16,)}
    return save(parse(text, opset=17, **constants), path)


def convolutions(path, middle="Relu(c1)", **more):
    text = f"""g (float[1,8,8,8] x) => (float[1,8,8,8] y) {{
        c1 = Conv<pads=[1,1,1,1]>(x, w1) r1 = {middle}
        c2 = Conv(r1, w2) sum = Add(c2, r1) r2 = Relu(sum) y = Conv(r2, w3) }}"""
    weights = {"w1": (8, 8, 3, 3), "w2": (8, 8, 1, 1), "w3": (8, 8, 1, 1)}
    return save(parse(text, **weights | more), path)
