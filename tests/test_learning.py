"""Networks learn real things."""

import fastmlp
import numpy as np
import pytest
from sklearn.datasets import load_digits

COURSE_LOSSES = {0: 0.693048, 1000: 0.288083, 2000: 0.254385, 5000: 0.222644}
SIXTH_DECIMAL = 0.5e-6


def course_exercise(device, dtype):
    """The published planar flower, and its 2-4-1 network."""
    random, petals = np.random.RandomState(1), []
    for j in (0, 1):
        t = np.linspace(3.12 * j, 3.12 * (j + 1), 200) + 0.2 * random.randn(200)
        r = 4 * np.sin(4 * t) + 0.2 * random.randn(200)
        petals.append([r * np.sin(t), r * np.cos(t)])
    options = {"optimizer": fastmlp.SGD(1.2), "samples": "columns", "dtype": dtype}
    net = fastmlp.Network([2, 4, 1], "tanh", "sigmoid", device=device, **options)
    random = np.random.RandomState(2)
    net.W[1], net.W[2] = 0.01 * random.randn(4, 2), 0.01 * random.randn(1, 4)
    return net, np.hstack(petals), np.repeat([[0, 1]], 200, axis=1)


@pytest.mark.no_sim
def test_the_course_exercise_gives_its_published_losses(device):
    net, X, Y = course_exercise(device, "float64")
    losses = net.fit(X, Y, epochs=5001, batch_size=None).loss
    assert {i: losses[i] for i in COURSE_LOSSES} == pytest.approx(COURSE_LOSSES, abs=SIXTH_DECIMAL)


def test_the_course_exercise_by_hand():
    net, X, Y = course_exercise("cpu", "float64")
    for _ in range(1000):
        net.step(net.backward(net.forward(X), Y))
    assert net.evaluate(X, Y) == pytest.approx(COURSE_LOSSES[1000], abs=SIXTH_DECIMAL)


@pytest.mark.no_sim
def test_bfloat16_learns_digits_within_half_a_point_of_float32(device):
    X, y = load_digits(return_X_y=True)
    X, held = X / 16, np.arange(len(X)) % 3 == 0

    def accuracy(dtype, seed):
        net = fastmlp.Network([64, 64, 10], output="softmax", dtype=dtype, device=device, seed=seed)
        net.optimizer = fastmlp.Adam(5e-3)
        net.fit(X[~held], y[~held], epochs=30, batch_size=64)
        return np.mean(net.predict(X[held]).argmax(axis=1) == y[held])

    single, brain = (np.mean([accuracy(d, s) for s in range(3)]) for d in ("float32", "bfloat16"))
    assert single > 0.96
    assert brain == pytest.approx(single, abs=0.005)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_exclusive_or(device, dtype):
    X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    net = fastmlp.Network([2, 8, 1], "tanh", "sigmoid", dtype=dtype, device=device)
    net.optimizer = fastmlp.Adam(0.2)
    net.fit(X, y, epochs=40)
    assert net.predict(X).round().tolist() == y
