"""Networks and data for tests, and the comparisons of a network with the reference."""

import fastmlp
import numpy as np
import reference
import tolerances
from tolerances import assert_within

FLOATS = ["float32", "float64"]
PRECISIONS = [*FLOATS, "bfloat16"]


def normal(rng, *shape):
    """Values that float32 holds exactly, so that every precision starts from the same ones."""
    return rng.standard_normal(shape, np.float32)


def network(sizes, *args, **options):
    """A `fastmlp.Network` whose biases are not zero, so that a misplaced one shows."""
    net = fastmlp.Network(sizes, *args, **{"init": "lecun", **options})
    rng = np.random.default_rng(1)
    for l in net.b:
        net.b[l] = normal(rng, sizes[l], 1) / 4
    return net


def data_for(net, count, seed=2, soft_labels=False):
    """X and a y that suits the loss, with samples as rows."""
    rng, outputs = np.random.default_rng(seed), net.sizes[-1]
    X = normal(rng, count, net.sizes[0])
    if net.loss == "cross_entropy":
        if soft_labels:
            return X, rng.multinomial(16, np.full(outputs, 1 / outputs), count) / 16
        return X, rng.integers(outputs, size=count)
    if net.loss == "log_loss":
        return X, rng.integers(5, size=(count, outputs)) / 4
    if net.loss == "poisson":
        return X, rng.poisson(2, (count, outputs))
    return X, normal(rng, count, outputs)


def parameters(net):
    """Every W and b of a network or its reference, in one vector."""
    return np.concatenate([part.ravel() for part in (*net.W.values(), *net.b.values())])


def expected_passes(net, X, y=None, weight=None, stream=None, output_grad=None):
    """The reference's trace for a network, and a trace of bounds."""
    oracle = reference.Network.like(net)
    trace = oracle.forward(X, stream)
    if y is not None or output_grad is not None:
        oracle.backward(trace, y, None if weight is None else weight / weight.mean(), output_grad)
    return trace, tolerances.of_passes(oracle, trace, net.dtype)


def assert_fields(result, trace, bounds, *names):
    for name in names:
        actual, expected = getattr(result, name), getattr(trace, name)
        assert sorted(actual) == sorted(expected)
        for l in expected:
            assert_within(actual[l], expected[l], getattr(bounds, name)[l], f"{name}[{l}]")


def check_passes(net, X, y, weight=None):
    """Every value that `forward` and `backward` give, for a network with seed 0."""
    trace, bounds = expected_passes(net, X, y, weight, (0, net.steps))
    cache = net.forward(X, training=True)
    assert_fields(cache, trace, bounds, "Z", "A")
    grads = net.backward(cache, y, sample_weight=weight)
    assert_within(grads.loss, trace.loss, bounds.loss, "the loss")
    assert_fields(grads, trace, bounds, "dZ", "dA", "dW", "db")


def check_prediction(net, X, y, weight=None):
    trace, bounds = expected_passes(net, X, y, weight)
    L = len(net.W)
    assert_within(net.predict(X), trace.A[L], bounds.A[L], "predict")
    assert_within(net.evaluate(X, y, weight), trace.loss, bounds.loss, "evaluate")


def check_train_step(net, X, y, weight=None):
    """The gradient of the fused step, read from how far plain SGD moves the weights."""
    trace, bounds = expected_passes(net, X, y, weight, (0, net.steps))
    before, rate = reference.Network.like(net), 16.0  # so that the move dwarfs W's own rounding
    net.optimizer = fastmlp.SGD(rate)
    assert_within(net.train_step(X, y, weight), trace.loss, bounds.loss, "the loss")
    for name in ("W", "b"):
        for l, old in getattr(before, name).items():
            expected, bound = getattr(trace, f"d{name}")[l], getattr(bounds, f"d{name}")[l]
            bound = bound + tolerances.epsilon(net.dtype) * (np.abs(old) / rate + np.abs(expected))
            assert_within((old - getattr(net, name)[l]) / rate, expected, bound, f"d{name}[{l}]")


def check_everything(net, X, y, weight=None):
    check_passes(net, X, y, weight)
    check_prediction(net, X, y, weight)
    check_train_step(net, X, y, weight)
