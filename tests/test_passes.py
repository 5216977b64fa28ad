"""Every Z, A, dZ, dA, dW and db, through each call that computes them, against the reference."""

import numpy as np
import pytest
import reference
from cases import (
    PRECISIONS,
    assert_fields,
    check_everything,
    data_for,
    expected_passes,
    network,
    normal,
    parameters,
)
from tolerances import assert_within, epsilon

# sizes, batch: below, at and above vectors, panels, tiles and the fused kernel's widths
SHAPES = [
    ([1, 1], 1),
    ([2, 4, 1], 7),
    ([16, 32, 16], 32),
    ([15, 17, 31, 3], 47),
    ([33, 64, 65, 10], 97),
    ([5, 129, 63, 2], 49),
    ([7, 9, 8, 7, 6, 5, 4], 261),
    ([1030, 20, 3], 13),
    ([3, 270, 81], 18),
]
ENDINGS = [(output, loss) for loss, output in reference.PAIRED.items()] + [
    ("identity", "mse"),
    ("identity", "mae"),
    ("identity", "huber"),
    ("softmax", "mse"),
    ("sigmoid", "huber"),
    ("gelu", "mae"),
]


@pytest.mark.cpu_variants
@pytest.mark.parametrize("dtype", PRECISIONS)
@pytest.mark.parametrize(("sizes", "count"), SHAPES, ids=str)
def test_shapes(device, dtype, sizes, count):
    output = "softmax" if sizes[-1] in (3, 10, 81) else "identity"
    net = network(sizes, "relu" if count % 2 else "silu", output, dtype=dtype, device=device)
    check_everything(net, *data_for(net, count))


@pytest.mark.parametrize("dtype", PRECISIONS)
@pytest.mark.parametrize("name", reference.ACTIVATIONS)
def test_each_activation_hidden_and_last(device, dtype, name):
    net = network([6, 19, 5], name, name, "mse", init=0.2, dtype=dtype, device=device)
    check_everything(net, *data_for(net, 21))


@pytest.mark.parametrize("dtype", PRECISIONS)
@pytest.mark.parametrize(("output", "loss"), ENDINGS)
def test_each_loss_with_weights(device, rng, dtype, output, loss):
    net = network([6, 12, 19], "tanh", output, loss, dtype=dtype, device=device)
    check_everything(net, *data_for(net, 21, soft_labels=True), rng.integers(4, size=21))


@pytest.mark.cpu_variants
@pytest.mark.parametrize("dtype", PRECISIONS)
def test_dropout_and_an_activation_per_layer(device, rng, dtype):
    hidden = ["relu", "identity", "gelu"]
    net = network([9, 70, 18, 33, 4], hidden, "softmax", dropout=0.3, dtype=dtype, device=device)
    check_everything(net, *data_for(net, 107), rng.integers(4, size=107))


@pytest.mark.no_sim
@pytest.mark.parametrize("dtype", PRECISIONS)
@pytest.mark.parametrize(
    ("sizes", "count"), [([784, 256, 128, 10], 128), ([32, 64, 64, 3], 5003), ([600, 1100, 9], 301)]
)
def test_work_large_enough_for_the_default_split(device, dtype, sizes, count):
    net = network(sizes, "tanh", "softmax", dtype=dtype, device=device)
    check_everything(net, *data_for(net, count))


@pytest.mark.parametrize("dtype", PRECISIONS)
@pytest.mark.parametrize("output", ["identity", "tanh", "softmax"])
def test_output_grad(device, rng, dtype, output):
    net = network([5, 18, 7], "elu", output, dtype=dtype, device=device)
    X, G = normal(rng, 20, 5), normal(rng, 20, 7)
    grads = net.backward(net.forward(X), output_grad=G)
    assert grads.loss is None
    assert_fields(grads, *expected_passes(net, X, output_grad=G), "dZ", "dA", "dW", "db")


