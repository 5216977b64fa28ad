"""The fused kernel: each way of fitting it on a chip, its traffic and its machine code."""

import cases
import numpy as np
import pytest
import sass
from fastmlp import cuda

PRECISIONS = pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
KB = 1024

# Sizes, samples, options, and the simulated device.
FITS = {
    "tile of 16": ([5, 40, 19, 3], 33, {}, {}),
    "tile of 32": ([5, 40, 19, 3], 60, {"activation": "tanh"}, {}),
    "a warp for each group": ([6, 12, 2], 1100, {"output": "softmax"}, {"multiprocessors": 1}),
    "gradients by layer": ([32, 64, 64, 64, 3], 300, {}, {"multiprocessors": 1}),
    "dW past the registers": ([128, 128, 128, 100, 3], 270, {}, {"multiprocessors": 1}),
    "weights staged": ([20, *[128] * 4, 70], 150, {}, {"multiprocessors": 1}),
    "dropout over tiles": ([7, 48, 48, 4], 700, {"activation": "gelu", "dropout": 0.3}, {}),
    "the 99 KB of sm_86": ([32, 64, 64, 64, 3], 200, {}, {"shared_bytes": 99 * KB}),
    "weights staged in 64 KB": ([8, 64, 64, 64, 64, 64, 2], 40, {}, {"shared_bytes": 64 * KB}),
}


def resident(net, count, device):
    return [cuda.stage(each, device) for each in cases.data_for(net, count)]


def counts_of(simulator, work):
    work()  # so that nothing is being set up
    with simulator.counted() as counts:
        work()
    return counts


@PRECISIONS
@pytest.mark.parametrize("fit", FITS)
def test_each_way_to_fit_is_fused_and_right(simulator, gpu, dtype, fit):
    sizes, count, options, device = FITS[fit]
    with simulator.configured(**device):
        net = cases.network(sizes, dtype=dtype, device=gpu, **options)
        X, y = cases.data_for(net, count)
        cases.check_prediction(net, X, y)
        cases.check_train_step(net, X, y)
        with simulator.counted() as step:
            cases.network(sizes, dtype=dtype, device=gpu, **options).train_step(X, y)
    assert step.launches == 2


@PRECISIONS
@pytest.mark.no_sim
@pytest.mark.parametrize("count", [3000, 40_000])
@pytest.mark.parametrize("fit", FITS)
def test_many_tiles_on_hardware(gpu, dtype, fit, count):
    sizes, _, options, _ = FITS[fit]
    net = cases.network(sizes, dtype=dtype, device=gpu, **options)
    X, y = cases.data_for(net, count)
    cases.check_prediction(net, X, y)
    cases.check_train_step(net, X, y)


def test_a_short_last_batch_leaves_blocks_with_no_samples(gpu):
    net = cases.network([4, 20, 2], "tanh", optimizer=cases.OPTIMIZERS["adam"], device=gpu)
    cases.check_fit(net, *cases.data_for(net, 2 * 100 + 1), epochs=2, batch_size=100)


def test_a_network_too_wide_for_the_chip_goes_layer_by_layer(simulator, gpu):
    net = cases.network([300, 300, 2], device=gpu)
    X, y = cases.data_for(net, 4)
    assert counts_of(simulator, lambda: net.predict(X)).launches > 2
    cases.check_everything(net, X, y)


@PRECISIONS
def test_bits_do_not_depend_on_the_order_of_warps_and_blocks(simulator, gpu, dtype):
    nets = [cases.network([9, 70, 33, 5], dtype=dtype, device=gpu) for _ in range(2)]
    for seed, net in enumerate(nets):
        with simulator.configured(seed=seed):
            net.fit(*cases.data_for(net, 900), epochs=1, batch_size=800)
    cases.assert_same(*nets)


@PRECISIONS
def test_a_sample_costs_only_its_own_inputs_and_outputs(simulator, gpu, dtype):
    """No activation reaches global memory: more samples add only their X, y or predictions."""
    inputs, outputs, extra = 8, 3, 512
    net = cases.network([inputs, 32, 32, outputs], dtype=dtype, device=gpu)

    def traffic(count):
        X, y = resident(net, count, gpu)
        predict = counts_of(simulator, lambda: net.predict(X))
        train = counts_of(simulator, lambda: net.train_step(X, y))
        assert (predict.launches, train.launches) == (1, 2)
        return np.array([(c.global_bytes_read, c.global_bytes_written) for c in (predict, train)])

    with simulator.configured(multiprocessors=1):
        floats_per_sample = (traffic(2 * extra) - traffic(extra)) / (4 * extra)
    assert floats_per_sample.tolist() == [[inputs, outputs], [inputs + outputs, 0]]


@PRECISIONS
@pytest.mark.parametrize("count", [16, 128], ids=["small warp tiles", "square warp tiles"])
def test_products_have_no_bank_conflicts(simulator, gpu, dtype, count):
    """One more hidden layer adds all three products with their epilogues, and no conflict."""

    def step(depth):
        net = cases.network([32, *[64] * depth, 4], dtype=dtype, device=gpu)
        with simulator.configured(multiprocessors=1, count_bank_conflicts=1):
            with simulator.counted() as counts:
                net.train_step(*cases.data_for(net, count))
            return counts

    shallow, deep = step(1), step(2)
    assert deep.shared_accesses > shallow.shared_accesses + count
    assert deep.bank_conflicts == shallow.bank_conflicts


def test_tensor_loops_are_mma_fed_by_ldmatrix():
    for kernel in sass.kernels("run_tiles.*TensorTile").values():
        loops = sass.loops(kernel, ["HMMA"])
        assert len(loops) >= 5  # forward and backward in two shapes, and dW
        for loop in loops:
            assert 0 < sass.count(loop, "LDSM") <= sass.count(loop, r"HMMA\.16816\.F32\.BF16")
            assert sass.count(loop, r"LDS\b|LDL|STL") == 0
        assert sass.count(kernel.values(), r"LDG?\.E\.128") > 0


def test_float32_loops_load_16_bytes_at_a_time():
    for kernel in sass.kernels("run_tiles.*FmaTile").values():
        loops = sass.loops(kernel, ["FFMA", r"LDS\.128"])
        products = [loop for loop in loops if sass.count(loop, "FFMA") > 0.8 * len(loop)]
        assert len(products) >= 3
        for loop in products:
            assert sass.count(loop, "LDS") == sass.count(loop, r"LDS\.128")
            assert sass.count(loop, "LDL|STL") == 0
        assert sass.count(kernel.values(), "HMMA") == 0
