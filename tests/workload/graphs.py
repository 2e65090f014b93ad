"""Tiny models from ONNX text."""

import numpy as np
import onnx
import onnxruntime


def parse(text, **weights):
    """A model from the text of its graph, with weights of ones in the given shapes."""
    header = '<ir_version: 9, opset_import: ["" : 18, "com.microsoft" : 1, "local" : 1]>'
    model = onnx.parser.parse_model(header + text)
    for name, shape in weights.items():
        tensor = onnx.numpy_helper.from_array(np.ones(shape, np.float32), name)
        model.graph.initializer.append(tensor)
    return model


def run(model, arrays):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source, options).run(None, arrays)


def declared(*inputs):
    """A model that only declares inputs, each (name, element type, shape)."""
    values = [onnx.helper.make_tensor_value_info(*entry) for entry in inputs]
    return onnx.helper.make_model(onnx.helper.make_graph([], "g", values, []))
