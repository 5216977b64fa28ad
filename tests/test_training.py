"""Runs of steps against the reference: batches, shuffles, optimizers, schedules and dropout."""

import fastmlp
import numpy as np
import pytest
import reference
from cases import (
    FLOATS,
    OPTIMIZERS,
    PRECISIONS,
    assert_same,
    assert_trained_alike,
    check_everything,
    check_fit,
    data_for,
    network,
    parameters,
    reference_optimizer,
    shuffles,
)
from fastmlp import training


def small(device, optimizer="adam", **options):
    options = {"optimizer": OPTIMIZERS[optimizer], "device": device, **options}
    return network([5, 18, 3], "tanh", "softmax", **options)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_each_optimizer(device, dtype, optimizer):
    net = small(device, optimizer, dtype=dtype)
    check_fit(net, *data_for(net, 23), 2, 10)


@pytest.mark.cpu_variants
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("optimizer", ["nesterov-l2", "adam", "adam-clipped-l2"])
def test_everything_at_once(device, rng, dtype, optimizer):
    options = {"optimizer": OPTIMIZERS[optimizer], "dropout": 0.25, "seed": 7, "dtype": dtype}
    net = network([11, 70, 19, 3], ["gelu", "tanh"], "softmax", device=device, **options)
    weight = rng.integers(4, size=113)
    check_fit(net, *data_for(net, 113), 2, 55, weight=weight, sample_weight=weight, seed=7)


@pytest.mark.parametrize(
    ("count", "batch_size", "shuffle"),
    [(1, 1, True), (4, 1, True), (12, 4, True), (13, 4, False), (9, None, True), (9, 10**6, True)],
)
def test_batching(device, count, batch_size, shuffle):
    net = small(device, "momentum")
    check_fit(net, *data_for(net, count), 3, batch_size, shuffle=shuffle)


@pytest.mark.cpu_variants
@pytest.mark.parametrize("dtype", PRECISIONS)
def test_every_call_sees_the_weights_that_the_last_one_left(device, dtype):
    """Back ends keep transposed and rounded copies of W, which must not go stale."""
    net = network([6, 20, 17, 3], "tanh", optimizer=OPTIMIZERS["adam"], dtype=dtype, device=device)
    X, y = data_for(net, 20)
    net.jacobian(X)
    net.fit(X, y, 1, 8)
    check_everything(net, X, y / 16)
    net.W[2] = net.W[2] / 2
    net.optimizer = OPTIMIZERS["momentum"]
    net.step(net.backward(net.forward(X), y))
    check_everything(net, X, y)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("optimizer", ["nesterov-l2", "adam-clipped-l2", "adamw-scheduled"])
def test_fit_train_step_and_steps_by_hand_are_one_training(device, dtype, optimizer):
    net = small(device, optimizer, dropout=0.2, dtype=dtype)
    X, y = data_for(net, 14)
    oracle = reference.Network.like(net)
    expected = reference.fit(oracle, reference_optimizer(net.optimizer), X, y, 6, 14)
    losses = []
    for _ in range(2):
        losses += net.fit(X, y, 1, None).loss
        grads = net.backward(net.forward(X, training=True), y)
        net.step(grads)
        losses += [grads.loss, net.train_step(X, y)]
    assert net.steps == 6
    assert_trained_alike(net, oracle, losses, expected)


@pytest.mark.cpu_variants
@pytest.mark.parametrize("dtype", PRECISIONS)
def test_the_same_bits_however_the_steps_fall_into_calls(device, monkeypatch, dtype):
    whole, resumed, paced = (small(device, dropout=0.2, dtype=dtype) for _ in range(3))
    X, y = data_for(whole, 50)
    losses = whole.fit(X, y, 3, 20).loss
    assert resumed.fit(X, y, 1, 20).loss + resumed.fit(X, y, 2, 20).loss == losses
    monkeypatch.setattr(training.Pace, "MOST_STEPS", 2)
    assert paced.fit(X, y, 3, 20).loss == losses
    assert_same(resumed, whole)
    assert_same(paced, whole)


@pytest.mark.no_sim
@pytest.mark.parametrize(("sizes", "batch_size"), [([32, 64, 64, 3], 4096), ([300, 500, 10], 64)])
def test_the_same_seed_gives_the_same_bits_on_large_work(device, sizes, batch_size):
    first, second, other = (fastmlp.Network(sizes, seed=seed, device=device) for seed in (1, 1, 2))
    X, y = data_for(first, 3 * batch_size + 5)
    assert first.fit(X, y, 2, batch_size) == second.fit(X, y, 2, batch_size)
    assert_same(first, second)
    assert other.fit(X, y, 2, batch_size) != first.fit(X, y, 2, batch_size)


def test_a_new_optimizer_keeps_the_moments_only_of_its_own_kind(device):
    net = small(device, "adam")
    X, y = data_for(net, 9)
    oracle, moments = reference.Network.like(net), {}
    for name, keeps in (("adam", 0), ("adamw-scheduled", 1), ("momentum", 0), ("adam", 0)):
        net.optimizer, rule = OPTIMIZERS[name], reference_optimizer(OPTIMIZERS[name])
        moments = rule.moments = moments if keeps else {}
        expected = reference.fit(oracle, rule, X, y, 2, 9, step=net.steps)
        assert_trained_alike(net, oracle, net.fit(X, y, 2, None).loss, expected)


