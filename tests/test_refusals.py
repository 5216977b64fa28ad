"""Bad input gets an error that names the argument and the cause, and no weight changes."""

import fastmlp
import numpy as np
import pytest
import reference
from cases import assert_same, data_for, network
from fastmlp import SGD, Adam, AdamW, Network, kernels

INF, NAN = np.inf, np.nan
ONES = np.ones((4, 3), np.float32)


def spoilt(array, index, value):
    array = array.astype(float)
    array[index] = value
    return array


def calls_with_targets(net):
    return [
        lambda X, y, **options: net.fit(X, y, 1, 8, shuffle=False, **options),
        net.evaluate,
        net.train_step,
        lambda X, y, **options: net.backward(net.forward(X), y, **options),
    ]


def assert_refused(net, error, message, X, y, **options):
    """By every call that takes targets; and the network then trains as if nothing had happened."""
    twin = net.copy()
    for call in calls_with_targets(net):
        with pytest.raises(error, match=message):
            call(X, y, **options)
    assert net.train_step(*data_for(net, 5)) == twin.train_step(*data_for(net, 5))
    assert_same(net, twin)


@pytest.mark.cpu_variants
@pytest.mark.parametrize(
    ("value", "cause"), [(NAN, "NaN"), (-INF, "-inf"), (1e39, "1e.39: it overflows float32")]
)
def test_a_value_that_is_not_finite_is_found_wherever_it_is(device, value, cause):
    net = network([19, 8, 2], device=device)
    X, y = data_for(net, 70)
    for row, column in ((0, 0), (69, 18)):
        bad, message = spoilt(X, (row, column), value), rf"X\[{row}, {column}\] is {cause}"
        if value != 1e39 and row:
            bad = bad.astype(np.float32)
        assert_refused(net, ValueError, message, bad, y)
        for call in (net.predict, net.jacobian):
            with pytest.raises(ValueError, match=message):
                call(bad)
    assert_refused(net, ValueError, rf"y\[68, 1\] is {cause}", X, spoilt(y, np.s_[68:, 1], value))


@pytest.mark.parametrize(
    ("loss", "index", "value", "message"),
    [
        ("cross_entropy", 9, 1.5, r"y\[9\] is 1.5.*fractional"),
        ("cross_entropy", 9, 3, r"y\[9\] is 3.*\[0, 2\]"),
        ("cross_entropy", 9, -1, r"y\[9\] is -1.*\[0, 2\]"),
        ("cross_entropy", 9, 2.0**32, r"y\[9\] is 4294967296.*\[0, 2\]"),
        ("cross_entropy", 9, 1 + 1e-12, r"y\[9\] is 1.0+1.*fractional"),
        ("cross_entropy", 9, NAN, r"y\[9\] is NaN"),
        ("cross_entropy", np.s_[9, :], 0.3, "sample 9 of y sums to 0.9.*sum to 1"),
        ("cross_entropy", np.s_[9, :], [1.5, -0.5, 0], r"y\[9, 0\] is 1.5.*\[0, 1\]"),
        ("log_loss", (9, 2), 2, r"y\[9, 2\] is 2.*\[0, 1\]"),
        ("log_loss", (9, 2), -1, r"y\[9, 2\] is -1.*\[0, 1\]"),
        ("poisson", (9, 2), -1, r"y\[9, 2\] is -1.*negative"),
    ],
)
def test_targets_outside_the_domain_of_the_loss(device, loss, index, value, message):
    net = network([2, 4, 3], loss=loss, device=device)
    X, y = data_for(net, 10, soft_labels=isinstance(index, tuple))
    assert_refused(net, ValueError, message, X, spoilt(y, index, value))


