"""Small ONNX models, built for the tests."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


def save_model(path, nodes, inputs, outputs, constants=(), dtype=TensorProto.FLOAT):
    def describe_tensors(shapes, element_type):
        return [helper.make_tensor_value_info(name, element_type, shape) for name, shape in shapes.items()]

    values = [numpy_helper.from_array(np.asarray(value, np.float32), name) for name, value in dict(constants).items()]
    graph = helper.make_graph(
        nodes, "test", describe_tensors(inputs, dtype), describe_tensors(outputs, TensorProto.FLOAT), values
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9), path)
    return str(path)


def save_linear_model(path, weights, bias=0.0):
    """action = obs @ weights + bias, for any batch."""
    input_size, output_size = np.shape(weights)
    nodes = [
        helper.make_node("MatMul", ["obs", "w"], ["product"]),
        helper.make_node("Add", ["product", "b"], ["action"]),
    ]
    return save_model(
        path, nodes, {"obs": ["batch", input_size]}, {"action": ["batch", output_size]}, {"w": weights, "b": bias}
    )


def save_color_mean_model(path, shape, axes, dtype=TensorProto.FLOAT):
    nodes = [
        helper.make_node("Cast", ["input.1"], ["floats"], to=TensorProto.FLOAT),
        helper.make_node("ReduceMean", ["floats"], ["Means"], axes=axes, keepdims=0),
    ]
    return save_model(path, nodes, {"input.1": shape}, {"Means": [1, shape[6 - sum(axes)]]}, dtype=dtype)
