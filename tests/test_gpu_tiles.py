"""Each tile of the GPU's products: its edges, its epilogues, its traffic and its machine code."""

import re

import cases
import numpy as np
import pytest
import reference
import sass
from fastmlp import cuda, kernels
from test_products import check_product, matrix
from tolerances import assert_within, epsilon, product_error, sum_error

# Type, rows, columns, and the depth of a stage.
SMALL = [("float32", 16, 16, 128), ("float32", 32, 32, 64), ("float64", 16, 16, 64)]
LARGE = [
    ("float32", 64, 64, 32),
    ("float32", 128, 64, 32),
    ("float32", 128, 128, 16),
    ("float64", 64, 64, 16),
]
TENSOR = [("bfloat16", *sides, 64) for sides in ((64, 64), (128, 64), (128, 128), (128, 256))]
ROUNDING = [("bfloat16", *shape) for dtype, *shape in SMALL if dtype == "float32"]
ORDERS = ("CC", "CF", "FC", "FF")
STAGES_PAST_ANY_RING = 5


@pytest.fixture(params=SMALL + LARGE + TENSOR + ROUNDING, ids="{0[0]}-{0[1]}x{0[2]}".format)
def tile(request, monkeypatch):
    monkeypatch.setenv("FASTMLP_CUDA_TILE", "{1}x{2}".format(*request.param))
    return request.param