X4, Y4 = np.ones((4, 2)), np.array([0, 1, 2, 0])
BAD_DATA = [
    (np.ma.masked_equal(np.eye(4, 2), 0), Y4, None, ValueError, r"X has masked.*\(0, 1\)"),
    (
        list(np.ma.masked_equal(np.eye(4, 2, -1), 1)),
        Y4,
        None,
        ValueError,
        r"X has masked.*\(1, 0\)",
    ),
    (X4, list(np.ma.masked_equal(Y4, 2)), None, ValueError, r"y has masked.*\(2,\)"),
    (X4, np.ma.masked_equal(Y4, 2), None, ValueError, r"y has masked.*\(2,\)"),
    (X4 * 1j, Y4, None, TypeError, "X is complex"),
    (X4, Y4 + 0j, None, TypeError, "y is complex"),
    (X4, list("abca"), None, TypeError, r"y .*strings.*MLPClassifier"),
    (X4, np.array(list("0120"), object), None, TypeError, r"y .*strings.*MLPClassifier"),
    (X4.astype("M8[s]"), Y4, None, TypeError, "X must hold real numbers.*datetime"),
    ([[1, 2], [3, None]], [0, 1], None, ValueError, r"X has missing.*\(1, 1\)"),
    ([[1, 2], [3]], [0, 1], None, ValueError, "X is not a rectangular"),
    ([[1, 10**400]], [0], None, ValueError, "X .*overflows"),
    (None, Y4, None, TypeError, "X must hold real numbers"),
    ({"a": 1}, Y4, None, TypeError, "X must hold real numbers"),
    (X4, Y4[:3], None, ValueError, "X and y differ in length: 4 and 3"),
    (X4, np.eye(3), None, ValueError, r"y must have shape \(4, 3\)"),
    (X4, np.eye(5, 3), None, ValueError, "differ in length: 4 and 5"),
    (X4, Y4[:, None], None, ValueError, r"Class indices must be flat, of shape \(4,\)"),
    (X4[:0], Y4[:0], None, ValueError, "no samples"),
    (X4.T, Y4, None, ValueError, r"X must have shape \(m, 2\); got \(2, 4\).*samples='columns'"),
    (X4[0], Y4[:1], None, ValueError, r"X must have shape \(m, 2\); got \(2,\)"),
    (X4[None], Y4, None, ValueError, r"X must have shape \(m, 2\); got \(1, 4, 2\)"),
    (X4, Y4, [1, 1, -1, 1], ValueError, r"sample_weight\[2\] is -1.*negative"),
    (X4, Y4, [1, NAN, INF, 1], ValueError, r"sample_weight\[1\] is NaN"),
    (X4, Y4, [0, 0, 0, 0], ValueError, "sample_weight.*all zero"),
    (X4, Y4, [1, 1], ValueError, r"sample_weight must have shape \(4,\)"),
]


@pytest.mark.parametrize(("X", "y", "weight", "error", "message"), BAD_DATA, ids=lambda _: "")
def test_data_of_the_wrong_kind_or_shape(X, y, weight, error, message):
    assert_refused(network([2, 3], output="softmax"), error, message, X, y, sample_weight=weight)


def test_errors_speak_in_the_orientation_of_the_network():
    net = network([2, 3], samples="columns")
    with pytest.raises(ValueError, match=r"shape \(2, m\); got \(4, 2\).*samples='rows'"):
        net.predict(X4)
    with pytest.raises(ValueError, match=r"X\[1, 3\] is NaN"):
        net.predict(spoilt(X4.T, (1, 3), NAN))
    with pytest.raises(ValueError, match=r"X\[1\] is inf"):
        net.predict([0, INF])


def test_the_first_bad_value_of_a_long_array_is_the_one_reported():
    X = np.zeros((200_000, 2), np.float32)
    X[150_000, 1], X[150_001, 0] = INF, NAN
    with pytest.raises(ValueError, match=r"X\[150000, 1\] is inf"):
        network([2, 3]).predict(X)


