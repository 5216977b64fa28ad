"""`kernels.matmul` and `kernels.dense`."""

import numpy as np
import pytest
import reference
from cases import PRECISIONS, normal
from fastmlp import kernels
from tolerances import activation_error, assert_within, epsilon, product_error

pytestmark = pytest.mark.one_gpu_path


def around(*tiles):
    return sorted({0, 1} | {tile + offset for tile in tiles for offset in (-1, 0, 1)})


# Each axis in turn passes every edge of a vector, microkernel, strip, block or GPU tile.
EDGES = around(4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 256)
SWEEPS = {
    "rows": [(m, 9, 19) for m in EDGES],
    "depth": [(7, k, 19) for k in EDGES + around(1024, 2048)],
    "columns": [(7, 9, n) for n in EDGES],
    "vectors": [(1, 1, 1), (1, 300, 1), (1, 70, 130), (130, 70, 1), (70, 1, 130), (2, 2100, 3)],
    "long rows": [(1, 9, 4100), (8, 9, 4100), (3, 17, 8300)],
}


def check_product(A, B, dtype, device, out=None):
    bfloat16 = dtype == "bfloat16"
    result = kernels.matmul(A, B, bfloat16=bfloat16, out=out, device=device)
    assert result.dtype == A.dtype
    expected, bound = reference.product(A, B, bfloat16), product_error(A, B, epsilon(dtype))
    assert_within(result, expected, bound, f"{A.shape} {A.strides} by {B.shape} {B.strides}")


def matrix(rng, rows, columns, dtype, order="C"):
    values = rng.standard_normal((rows, columns))
    return values.astype(np.float64 if dtype == "float64" else np.float32, order)


@pytest.mark.cpu_variants
@pytest.mark.parametrize("dtype", PRECISIONS)
@pytest.mark.parametrize("sweep", SWEEPS)
def test_sizes_around_each_tile_in_every_transposition(device, rng, dtype, sweep):
    for m, k, n in SWEEPS[sweep]:
        for left, right in ("CC", "CF", "FC", "FF"):
            A, B = matrix(rng, m, k, dtype, left), matrix(rng, k, n, dtype, right)
            check_product(A, B, dtype, device)


@pytest.mark.cpu_variants
@pytest.mark.parametrize("dtype", PRECISIONS)
@pytest.mark.parametrize("orders", ["CC", "CF", "FC"])
def test_many_tiles_at_once(device, rng, dtype, orders):
    A, B = matrix(rng, 263, 70, dtype, orders[0]), matrix(rng, 70, 269, dtype, orders[1])
    check_product(A, B, dtype, device)


@pytest.mark.no_sim
@pytest.mark.parametrize("dtype", PRECISIONS)
@pytest.mark.parametrize("shape", [(517, 1100, 530), (3000, 40, 9), (5, 9000, 70), (1, 1500, 900)])
def test_work_large_enough_for_the_default_split(device, rng, dtype, shape):
    m, k, n = shape
    for left, right in ("CC", "FF"):
        A, B = matrix(rng, m, k, dtype, left), matrix(rng, k, n, dtype, right)
        check_product(A, B, dtype, device)


@pytest.mark.cpu_variants
@pytest.mark.parametrize("dtype", PRECISIONS)
def test_any_strides_and_nothing_outside_out(device, rng, dtype):
    A, B = matrix(rng, 40, 70, dtype), matrix(rng, 70, 75, dtype)
    pairs = [
        (A[::2, ::2], B[::2, ::3]),
        (A[::-1, ::-1], B[::-1, ::-2]),
        (A[1:, 1:-2], B[3:, 1:]),
        (np.broadcast_to(A[:1], A.shape), np.broadcast_to(B[:, :1], B.shape)),
        (np.broadcast_to(A[:, :1], A.shape), B),
        (A, np.broadcast_to(B[:1], B.shape)),
    ]
    for i, (left, right) in enumerate(pairs):
        m, n = len(left), right.shape[1]
        canvas = np.full((m + 2, 2 * n + 2), 7, A.dtype, "CF"[i % 2])
        out = canvas[1:-1, 1 : n + 1] if i < 2 else canvas[-2:0:-1, 1:-1:2]
        check_product(left, right, dtype, device, out)
        out[...] = 7
        assert (canvas == 7).all()


@pytest.mark.cpu_variants
@pytest.mark.parametrize("dtype", PRECISIONS)
def test_dense_with_each_activation(device, rng, dtype):
    bfloat16, eps = dtype == "bfloat16", epsilon(dtype)
    shapes = [(19, 11, 37), (1, 5, 70), (50, 9, 1), (5, 0, 3), (6, 1100, 7)]
    for i, name in enumerate(reference.ACTIVATIONS):
        for n, k, m in (shapes[0], shapes[1 + i % 4]):
            W, b = matrix(rng, n, k, dtype) / (1 + k) ** 0.5, matrix(rng, n, 1, dtype)
            A = matrix(rng, k, m, dtype, "CF"[i % 2])
            Z = reference.product(W, A, bfloat16) + b
            bound = activation_error(name, Z, product_error(W, A, eps, b), eps)
            result = kernels.dense(W, A, b, name, bfloat16=bfloat16, device=device)
            assert_within(result, reference.activation(name, Z), bound, f"{name} {n, k, m}")


@pytest.mark.cpu_variants
@pytest.mark.parametrize("bfloat16", [False, True])
def test_nan_and_infinity_reach_only_their_own_row_and_column(device, rng, bfloat16):
    A, B = 1 + np.abs(normal(rng, 13, 21)), 1 + np.abs(normal(rng, 21, 35))
    A[12, 20], B[20, 34] = np.nan, np.inf
    result = kernels.dense(A, B, A[:, :1], "relu", bfloat16=bfloat16, device=device)
    assert np.isnan(result[12]).all()
    assert (result[:12, 34] == np.inf).all()
    assert np.isfinite(result[:12, :34]).all()


@pytest.mark.cpu_variants
def test_bfloat16_rounds_to_nearest_with_ties_to_even(device):
    values = np.float32([1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-8 + 2**-20, -1 - 2**-8, 2 - 2**-9])
    rounded = [1, 1 + 2**-6, 1 + 2**-7, -1, 2]
    identity = np.eye(5, dtype=np.float32)
    for A, B in ((values[None], identity), (identity, values[:, None])):
        assert kernels.matmul(A, B, bfloat16=True, device=device).ravel().tolist() == rounded
