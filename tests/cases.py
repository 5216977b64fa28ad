"""Networks and data for tests, and the comparisons of a network with the reference."""

from dataclasses import fields

import fastmlp
import numpy as np
import reference
import tolerances
from fastmlp import _cpu
from tolerances import assert_within

FLOATS = ["float32", "float64"]
PRECISIONS = [*FLOATS, "bfloat16"]
# Adam's eps is large, so that a gradient near zero does not magnify its own rounding.
OPTIMIZERS = {
    "sgd": fastmlp.SGD(0.1),
    "momentum": fastmlp.SGD(0.05, momentum=0.9),
    "nesterov-l2": fastmlp.SGD(0.05, momentum=0.8, nesterov=True, l2=0.1),
    "clipped-l2": fastmlp.SGD(0.2, clip_norm=0.3, l2=0.05),
    "never-clipped": fastmlp.SGD(0.1, clip_norm=1e4),
    "adam": fastmlp.Adam(0.02, betas=(0.8, 0.95), eps=0.01),
    "adam-clipped-l2": fastmlp.Adam(0.02, eps=0.01, clip_norm=0.3, l2=0.1),
    "adamw-scheduled": fastmlp.AdamW(lambda step: 0.05 / (1 + step), eps=0.01, weight_decay=0.5),
}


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


def reference_optimizer(optimizer):
    return reference.Optimizer(**{f.name: getattr(optimizer, f.name) for f in fields(optimizer)})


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


def shuffles(count, seed=0):
    """The order of the epoch that starts at a step. Its own tests show that it is a fair one."""
    return lambda step: _cpu.shuffled(count, seed, step, 0, count)


def assert_trained_alike(net, oracle, losses=(), expected_losses=()):
    tolerance = tolerances.of_training(net.dtype, net.steps)
    expected = parameters(oracle)
    assert_within(parameters(net), expected, tolerance * np.abs(expected).max(), "the weights")
    assert_within(losses, expected_losses, tolerance * np.abs(expected_losses), "the losses")


def check_fit(net, X, y, epochs, batch_size, *, weight=None, seed=0, **options):
    """A first `fit` with `options`, against the reference with the sample weights `weight`."""
    oracle, rule = reference.Network.like(net), reference_optimizer(net.optimizer)
    size = batch_size or len(X)
    order = shuffles(len(X), seed) if options.get("shuffle", True) and size < len(X) else None
    losses = reference.fit(oracle, rule, X, y, epochs, size, weight=weight, order=order, seed=seed)
    history = net.fit(X, y, epochs, batch_size, **options)
    assert net.steps == epochs * -(-len(X) // size)
    assert_trained_alike(net, oracle, history.loss, losses)


def assert_same(net, other):
    """The same bits."""
    assert net.steps == other.steps
    np.testing.assert_array_equal(parameters(net), parameters(other))
