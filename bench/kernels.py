"""`fastmlp.kernels` against NumPy and PyTorch. Every call allocates its result.

Each result is checked against float64 before it is timed. The speed-up is over the faster peer.
"""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import harness
import numpy as np
import torch
from fastmlp import kernels
from fma_peak import peak_gflops
from harness import OURS, Work
from scipy import special
from workloads import AGREEMENT, Array

F, aten = torch.nn.functional, torch.ops.aten
LABELS = {OURS: OURS, "numpy": "NumPy", "torch": "PyTorch"}

# The kind, m, k, n, and which operands are transposed views.
PRODUCTS = [
    *(("square", n, n, n, "") for n in (64, 256, 1024, 2048)),
    ("skinny", 256, 784, 128, ""),
    ("skinny", 64, 64, 16_384, ""),
    ("skinny", 16_384, 64, 64, ""),
    ("skinny", 64, 16_384, 64, ""),
    ("skinny", 10, 128, 4096, ""),
    ("skinny", 4096, 128, 10, ""),
    ("odd", 67, 131, 53, ""),
    ("odd", 509, 1021, 251, ""),
    *(("transposed", 512, 512, 512, which) for which in ("A", "B", "AB")),
    ("transposed", 256, 128, 784, "B"),
    ("vector", 1024, 1024, 1, ""),
    ("vector", 1024, 1024, 1, "A"),
    ("vector", 1, 1024, 1024, ""),
]
LAYERS = [
    ("relu", 256, 784, 128),
    ("relu", 64, 64, 16_384),
    ("tanh", 128, 128, 256),
    ("sigmoid", 128, 54, 4096),
    ("gelu", 1024, 1024, 1024),
]
MAP_SHAPE = 256, 4096

SCALE, ALPHA = 1.0507009873554805, 1.6732632423543772


def sigmoid(Z: Array) -> Any:
    return 1 / (1 + np.exp(-Z))  # vectorised, unlike SciPy's


def softplus(Z: Array) -> Any:
    return np.log1p(np.exp(Z))


def elu(Z: Array, alpha: float = 1.0) -> Any:
    return np.maximum(Z, 0) + alpha * np.expm1(np.minimum(Z, 0))


# g and g' in NumPy, which in float64 are also the oracle; then in PyTorch, whose backward kernels
# take the incoming gradient as `one`.
FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "relu": (
        lambda Z: np.maximum(Z, 0),
        lambda Z: (Z > 0).astype(Z.dtype),
        F.relu,
        lambda one, Z: aten.threshold_backward(one, Z, 0),
    ),
    "leaky_relu": (
        lambda Z: np.maximum(Z, 0.01 * Z),
        lambda Z: np.maximum(Z > 0, Z.dtype.type(0.01)),
        F.leaky_relu,
        lambda one, Z: aten.leaky_relu_backward(one, Z, 0.01, False),
    ),
    "tanh": (
        np.tanh,
        lambda Z: 1 - np.tanh(Z) ** 2,
        torch.tanh,
        lambda one, Z: aten.tanh_backward(one, Z.tanh()),
    ),
    "sigmoid": (
        sigmoid,
        lambda Z: (A := sigmoid(Z)) * (1 - A),
        torch.sigmoid,
        lambda one, Z: aten.sigmoid_backward(one, Z.sigmoid()),
    ),
    "softplus": (softplus, sigmoid, F.softplus, lambda one, Z: Z.sigmoid()),
    "elu": (
        elu,
        lambda Z: np.exp(np.minimum(Z, 0)),
        F.elu,
        lambda one, Z: aten.elu_backward(one, 1, 1, 1, False, Z),
    ),
    "selu": (
        lambda Z: SCALE * elu(Z, ALPHA),
        lambda Z: np.where(Z > 0, SCALE, SCALE * ALPHA * np.exp(Z)),
        F.selu,
        lambda one, Z: aten.elu_backward(one, ALPHA, SCALE, 1, False, Z),
    ),
    "silu": (
        lambda Z: Z / (1 + np.exp(-Z)),
        lambda Z: (S := sigmoid(Z)) * (1 + Z * (1 - S)),
        F.silu,
        aten.silu_backward,
    ),
    "gelu": (
        lambda Z: Z * special.ndtr(Z),
        lambda Z: special.ndtr(Z) + Z * np.exp(-0.5 * Z * Z) * (2 * np.pi) ** -0.5,
        F.gelu,
        aten.gelu_backward,
    ),
    "mish": (
        lambda Z: Z * np.tanh(softplus(Z)),
        lambda Z: (T := np.tanh(softplus(Z))) + Z * sigmoid(Z) * (1 - T * T),
        F.mish,
        aten.mish_backward,
    ),
    "sin": (np.sin, np.cos, torch.sin, lambda one, Z: Z.cos()),
    "exp": (np.exp, np.exp, torch.exp, lambda one, Z: Z.exp()),
}


