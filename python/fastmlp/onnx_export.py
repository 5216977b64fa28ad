"""`Network.predict` as an ONNX model, with the input "X" and the output "predictions"."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from fastmlp.atomic import replace_file
from fastmlp.extras import import_extra
from fastmlp.snapshot import Snapshot

OPSET = 17
IR_VERSION = 8  # that of the opset; onnx's default can be too new for a runtime
MAX_BYTES = 2**31 - 2**24  # protobuf's limit on a message, less room for the graph

LEAK = 0.01
SELU_SCALE, SELU_ALPHA = 1.0507009873554805, 1.6732632423543772
NORMAL_TAIL = 8.5  # past it, the normal distribution function is 0 or 1 in float64
QUADRATURE_POINTS = 24  # enough to integrate the normal density that far to float64's precision


class Graph:
    """Collects nodes. A value is its name; any other operand becomes a constant."""

    def __init__(self, onnx: Any, dtype: np.dtype[Any]) -> None:
        self.onnx, self.dtype = onnx, dtype
        self.element = onnx.helper.np_dtype_to_tensor_dtype(dtype)
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def __call__(self, op: str, *operands: Any, **attributes: Any) -> str:
        inputs = [each if isinstance(each, str) else self.constant(each) for each in operands]
        name = f"{op}_{len(self.nodes)}"
        self.nodes.append(self.onnx.helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def constant(self, value: Any, dtype: Any = None, name: str | None = None) -> str:
        name = name or f"constant_{len(self.constants)}"
        array = np.asarray(value, self.dtype if dtype is None else dtype)
        self.constants.append(self.onnx.numpy_helper.from_array(array, name))
        return name


def _erf_cdf(op: Graph, Z: str) -> str:
    return op("Mul", op("Add", op("Erf", op("Div", Z, math.sqrt(2))), 1), 0.5)


def _integrated_cdf(op: Graph, Z: str) -> str:
    """From the normal density's integral beyond |z|, by Gauss-Legendre quadrature."""
    points, weights = np.polynomial.legendre.leggauss(QUADRATURE_POINTS)
    start = op("Min", op("Abs", Z), NORMAL_TAIL)
    shares = (points + 1) / 2
    starts = op("Unsqueeze", start, op.constant([2], np.int64))
    t = op("Add", op("Mul", starts, 1 - shares), NORMAL_TAIL * shares)
    densities = op("Exp", op("Mul", op("Mul", t, t), -0.5))
    mean_density = op("MatMul", densities, weights / 2 / math.sqrt(2 * math.pi))
    tail = op("Mul", op("Sub", NORMAL_TAIL, start), mean_density)
    return op("Where", op("Less", Z, 0), tail, op("Sub", 1, tail))


def _composed_elu(op: Graph, Z: str, alpha: float) -> str:
    below = op("Sub", op("Exp", op("Min", Z, 0)), 1)
    return op("Add", op("Relu", Z), op("Mul", below, alpha))


def _composed_softplus(op: Graph, Z: str) -> str:
    return op("Add", op("Relu", Z), op("Log", op("Add", op("Exp", op("Neg", op("Abs", Z))), 1)))


Formula = Callable[[Graph, str], str]