@pytest.mark.parametrize("name", ["relu", "tanh", "sigmoid", "gelu", "elu"])
def test_a_nan_that_arises_inside_never_becomes_a_plausible_prediction(device, name):
    net = network([1, 2, 1, 1], ["identity", name], device=device)
    net.W[1], net.W[2] = [[1e30], [1e30]], [[1, -1]]  # inf - inf
    assert np.isnan(net.predict([1e30])).all()
    assert np.isnan(net.evaluate([[1e30]], [0]))
    with pytest.raises(fastmlp.DivergenceError):
        net.train_step([[1e30]], [0])


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"epochs": -1}, ValueError, "epochs must be at least 0"),
        ({"epochs": 2.5}, TypeError, "epochs must be an integer"),
        ({"batch_size": 0}, ValueError, "batch_size must be at least 1"),
        ({"batch_size": 2**70}, ValueError, "batch_size must be at most"),
        ({"shuffle": "no"}, TypeError, "shuffle must be True or False"),
        ({"patience": 2}, ValueError, "patience.*needs validation"),
        ({"patience": 0, "validation": 0.5}, ValueError, "patience must be at least 1"),
        ({"callback": 3}, TypeError, "callback must be a function"),
        ({"validation": 1.0}, ValueError, "validation.*below 1"),
        ({"validation": 0.95}, ValueError, "validation.*leaves none"),
        ({"validation": (X4,)}, ValueError, r"validation must be \(X, y\)"),
        ({"validation": (X4 * NAN, Y4)}, ValueError, r"validation X\[0, 0\] is NaN"),
        ({"validation": (X4, Y4 + 1)}, ValueError, r"validation y\[2\] is 3"),
        ({"validation": (X4[:0], Y4[:0])}, ValueError, "validation X is empty"),
        ({"class_weight": "balance"}, ValueError, "class_weight.*one of balanced"),
        ({"class_weight": {3: 1}}, ValueError, "class_weight has the key 3"),
        ({"class_weight": {0: -1}}, ValueError, r"class_weight\[0\] must be at least 0"),
        ({"class_weight": {0: NAN}}, ValueError, r"class_weight\[0\].*finite"),
    ],
)
def test_bad_options_of_fit(options, error, message):
    net, twin = (network([2, 3], output="softmax", standardize=True) for _ in range(2))
    with pytest.raises(error, match=message):
        net.fit(X4, Y4, **options)
    assert_same(net, twin)
    np.testing.assert_array_equal(net.predict(X4), twin.predict(X4))  # no scaling was learnt


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"sizes": [3]}, ValueError, "sizes must give at least"),
        ({"sizes": 3}, TypeError, "sizes must be a list"),
        ({"sizes": [3, 0, 1]}, ValueError, r"sizes\[1\] must be at least 1"),
        ({"sizes": [3, 2.5]}, TypeError, r"sizes\[1\] must be an integer"),
        ({"sizes": [3, 2**40]}, ValueError, r"sizes\[1\] must be at most"),
        ({"sizes": [1] * 5000}, ValueError, "sizes.*limit"),
        ({"sizes": [2**24] * 3}, MemoryError, "sizes.*GiB"),
        ({"activation": "rleu"}, ValueError, "activation.*" + ", ".join(reference.ACTIVATIONS)),
        ({"activation": "softmax"}, ValueError, "activation must be one of"),
        ({"activation": np.tanh}, TypeError, "activation must be one of"),
        ({"activation": ["relu"] * 2}, ValueError, "activation.*1 hidden"),
        ({"output": "linear"}, ValueError, "output must be one of identity.*softmax"),
        ({"loss": "l2"}, ValueError, "loss must be one of " + ", ".join(reference.LOSSES)),
        ({"output": "tanh", "loss": "log_loss"}, ValueError, "needs output='sigmoid'"),
        ({"output": "sigmoid", "loss": "cross_entropy"}, ValueError, "needs output='softmax'"),
        ({"output": "identity", "loss": "poisson"}, ValueError, "needs output='exp'"),
        ({"sizes": [3, 1], "output": "softmax"}, ValueError, "softmax over one output"),
        ({"optimizer": "adam"}, TypeError, "optimizer must be"),
        ({"optimizer": Adam}, TypeError, "optimizer must be"),
        ({"init": "xavier"}, ValueError, "init must be one of auto, he, glorot"),
        ({"init": NAN}, ValueError, "init must be"),
        ({"omega": 0}, ValueError, "omega must be above 0"),
        ({"dropout": 1}, ValueError, "dropout.*below 1"),
        ({"dtype": "float16"}, ValueError, "dtype must be one of float32, float64, bfloat16"),
        ({"dtype": int}, ValueError, "dtype must be one of"),
        ({"device": "gpu"}, ValueError, "device must be one of auto, cpu, cuda"),
        ({"device": 0}, TypeError, "device must be one of"),
        ({"device": "cuda:99"}, RuntimeError, "device='cuda:99'"),
        ({"samples": "cols"}, ValueError, "samples must be one of rows, columns"),
        ({"seed": -1}, ValueError, "seed must be at least 0"),
        ({"standardize": "yes"}, TypeError, "standardize must be True or False"),
    ],
)
def test_bad_arguments_of_a_network(options, error, message):
    with pytest.raises(error, match=message):
        Network(**{"sizes": [3, 4, 2], **options})