def test_step_uses_gradients_that_the_user_has_changed(device):
    net = small(device, "sgd")
    X, y = data_for(net, 9)
    before, grads = reference.Network.like(net), net.backward(net.forward(X), y)
    grads.dW[1][...] = 0
    grads.db[2] = np.ones((3, 1))
    net.step(grads)
    np.testing.assert_array_equal(net.W[1], before.W[1])
    np.testing.assert_array_equal(net.b[2], np.float32(before.b[2]) - np.float32(0.1))


def test_no_epochs_change_nothing(device):
    net = small(device)
    assert net.fit(*data_for(net, 9), epochs=0).loss == []
    assert_same(net, small(device))


def test_schedules():
    cosine = fastmlp.Cosine(1.0, steps=4, final=0.2)
    assert [cosine(step) for step in (0, 2, 4, 99)] == pytest.approx([1, 0.6, 0.2, 0.2])
    assert [fastmlp.Warmup(0.8, 4)(step) for step in (0, 1, 3, 99)] == [0.2, 0.4, 0.8, 0.8]
    both = fastmlp.Warmup(cosine, 2)
    assert [both(step) for step in (0, 1, 2, 4, 6)] == pytest.approx([0.5, 1, 1, 0.6, 0.2])


@pytest.mark.parametrize("count", [1, 2, 3, 15, 16, 17, 63, 64, 65, 1000, 4097, 100_003])
def test_a_shuffle_visits_each_sample_once(count):
    np.testing.assert_array_equal(np.sort(shuffles(count)(5)), np.arange(count))


@pytest.mark.parametrize("count", [5, 40])
def test_a_shuffle_favours_no_place_and_no_neighbour(count):
    orders = np.array([shuffles(count)(step) for step in range(100 * count)])
    places, neighbours = np.zeros((2, count, count))
    np.add.at(places, (orders, np.arange(count)), 1)
    np.add.at(neighbours, (orders[:, :-1], orders[:, 1:]), 1)
    for counts in (places.ravel(), neighbours[~np.eye(count, dtype=bool)]):
        chi_squared = ((counts - counts.mean()) ** 2 / counts.mean()).sum()
        assert chi_squared < counts.size + 5 * np.sqrt(2 * counts.size)


def test_dropout_masks_are_fair_independent_and_only_for_training(device):
    net = fastmlp.Network([1, 64, 64, 1], "exp", init=0, dropout=0.25, device=device)  # A is 1
    X = np.ones((64, 1))
    assert (net.forward(X).A[2] == 1).all()
    caches = [net.forward(X, training=True) for _ in range(2)]
    net.train_step(X, X)
    net.W[2], net.b[1] = np.zeros((64, 64)), np.zeros((64, 1))
    first, again, later = *caches, net.forward(X, training=True)
    assert set(np.unique(first.A[1])) == {0, np.float32(4 / 3)}
    kept = first.A[1] > 0
    others = [first.A[2], again.A[1], later.A[1], np.roll(kept, 1, 0), np.roll(kept, 1, 1)]
    five_sigma = 5 * 0.5 / np.sqrt(kept.size)
    assert kept.mean() == pytest.approx(0.75, abs=five_sigma)
    for other in others:
        assert (kept & (other > 0)).mean() == pytest.approx(0.75**2, abs=five_sigma)


@pytest.mark.parametrize("dtype", PRECISIONS)
@pytest.mark.parametrize("call", ["fit", "train_step", "by hand"])
def test_divergence_is_reported_and_leaves_finite_weights(device, dtype, call):
    net = network([3, 8, 1], "identity", optimizer=fastmlp.SGD(1e6), dtype=dtype, device=device)
    X, y = data_for(net, 10)
    calls = {
        "fit": lambda: net.fit(X, y, 5, 4),
        "train_step": lambda: net.train_step(X, y),
        "by hand": lambda: net.step(net.backward(net.forward(X), y)),
    }
    with pytest.raises(fastmlp.DivergenceError, match=r"lower learning rate.*standardize=True"):
        [calls[call]() for _ in range(20)]
    assert np.isfinite(parameters(net)).all()


@pytest.mark.cpu_variants
@pytest.mark.parametrize("optimizer", [fastmlp.SGD(1e30, 0.9), fastmlp.SGD(1e39), fastmlp.Adam()])
def test_an_update_that_overflows_leaves_a_network_that_can_go_on(device, optimizer):
    net = network([2, 70], loss="mae", optimizer=optimizer, device=device)
    with pytest.raises(fastmlp.DivergenceError):
        net.fit(np.full((3, 2), 1e25), np.zeros((3, 70)))
    assert np.isfinite(parameters(net)).all()
    net.W[1], net.b[1], net.optimizer = np.ones((70, 2)), np.ones((70, 1)), fastmlp.Adam()
    assert np.isfinite(net.fit(*data_for(net, 3), epochs=2).loss).all()


def test_an_overflow_in_one_backward_pass_does_not_spoil_another(device):
    net = fastmlp.Network([3, 5, 2], init=10.0, device=device)
    cache = net.forward(np.ones((4, 3)))
    good = net.backward(cache, np.zeros((4, 2)))
    with np.errstate(all="ignore"):
        net.backward(cache, output_grad=np.full((4, 2), 3e38))
    net.step(good)
    assert net.steps == 1


def test_a_tiny_epsilon_leaves_weights_without_a_gradient_alone(device):
    net = fastmlp.Network([2, 1], optimizer=fastmlp.Adam(eps=1e-45), device=device)
    before = net.W[1]
    net.train_step([[1.0, 0.0]], [5.0])
    assert net.W[1][0, 0] != before[0, 0]
    assert net.W[1][0, 1] == before[0, 1]