_FORMULAS: dict[str, Formula] = {
    "identity": lambda op, Z: Z,
    "relu": lambda op, Z: op("Relu", Z),
    "leaky_relu": lambda op, Z: op("LeakyRelu", Z, alpha=LEAK),
    "tanh": lambda op, Z: op("Tanh", Z),
    "sigmoid": lambda op, Z: op("Sigmoid", Z),
    "softplus": lambda op, Z: op("Softplus", Z),
    "elu": lambda op, Z: op("Elu", Z),
    "selu": lambda op, Z: op("Selu", Z),
    "silu": lambda op, Z: op("Mul", Z, op("Sigmoid", Z)),
    "gelu": lambda op, Z: op("Mul", Z, _erf_cdf(op, Z)),
    "mish": lambda op, Z: op("Mul", Z, op("Tanh", _activation(op, "softplus", Z))),
    "sin": lambda op, Z: op("Sin", Z),
    "exp": lambda op, Z: op("Exp", Z),
    "softmax": lambda op, Z: op("Softmax", Z, axis=1),
}
# ONNX Runtime has no float64 kernel for LeakyRelu, Softplus, Elu, Selu or Erf.
_FLOAT64_FORMULAS: dict[str, Formula] = _FORMULAS | {
    "leaky_relu": lambda op, Z: op("Max", Z, op("Mul", Z, LEAK)),
    "softplus": _composed_softplus,
    "elu": lambda op, Z: _composed_elu(op, Z, 1),
    "selu": lambda op, Z: op("Mul", _composed_elu(op, Z, SELU_ALPHA), SELU_SCALE),
    "gelu": lambda op, Z: op("Mul", Z, _integrated_cdf(op, Z)),
}


def _activation(op: Graph, name: str, Z: str) -> str:
    return (_FLOAT64_FORMULAS if op.dtype == np.float64 else _FORMULAS)[name](op, Z)


def _in_float64(op: Graph, value: str, *steps: tuple[str, Any]) -> str:
    """Scales as the kernels do, so that a large mean costs no precision."""
    value = op("Cast", value, to=op.onnx.TensorProto.DOUBLE)
    for name, column in steps:
        value = op(name, value, op.constant(column, np.float64))
    return op("Cast", value, to=op.element)


def _predictions(op: Graph, snapshot: Snapshot, X: str) -> str:
    def operand(value: str) -> str:
        if snapshot.precision != "bfloat16":
            return value
        return op("Cast", op("Cast", value, to=op.onnx.TensorProto.BFLOAT16), to=op.element)

    net, transposed = snapshot.net, snapshot.samples == "columns"
    A = op("Transpose", X) if transposed else X
    if scaling := snapshot.scaling.inputs:
        A = _in_float64(op, A, ("Sub", scaling.shift), ("Mul", scaling.scale))
    for l, (W, b) in enumerate(net.layers(snapshot.buffers["parameters"]), 1):
        weights, bias = op.constant(W, name=f"W{l}"), op.constant(b[:, 0], name=f"b{l}")
        A = _activation(op, net.g(l), op("Gemm", operand(A), operand(weights), bias, transB=1))
    if scaling := snapshot.scaling.outputs:
        A = _in_float64(op, A, ("Mul", scaling.scale), ("Add", scaling.shift))
    if snapshot.flat_output:
        return op("Squeeze", A, op.constant([1], np.int64))
    return op("Transpose", A) if transposed else A


def export(snapshot: Snapshot, path: str | os.PathLike[str]) -> None:
    """Write the model atomically. It takes any number of samples, in the network's orientation."""
    from fastmlp import __version__

    onnx = import_extra("onnx", "onnx")
    helper, parameters, sizes = onnx.helper, snapshot.buffers["parameters"], snapshot.net.sizes
    if parameters.nbytes > MAX_BYTES:
        raise ValueError(f"an ONNX file holds under 2 GiB; the weights are {parameters.nbytes:,} B")
    op = Graph(onnx, parameters.dtype)
    result = _predictions(op, snapshot, "X")
    op.nodes.append(helper.make_node("Identity", [result], ["predictions"]))

    order = -1 if snapshot.samples == "columns" else 1
    X_shape = ("m", sizes[0])[::order]
    predictions_shape = ("m",) if snapshot.flat_output else ("m", sizes[-1])[::order]
    graph = helper.make_graph(
        op.nodes,
        "fastmlp",
        [helper.make_tensor_value_info("X", op.element, X_shape)],
        [helper.make_tensor_value_info("predictions", op.element, predictions_shape)],
        op.constants,
    )
    model = helper.make_model(
        graph,
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="fastmlp",
        producer_version=__version__,
    )
    if snapshot.feature_names is not None:
        helper.set_model_props(model, {"feature_names": json.dumps(snapshot.feature_names)})
    replace_file(path, model.SerializeToString())