def on_gpu(values, device, padded=True):
    """A copy in the same order, whose lines are 16-byte aligned or, if not `padded`, are not.

    NaN surrounds each line, so a product that uses anything beyond one shows it.
    """
    if not values.flags.c_contiguous:
        return on_gpu(values.T, device, padded).T
    rows, columns = values.shape
    canvas = np.full((rows, columns // 8 * 8 + (8 if padded else 9)), np.nan, values.dtype)
    canvas[:, :columns] = values
    whole = cuda.stage(canvas, device)
    return cuda.GpuArray(whole.memory, whole.address, values.shape, values.dtype, whole.strides)


def check_on_gpu(rng, shape, dtype, orders, device, padded=True):
    m, k, n = shape
    A, B = matrix(rng, m, k, dtype, orders[0]), matrix(rng, k, n, dtype, orders[1])
    bfloat16 = dtype == "bfloat16"
    result = kernels.matmul(on_gpu(A, device, padded), on_gpu(B, device, padded), bfloat16=bfloat16)
    expected, bound = reference.product(A, B, bfloat16), product_error(A, B, epsilon(dtype))
    assert_within(result.to_numpy(), expected, bound, f"{shape} {orders}")


@pytest.mark.parametrize("padded", [True, False], ids=["aligned", "unaligned"])
def test_sizes_below_at_and_above_a_tile(gpu, rng, tile, padded):
    dtype, rows, columns, depth = tile
    for orders in ORDERS:
        for shape in (
            (rows - 1, depth + 1, columns - 1),
            (rows, STAGES_PAST_ANY_RING * depth + 3, columns),
            (rows + 1, depth - 1, columns + 1),
            (2, depth, 3),
        ):
            check_on_gpu(rng, shape, dtype, orders, gpu, padded)


def test_tiles_in_more_than_one_band(gpu, rng, tile):
    dtype, rows, columns, _ = tile
    check_on_gpu(rng, (9 * rows + 1, 3, columns + 1), dtype, "CC", gpu)


@pytest.mark.parametrize(("activation", "dropout"), [("tanh", 0.0), ("gelu", 0.25)])
def test_every_epilogue(gpu, tile, monkeypatch, activation, dropout):
    monkeypatch.setenv("FASTMLP_CUDA_FUSED", "0")
    net = cases.network([21, 70, 37, 33], activation, dropout=dropout, dtype=tile[0], device=gpu)
    X, y = cases.data_for(net, 67)
    cases.check_passes(net, X, y)
    cases.check_train_step(net, X, y)


def test_a_product_leaves_its_result_rounded_for_the_next(simulator, monkeypatch):
    monkeypatch.setenv("FASTMLP_CUDA_FUSED", "0")
    monkeypatch.setenv("FASTMLP_CUDA_TILE", "64x64")
    net = cases.network([21, 70, 37, 33], dtype="bfloat16", device="cuda")
    X, y = cases.data_for(net, 9)
    cases.check_prediction(net, X, y)
    with simulator.counted() as counts:
        net.predict(X)
    load_and_store, products, roundings_of_X_and_each_W = 2, 3, 4
    assert counts.launches == load_and_store + products + roundings_of_X_and_each_W


def test_a_split_k_gives_the_same_bits_in_any_order_of_warps(simulator, rng, tile):
    dtype, _, _, depth = tile
    A, B = matrix(rng, 5, 64 * depth + 7, dtype), matrix(rng, 64 * depth + 7, 7, dtype)
    bfloat16, results = dtype == "bfloat16", []
    for seed in (1, 2):
        with simulator.configured(seed=seed, multiprocessors=4), simulator.counted() as counts:
            results.append(kernels.matmul(A, B, bfloat16=bfloat16, device="cuda"))
        assert counts.launches == (4 if tile in TENSOR else 2)  # roundings, tiles, and the merge
    assert_within(
        results[0], reference.product(A, B, bfloat16), product_error(A, B, epsilon(dtype))
    )
    np.testing.assert_array_equal(*results)


def as_bfloat16(values, device):
    """Values that bfloat16 holds exactly, as a GPU array of that type in the same order."""
    if not values.flags.c_contiguous:
        return as_bfloat16(values.T, device).T
    bits = cuda.stage((values.view(np.uint32) >> 16).astype(np.uint16), device)
    return cuda.GpuArray(bits.memory, bits.address, bits.shape, cuda.BFLOAT16)


def product_of_bfloat16(A, B, device):
    return kernels.matmul(as_bfloat16(A, device), as_bfloat16(B, device), bfloat16=True)


@pytest.mark.parametrize("shape", [(72, 200, 40), (33, 65, 7)], ids=["in place", "realigned"])
@pytest.mark.parametrize("orders", ORDERS)
def test_operands_that_are_already_bfloat16(gpu, rng, shape, orders):
    m, k, n = shape
    A = rng.integers(-100, 100, (m, k)).astype(np.float32, orders[0])
    B = rng.integers(-100, 100, (k, n)).astype(np.float32, orders[1])
    np.testing.assert_array_equal(product_of_bfloat16(A, B, gpu).to_numpy(), A @ B)


@pytest.mark.parametrize("orders", ORDERS)
def test_a_stage_is_read_once_and_has_no_bank_conflicts(simulator, tile, orders):
    """What two more stages add to the counts is the main loop's doing."""
    dtype, rows, columns, depth = tile
    element = np.dtype(np.float64 if dtype == "float64" else np.float32)
    counted = []
    for k in (STAGES_PAST_ANY_RING * depth, (STAGES_PAST_ANY_RING + 2) * depth):
        A, B = np.ones((rows, k), element, orders[0]), np.ones((k, columns), element, orders[1])
        left, right = on_gpu(A, "cuda:0"), on_gpu(B, "cuda:0")
        with (
            simulator.configured(count_bank_conflicts=1, multiprocessors=1),
            simulator.counted() as counts,
        ):
            if tile in TENSOR:
                product_of_bfloat16(A, B, "cuda:0")
            else:
                kernels.matmul(left, right, bfloat16=dtype == "bfloat16")
        counted.append(counts)
    short, long = counted
    stage_bytes = (rows + columns) * depth * (2 if tile in TENSOR else element.itemsize)
    assert long.launches == 1
    assert long.global_bytes_read - short.global_bytes_read == 2 * stage_bytes
    assert long.shared_accesses > short.shared_accesses
    assert long.bank_conflicts == short.bank_conflicts
    assert (long.mma_instructions > 0) == (tile in TENSOR)


@pytest.mark.parametrize(
    ("capability", "kibibytes", "dtype"),
    [(75, 64, "float32"), (75, 64, "float64"), (86, 99, "bfloat16")],
)
def test_gpus_with_less_shared_memory(simulator, rng, capability, kibibytes, dtype):
    with simulator.configured(compute_capability=capability, shared_bytes=kibibytes << 10):
        for m, k, n in ((5, 300, 7), (384, 400, 256)):
            check_product(matrix(rng, m, k, dtype), matrix(rng, k, n, dtype), dtype, "cuda")


def test_an_unknown_tile_is_refused(gpu, monkeypatch):
    monkeypatch.setenv("FASTMLP_CUDA_TILE", "3x3")
    with pytest.raises(RuntimeError, match="no tile 3x3"):
        kernels.matmul(np.eye(2), np.eye(2), device=gpu)


@pytest.mark.parametrize("shape", [(1, 70_000), (3, 16_385), (8, 9_000), (130, 520), (37, 3)])
@pytest.mark.parametrize("order", "CF")
def test_means_of_rows_longer_than_a_span(gpu, rng, shape, order):
    Z = matrix(rng, *shape, "float32", order)
    bound = sum_error(shape[1], np.abs(Z).mean(1, keepdims=True), epsilon("float32"))
    result = kernels.bias_grad(cuda.stage(Z, gpu) if order == "C" else cuda.stage(Z.T, gpu).T)
    assert_within(result.to_numpy(), Z.mean(1, float, keepdims=True), bound)


@pytest.fixture(scope="module")
def code():
    """For each tile: the instructions of its main loops."""
    found = {}
    for name, kernel in sass.kernels("product_kernel").items():
        kind, *shape = re.search(r"Tile(I[fd]?).*?Li(\d+)ELi(\d+)ELi(\d+)E", name).groups()
        dtype = {"If": "float32", "Id": "float64", "I": "bfloat16"}[kind]
        found[(dtype, *map(int, shape))] = sass.loops(kernel, ["LDGSTS", "[FD]FMA|HMMA", "BAR"])
    return found


@pytest.mark.external
class TestMachineCode:
    def test_these_tests_cover_every_tile(self, code):
        assert sorted(code) == sorted(SMALL + LARGE + TENSOR)

    def test_main_loops_copy_16_bytes_at_a_time_and_keep_to_registers(self, code):
        for loops in code.values():
            assert loops
            for loop in loops:
                assert sass.count(loop, r"LDGSTS.*\.128")
                assert not sass.count(loop, "LDL|STL")

    def test_float_loops_load_16_bytes_at_a_time_and_leave_tensor_cores_alone(self, code):
        for tile in SMALL + LARGE:
            for loop in code[tile]:
                assert sass.count(loop, "[FD]FMA") >= 4 * sass.count(loop, r"LDS\.128") > 0
                assert not sass.count(loop, r"LDS\.64|[HD]MMA")

    def test_bfloat16_loops_feed_tensor_cores_with_ldmatrix(self, code):
        for tile in TENSOR:
            for loop in code[tile]:
                assert sass.count(loop, r"HMMA.*F32\.BF16") >= 2 * sass.count(loop, "LDSM") > 0