MISUSES = {
    "lr must be at least 0": lambda _: SGD(-1),
    "lr must be at least 0 and finite": lambda _: Adam(NAN),
    "momentum.*below 1": lambda _: SGD(0.1, momentum=1),
    "betas.*below 1": lambda _: Adam(betas=(0.9, 1)),
    "betas must be two": lambda _: Adam(betas=0.9),
    "eps must be above 0": lambda _: Adam(eps=0),
    "l2 must be": lambda _: Adam(l2=-1),
    "clip_norm must be above 0": lambda _: Adam(clip_norm=0),
    "weight_decay must be": lambda _: AdamW(weight_decay=-1),
    "steps must be at least 1": lambda _: fastmlp.Cosine(0.1, 0),
    r"lr\(0\) must be": lambda _: Network([3, 3], optimizer=SGD(lambda _: NAN)).fit(ONES, ONES),
    r"fit\(X, y, epochs=0\)": lambda _: Network([3, 3], standardize=True).train_step(ONES, ONES),
    "class_weight needs a softmax": lambda net: net.fit(ONES, ONES, class_weight="balanced"),
    r"W\[1\] must have shape \(3, 3\)": lambda net: net.W.__setitem__(1, ONES),
    r"b\[1\] must have shape \(3, 1\)": lambda net: net.b.__setitem__(1, ONES[0]),
    r"W\[1\]\[0, 0\].*overflows": lambda net: net.W.__setitem__(1, 1e39 * np.eye(3)),
    "another network": lambda net: net.backward(net.copy().forward(ONES), ONES),
    r"output_grad\[0, 0\]": lambda net: net.backward(net.forward(ONES), output_grad=ONES * NAN),
    "output_grad must have": lambda net: net.backward(net.forward(ONES), output_grad=ONES[:2]),
    "grads are for sizes": lambda net: Network([3, 4]).step(net.backward(net.forward(ONES), ONES)),
    r"B must have shape \(3, 3\)": lambda _: kernels.matmul(ONES, ONES),
    "A must have two dimensions": lambda _: kernels.matmul(ONES[0], ONES.T),
    "flat b is ambiguous": lambda _: kernels.add_bias(ONES, ONES[0]),
    r"b must have shape \(4, 1\)": lambda _: kernels.dense(ONES, ONES.T, ONES[:1]),
    "name must be one of identity": lambda _: kernels.activation_grad("softmax", ONES),
    "axis must be at most 1": lambda _: kernels.bias_grad(ONES, axis=2),
    "dZ is empty": lambda _: kernels.bias_grad(ONES[:, :0]),
    r"Z\[1, 2\] is NaN": lambda _: kernels.softmax(spoilt(ONES, (1, 2), NAN)),
    r"Y\[1, 2\] is 2": lambda _: kernels.loss("log_loss", ONES, spoilt(ONES, (1, 2), 2)),
}


@pytest.mark.parametrize("message", MISUSES)
def test_other_bad_values(message):
    net = network([3, 3])
    with pytest.raises(ValueError, match=message):
        MISUSES[message](net)
    assert_same(net, network([3, 3]))


def test_steps_by_hand_in_the_wrong_order():
    net = network([3, 3])
    cache = net.forward(ONES)
    with pytest.raises(TypeError, match="cache must come from forward"):
        net.backward(ONES, ONES)
    with pytest.raises(TypeError, match="either y or output_grad"):
        net.backward(cache)
    with pytest.raises(TypeError, match="grads must come from backward"):
        net.step(cache)
    grads = net.backward(cache, ONES)
    grads.dW[1][2, 1] = NAN
    with pytest.raises(ValueError, match=r"grads.dW\[1\]\[2, 1\] is NaN"):
        net.step(grads)
    assert_same(net, network([3, 3]))


KERNELS_WITH_OUT = {
    "matmul": lambda Z, **options: kernels.matmul(Z, Z, **options),
    "dense": lambda Z, **options: kernels.dense(ONES[:3], ONES[:3], Z[:, :1], **options),
    "add_bias": lambda Z, **options: kernels.add_bias(Z, ONES[:1], **options),
    "activation": lambda Z, **options: kernels.activation("tanh", Z, **options),
    "activation_grad": lambda Z, **options: kernels.activation_grad("tanh", Z, **options),
    "softmax": kernels.softmax,
    "loss": lambda Z, **options: kernels.loss("mse", ONES[:3], Z, **options),
}


@pytest.mark.parametrize("kernel", KERNELS_WITH_OUT)
def test_a_bad_out(kernel):
    memory = np.ones((5, 3), np.float32)
    for out, error, message in [
        (np.empty((3, 4), np.float32), ValueError, r"out must have shape \(3, 3\)"),
        (np.empty((3, 3), np.int32), TypeError, "out must have dtype float32"),
        (memory[:3], ValueError, "out overlaps an input"),
        (memory[2:], ValueError, "out overlaps an input"),
        (np.broadcast_to(ONES[0], (3, 3)), ValueError, "out must be writeable"),
        ([[0.0] * 3] * 3, TypeError, "out must be a NumPy or GPU array"),
    ]:
        with pytest.raises(error, match=message):
            KERNELS_WITH_OUT[kernel](memory[:3], out=out)
    assert (memory == 1).all()


@pytest.mark.external
def test_results_past_memory():
    endless = np.broadcast_to(np.float32(1), (2**45, 3))
    net = network([3, 3])
    for call in (net.predict, net.forward, lambda A: kernels.matmul(A, ONES.T)):
        with pytest.raises(MemoryError):
            call(endless)
