"""Applying a precision recipe to a model in memory."""

import tempfile
from pathlib import Path

import numpy as np
import onnx

from sweep.transform.draft import Draft
from sweep.transform.flags.parse import parse_flags
from sweep.transform.flags.recipe import recipe_of
from sweep.transform.quantize.lower import lower_precision
from sweep.transform.samples import Calibration
from tests.graph.build import parse, run


def lower(model, *flags, samples=(), step=lower_precision):
    """The edited model, and its notes and warnings as one text."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        files = tuple(folder / f"{index}.npz" for index in range(len(samples)))
        for file, feeds in zip(files, samples, strict=True):
            np.savez(file, **feeds)
        edit = step(Draft(model, folder), recipe_of(parse_flags(flags)), Calibration(files), folder)
        edit.after.save(path := folder / "lowered.onnx")
        return onnx.load(path), " ".join((*edit.notes, *edit.warnings))


def error(original, edited, **feeds):
    """Relative, of the worst output."""
    pairs = list(zip(run(original, **feeds), run(edited, **feeds), strict=True))
    assert all(a.shape == b.shape and a.dtype == b.dtype for a, b in pairs)
    return max(np.linalg.norm(a - b) / np.linalg.norm(a) for a, b in pairs)


def normal(*shape, seed=2):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def nested_weights():
    """Weights in a local function, in a Loop, and under one name in both branches of an If."""
    model = parse(
        """g (float[4,32] x, bool flag) => (float[4,32] y) {
            called = local.Block(x)
            looped = Loop(count, , called) <body = body (int64 i, bool go, float[4,32] state)
                => (bool on, float[4,32] next) { on = Identity(go) next = MatMul(state, w) }>
            y = If(flag) <
                then_branch = yes () => (float[4,32] out) { out = MatMul(looped, own) },
                else_branch = no () => (float[4,32] out) { out = MatMul(looped, own) }>
        }
        <domain: "local", opset_import: ["" : 18]> Block (a) => (b) { b = MatMul(a, inner) }""",
        w=normal(32, 32) / 6,
        count=np.int64(2),
    )
    inner = onnx.numpy_helper.from_array(normal(32, 32, seed=3) / 6)
    model.functions[0].node.insert(0, onnx.helper.make_node("Constant", [], ["inner"], value=inner))
    for seed, branch in enumerate(model.graph.node[-1].attribute, 4):
        branch.g.initializer.append(onnx.numpy_helper.from_array(normal(32, 32, seed=seed), "own"))
    return model


def branch_feeds():
    return [{"x": normal(4, 32), "flag": np.array(flag)} for flag in (True, False)]