@dataclass
class Row:
    name: str
    amount: int  # of operations or bytes
    operands: tuple[Array, ...]
    ours: Any
    numpy: Any
    torch: Any

    def works(self, peers: list[str]) -> dict[str, Work]:
        """Each contender's call, once it has given the right result."""
        works: dict[str, Work] = {
            OURS: partial(self.ours, *self.operands),
            "numpy": partial(self.numpy, *self.operands),
            "torch": partial(self.torch, *map(torch.from_numpy, self.operands)),
        }
        works = {name: works[name] for name in (OURS, *peers)}
        exact = self.numpy(*(each.astype(np.float64) for each in self.operands))
        for name, work in works.items():
            tolerance = AGREEMENT[self.operands[0].dtype.name]
            harness.require_close(f"{name} on {self.name}", work(), exact, tolerance)
        return works


@cache
def matrix(dtype: str, rows: int, columns: int, seed: int = 0, transposed: bool = False) -> Array:
    values = np.random.default_rng(seed).normal(size=(rows, columns))
    return values.astype(dtype, "F" if transposed else "C")


def products(dtype: str) -> Iterator[Row]:
    for kind, m, k, n, flips in PRODUCTS:
        operands = matrix(dtype, m, k, 0, "A" in flips), matrix(dtype, k, n, 1, "B" in flips)
        name = " ".join([f"matmul {kind} {m}x{k}x{n}", *(f"{each}.T" for each in flips)])
        yield Row(name, 2 * m * k * n, operands, kernels.matmul, np.matmul, torch.mm)


def layer(dtype: str, g: str, n: int, k: int, m: int) -> Row:
    numpy_g, _, torch_g, _ = FUNCTIONS[g]
    numpy_g = {"relu": lambda Z: np.maximum(Z, 0, out=Z)}.get(g, numpy_g)
    torch_g = getattr(torch, g + "_", torch_g)
    return Row(
        f"dense {g} {n}x{k}x{m}",
        2 * n * k * m,
        (matrix(dtype, n, k) * k**-0.5, matrix(dtype, k, m, 1), matrix(dtype, n, 1, 2)),
        partial(kernels.dense, activation=g),
        lambda W, A, b: numpy_g(np.add(Z := W @ A, b, out=Z)),
        lambda W, A, b: torch_g(torch.addmm(b, W, A)),
    )


def layers(dtype: str) -> Iterator[Row]:
    return (layer(dtype, *each) for each in LAYERS)


def activations(dtype: str) -> Iterator[Row]:
    Z, one = matrix(dtype, *MAP_SHAPE), torch.ones((), dtype=getattr(torch, dtype))
    for g, (numpy_g, numpy_slope, torch_g, torch_slope) in FUNCTIONS.items():
        value, slope = partial(kernels.activation, g), partial(kernels.activation_grad, g)
        torch_slope = partial(torch_slope, one.expand(MAP_SHAPE))
        yield Row(f"activation {g}", 2 * Z.nbytes, (Z,), value, numpy_g, torch_g)
        yield Row(f"activation_grad {g}", 2 * Z.nbytes, (Z,), slope, numpy_slope, torch_slope)


def biases(dtype: str) -> Iterator[Row]:
    Z, (n, m) = matrix(dtype, *MAP_SHAPE), MAP_SHAPE
    for axis, shape in ((1, (n, 1)), (0, (1, m))):
        operands = Z, matrix(dtype, *shape, 1)
        yield Row(f"add_bias {shape}", 2 * Z.nbytes, operands, kernels.add_bias, np.add, torch.add)
        means = (partial(mean, axis=axis, keepdims=True) for mean in (np.mean, torch.mean))
        yield Row(
            f"bias_grad {shape}", Z.nbytes, (Z,), partial(kernels.bias_grad, axis=axis), *means
        )


def report(
    rows: Iterator[Row], unit: str, targets: tuple[float, float] | None, options: argparse.Namespace
) -> None:
    """`targets` are for each row, and for the geometric mean."""
    picked = [row for row in rows if harness.chosen(row.name, options.rows)]
    if not picked:
        return
    counts_flops = unit == "GFLOP/s"
    title = f"{unit} in {options.dtype}" + (
        "." if counts_flops else f"; bytes read and written, for Z of {MAP_SHAPE}."
    )
    labels = [LABELS[name] for name in (OURS, *options.peers)]
    harness.table(title, "kernel", *labels, *["of peak"] * counts_flops, "speed-up", "target")
    gains = []
    for row in picked:
        times = harness.race(row.works(options.peers), options.rounds, options.seconds)
        rates, gain = [row.amount / each / 1e9 for each in times.values()], harness.speedup(times)
        share = [f"{rates[0] / peak_gflops()[options.dtype]:.0%}"] if counts_flops else []
        target = harness.at_least(gain, targets[0]) if targets else "-"
        harness.row(row.name, *rates, *share, harness.ratio(gain), target)
        gains.append(gain)
    if targets:
        harness.summary(gains, targets[1])


def main() -> None:
    parser = harness.parser(__doc__, ["numpy", "torch"])
    parser.add_argument("--dtype", choices=("float32", "float64"), default="float32")
    parser.set_defaults(seconds=0.02)
    options = parser.parse_args()
    print(harness.machine("torch"))
    report(products(options.dtype), "GFLOP/s", (0.9, 1.1), options)
    report(layers(options.dtype), "GFLOP/s", (1, 1.5), options)
    report(activations(options.dtype), "GB/s", (1, 1.5), options)
    report(biases(options.dtype), "GB/s", None, options)


if __name__ == "__main__":
    main()
