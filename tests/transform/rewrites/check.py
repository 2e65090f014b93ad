import numpy as np
import onnx
import onnx_ir as ir

from tests.graph.build import run


def rewrite(function, model, **feeds):
    """Returns (what the rewrite says, the new model), having checked that the outputs hold."""
    editable = ir.from_proto(onnx.ModelProto.FromString(model.SerializeToString()))
    result = function(editable)
    changed = ir.to_proto(editable)
    onnx.checker.check_model(changed, full_check=True)
    assert [v.name for v in changed.graph.output] == [v.name for v in model.graph.output]
    for after, before in zip(run(changed, **feeds), run(model, **feeds), strict=True):
        np.testing.assert_allclose(after, before, rtol=1e-5, atol=1e-5, strict=True)
    return result, changed


def in_branch(body, rank):
    """The body, which computes y, as one branch of an If on the input c."""
    output = f"float[{','.join('?' * rank)}]"
    return f"""out = If(c) <then_branch = t () => ({output} y) {{ {body} }},
                            else_branch = e () => ({output} y) {{ {body} }}>"""
