"""The kernels other than products: their shapes, strides and values."""

import fastmlp
import numpy as np
import pytest
import reference
import tolerances
from cases import FLOATS, OPTIMIZERS, data_for, normal, reference_optimizer
from fastmlp import kernels
from tolerances import activation_error, assert_within, epsilon, sum_error

# Below, at and above a vector, an unrolled loop, a warp and a block.
SHAPES = [(1, 1), (1, 3), (3, 1), (2, 4), (7, 8), (9, 15), (16, 17), (33, 31), (5, 64), (65, 129)]
SHAPES += [(2, 1031), (1031, 2)]
EMPTY = [(0, 0), (0, 5), (5, 0)]


def layouts(rng, shapes, dtype):
    """A matrix of each shape in C order, in Fortran order, and with steps."""
    for n, m in shapes:
        yield 3 * normal(rng, n, m).astype(dtype)
        yield 3 * normal(rng, m, n).astype(dtype).T
        yield (3 * normal(rng, 2 * n, 3 * m).astype(dtype))[::-2, 1::3]


@pytest.mark.cpu_variants
@pytest.mark.one_gpu_path
@pytest.mark.parametrize("dtype", FLOATS)
class TestMatrixKernels:
    def test_add_bias(self, device, rng, dtype):
        for Z in layouts(rng, SHAPES + EMPTY, dtype):
            for b in (normal(rng, len(Z), 2)[:, :1], normal(rng, 1, Z.shape[1])):
                np.testing.assert_array_equal(kernels.add_bias(Z, b, device=device), Z + b)

    def test_activation_writes_out_and_nothing_else(self, device, rng, dtype):
        for Z in layouts(rng, SHAPES + EMPTY, dtype):
            canvas = np.full(np.add(Z.shape, 2), 7, dtype)
            out = canvas[1:-1, 1:-1]
            assert kernels.activation("relu", Z, out=out, device=device) is out
            np.testing.assert_array_equal(canvas, np.pad(np.maximum(Z, 0), 1, constant_values=7))
            np.testing.assert_array_equal(kernels.activation_grad("relu", Z, device=device), Z > 0)

    def test_bias_grad(self, device, rng, dtype):
        for dZ in layouts(rng, SHAPES, dtype):
            for axis in (0, 1):
                expected = dZ.mean(axis, float, keepdims=True)
                size = np.abs(dZ).mean(axis, keepdims=True)
                bound = sum_error(dZ.shape[axis], size, epsilon(dtype))
                assert_within(kernels.bias_grad(dZ, axis, device=device), expected, bound)


@pytest.mark.cpu_variants
@pytest.mark.parametrize("dtype", FLOATS)
class TestPlannedKernels:
    def test_softmax(self, device, rng, dtype):
        for i, Z in enumerate(layouts(rng, SHAPES, dtype)):
            Z += (0, 1e4, -1e4, 0)[i % 4]  # exp alone would overflow, or underflow
            z, eps = Z.astype(float), epsilon(dtype)
            expected = reference.activation("softmax", z - z.max())
            bound = activation_error("softmax", z - z.max(), 0, eps)
            assert_within(kernels.softmax(Z, axis=1, device=device), expected, bound)
            if i % 5 == 0:
                assert_within(kernels.activation("softmax", Z.T, device=device).T, expected, bound)
        for shape in EMPTY:
            assert kernels.softmax(np.empty(shape, dtype), device=device).shape == shape

    @pytest.mark.parametrize("name", reference.LOSSES)
    def test_loss(self, device, rng, dtype, name):
        for Z in layouts(rng, [(1, 2), (37, 17), (3, 130)], dtype):
            m, n = Z.shape
            stand_in = fastmlp.Network([n, n], loss=name, init=0, device="cpu")
            Y = data_for(stand_in, m, soft_labels=True)[1].astype(dtype)
            oracle = reference.Network.like(stand_in)
            oracle.W[1] = np.eye(n)  # so that Z[1] is the input
            trace = oracle.backward(oracle.forward(Z), Y)
            bounds = tolerances.of_passes(oracle, trace, dtype)
            loss, dZ = kernels.loss(name, Z.T, Y.T, device=device)
            assert_within(loss, trace.loss, bounds.loss, "the loss")
            assert_within(dZ.T, trace.dZ[1], bounds.dZ[1], "dZ")


@pytest.mark.cpu_variants
@pytest.mark.one_gpu_path
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("optimizer", [*OPTIMIZERS.values(), fastmlp.Adam()], ids=[*OPTIMIZERS, ""])
def test_update(device, rng, dtype, optimizer):
    for shape in ((1, 1), (3, 17), (67, 81)):
        W, moments, rule = normal(rng, *shape).astype(dtype), (), reference_optimizer(optimizer)
        oracle = reference.Network({1: W.astype(float)}, {1: np.zeros(1)}, {}, "")
        for step in range(3):
            dW = normal(rng, *shape)
            W, moments = kernels.update(optimizer, W, dW, moments, step, device=device)
            rule.step(oracle, reference.Trace(dW={1: dW.astype(float)}, db={1: np.zeros(1)}), step)
            assert_within(W, oracle.W[1], 2 * (step + 1) * epsilon(dtype) * (1 + np.abs(W)))


@pytest.mark.one_gpu_path
@pytest.mark.parametrize("shape", [(), (0,), (37,), (2, 3, 5), (2, 0, 2, 2)])
def test_an_activation_takes_any_number_of_axes(device, rng, shape):
    Z = normal(rng, *shape).T
    np.testing.assert_array_equal(kernels.activation("relu", Z, device=device), np.maximum(Z, 0))
    out = np.empty(shape, np.float32).T
    kernels.activation("relu", Z, out=out, device=device)
    np.testing.assert_array_equal(out, np.maximum(Z, 0))


@pytest.mark.one_gpu_path
@pytest.mark.parametrize("shape", [(1, 300_001), (300_001, 1), (601, 499)])
def test_large_arrays(device, rng, shape):
    Z = normal(rng, *shape)
    np.testing.assert_array_equal(kernels.activation("relu", Z, device=device), np.maximum(Z, 0))
    np.testing.assert_array_equal(kernels.add_bias(Z, Z[:1], device=device), Z + Z[:1])
    if shape[0] < 1000:
        bound = sum_error(shape[1], 1, epsilon("float32"))
        assert_within(kernels.bias_grad(Z, device=device), Z.mean(1, float, keepdims=True), bound)


@pytest.mark.parametrize(
    ("left", "right", "result"),
    [
        ("float32", "float32", "float32"),
        ("float32", "float64", "float64"),
        ("float16", "uint8", "float32"),
        ("bool", "int16", "float32"),
        ("int32", "float32", "float64"),
        (">f4", ">f4", "float32"),
    ],
)
def test_the_result_type_holds_every_operand(left, right, result):
    product = kernels.matmul(np.ones((2, 3), left), np.ones((3, 4), right))
    np.testing.assert_array_equal(product, np.full((2, 4), 3, result), strict=True)