@pytest.mark.cpu_variants
@pytest.mark.parametrize(
    ("dtype", "output"), [("float32", "softmax"), ("float64", "sin"), ("bfloat16", "identity")]
)
def test_jacobian(device, rng, dtype, output):
    net = network([5, 18, 9, 3], ["mish", "tanh"], output, dtype=dtype, device=device)
    X = normal(rng, 53, 5)
    jacobian = net.jacobian(X)
    assert jacobian.shape == (53, 3, 5)
    for k, unit in enumerate(np.eye(3)):
        trace, bounds = expected_passes(net, X, output_grad=np.tile(unit, (53, 1)))
        assert_within(jacobian[:, k], trace.dA[0], bounds.dA[0], f"row {k}")
        assert_within(net.jacobian(X[4])[k], trace.dA[0][4], bounds.dA[0][4], "one sample")


@pytest.mark.one_gpu_path
@pytest.mark.parametrize(
    ("hidden", "output", "loss"),
    [(hidden, *ENDINGS[i % len(ENDINGS)]) for i, hidden in enumerate(reference.ACTIVATIONS)],
)
def test_gradients_match_finite_differences(device, hidden, output, loss):
    net = network([2, 3, 2], hidden, output, loss, dtype="float64", device=device)
    X, y = data_for(net, 5)
    grads = net.backward(net.forward(X), y)
    h = epsilon("float64") ** (1 / 3)  # balances truncation and rounding, each about h^2
    for weights, gradient in ((net.W, grads.dW), (net.b, grads.db)):
        for l, centre in dict(weights).items():
            estimate = np.empty(centre.shape)
            for index in np.ndindex(centre.shape):
                nudge = np.zeros(centre.shape)
                nudge[index] = h
                weights[l] = centre + nudge
                above = net.evaluate(X, y)
                weights[l] = centre - nudge
                estimate[index] = (above - net.evaluate(X, y)) / (2 * h)
            weights[l] = centre
            assert_within(gradient[l], estimate, 100 * h * h * (1 + abs(grads.loss)))


@pytest.mark.parametrize(
    ("loss", "y", "expected"), [("log_loss", [[0, 1]], 2e4), ("cross_entropy", [1], 2e4)]
)
def test_a_saturated_output_has_a_finite_loss_and_gradient(device, loss, y, expected):
    net = network([1, 2], loss=loss, device=device)
    net.W[1], net.b[1] = [[1e4], [-1e4]], [[0], [0]]
    grads = net.backward(net.forward([[1.0]]), y)
    assert grads.loss == net.evaluate([[1.0]], y) == net.train_step([[1.0]], y) == expected
    assert grads.dZ[1].tolist() == [[1, -1]]


@pytest.mark.one_gpu_path
def test_samples_as_columns_are_the_transposes(device):
    rows, columns = (
        network([4, 9, 3], "tanh", samples=samples, device=device)
        for samples in ("rows", "columns")
    )
    X, y = data_for(rows, 4)  # square, so a guess from the shape would go unnoticed
    by_row, by_column = rows.forward(X), columns.forward(X.T)
    row_grads, column_grads = rows.backward(by_row, y), columns.backward(by_column, y.T)
    for l in (1, 2):
        np.testing.assert_array_equal(by_column.Z[l], by_row.Z[l].T)
        np.testing.assert_array_equal(by_column.A[l], by_row.A[l].T)
        np.testing.assert_array_equal(column_grads.dZ[l], row_grads.dZ[l].T)
        np.testing.assert_array_equal(column_grads.dA[l - 1], row_grads.dA[l - 1].T)
        np.testing.assert_array_equal(column_grads.dW[l], row_grads.dW[l])
        np.testing.assert_array_equal(column_grads.db[l], row_grads.db[l])
    np.testing.assert_array_equal(columns.predict(X.T), rows.predict(X).T)
    np.testing.assert_array_equal(columns.jacobian(X.T), rows.jacobian(X))
    assert columns.fit(X.T, y.T, 2, 3) == rows.fit(X, y, 2, 3)
    np.testing.assert_array_equal(parameters(columns), parameters(rows))
