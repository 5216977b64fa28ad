"""Random shapes, strides, architectures and arguments."""

import contextlib

import fastmlp
import numpy as np
import pytest
import reference
from cases import (
    OPTIMIZERS,
    PRECISIONS,
    check_everything,
    check_fit,
    data_for,
    network,
    normal,
    parameters,
)
from fastmlp import kernels
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from tolerances import assert_within, epsilon, product_error

widths = st.integers(1, 70)
# exp stays out of hidden layers, where a few in a row overflow.
hidden_names = st.sampled_from([name for name in reference.ACTIVATIONS if name != "exp"])
endings = st.one_of(
    st.tuples(st.none(), st.sampled_from(reference.LOSSES)),
    st.tuples(hidden_names | st.just("softmax"), st.sampled_from(["mse", "mae", "huber"])),
)


@st.composite
def architectures(draw, hidden=hidden_names, endings=endings):
    """The positional arguments of a network, and its dropout."""
    sizes = draw(st.lists(widths, min_size=2, max_size=5))
    output, loss = draw(endings)
    if output == "softmax" or loss == "cross_entropy":
        sizes[-1] += 1
    activation = [draw(hidden) for _ in sizes[2:]]
    return (sizes, activation, output, loss), draw(st.sampled_from([0, 0.4]))


@st.composite
def layouts(draw):
    """A function that gives an array new strides, with NaN or zero in every gap."""
    steps = [draw(st.sampled_from([1, -1, 2, -3])) for _ in range(2)]
    margin, order = draw(st.integers(0, 3)), draw(st.sampled_from("CF"))

    def lay_out(array):
        shape = [n * abs(step) + margin for n, step in zip(array.shape, steps, strict=False)]
        canvas = np.full(shape, np.nan if array.dtype.kind == "f" else 0, array.dtype, order)
        view = canvas[(slice(margin, None),) * array.ndim]
        view = view[tuple(slice(None, None, step) for step in steps[: array.ndim])]
        view[...] = array
        return view

    return lay_out


@pytest.mark.cpu_variants
@given(architectures(), st.sampled_from(PRECISIONS), st.integers(1, 130), layouts(), st.booleans())
def test_any_network(device, architecture, dtype, count, lay_out, weighted):
    net = network(*architecture[0], dropout=architecture[1], dtype=dtype, device=device)
    X, y = data_for(net, count)
    weight = lay_out(1.0 + np.arange(count) % 3) if weighted else None
    check_everything(net, lay_out(X), lay_out(y), weight)


@pytest.mark.cpu_variants
@settings(max_examples=12)
@given(
    architectures(st.sampled_from(["tanh", "silu"]), st.just((None, "cross_entropy"))),
    st.sampled_from(["sgd", "momentum", "clipped-l2"]),
    st.tuples(st.integers(1, 4), st.integers(8, 60), st.integers(0, 59)),
    st.booleans(),
    layouts(),
)
def test_any_fit(device, architecture, optimizer, batching, shuffle, lay_out):
    net = network(*architecture[0], dropout=architecture[1], device=device)
    net.optimizer = OPTIMIZERS[optimizer]
    batches, size, short = batching
    X, y = map(lay_out, data_for(net, batches * size - short % size))
    check_fit(net, X, y, 2, size, shuffle=shuffle)


@pytest.mark.cpu_variants
@pytest.mark.one_gpu_path
@settings(max_examples=40)
@given(st.tuples(*[st.integers(0, 150)] * 3), st.sampled_from(PRECISIONS), *[layouts()] * 3)
def test_any_product(device, shape, dtype, left, right, result):
    (m, k, n), rng, bfloat16 = shape, np.random.default_rng(0), dtype == "bfloat16"
    A, B = (normal(rng, *s).astype("float32" if bfloat16 else dtype) for s in ((m, k), (k, n)))
    out = result(np.full((m, n), np.nan, A.dtype))
    kernels.matmul(left(A), right(B), bfloat16=bfloat16, out=out, device=device)
    assert_within(out, reference.product(A, B, bfloat16), product_error(A, B, epsilon(dtype)))


anything = st.one_of(
    arrays.arrays(arrays.scalar_dtypes(), arrays.array_shapes(min_dims=0, min_side=0, max_side=3)),
    arrays.arrays(arrays.floating_dtypes() | arrays.integer_dtypes(), st.sampled_from([(2, 2), 2])),
    st.recursive(
        st.none() | st.floats() | st.integers() | st.text(max_size=2), st.lists, max_leaves=4
    ),
)
CLEAR_ERRORS = (ValueError, TypeError, fastmlp.DivergenceError)


@pytest.mark.no_sim
@pytest.mark.one_gpu_path
@pytest.mark.filterwarnings("error")
@settings(max_examples=200)
@given(anything, anything, st.sampled_from(reference.LOSSES), st.booleans())
def test_any_arguments_give_a_result_or_a_clear_error(device, a, b, loss, standardize):
    net = fastmlp.Network([2, 3, 2], loss=loss, standardize=standardize, device=device)
    X, y = data_for(net, 2)
    calls = [
        lambda: net.fit(a, b, 1),
        lambda: net.fit(a, y, 1),
        lambda: net.fit(X, b, 1),
        lambda: net.fit(X, y, 1, sample_weight=a),
        lambda: net.fit(X, y, 1, validation=a),
        lambda: net.fit(X, y, 1, class_weight=a),
        lambda: net.train_step(a, y),
        lambda: net.predict(a),
        lambda: net.jacobian(a),
        lambda: net.step(net.backward(net.forward(X), output_grad=a)),
        lambda: kernels.dense(a, X, b, device=device),
        lambda: kernels.activation("sin", a, out=b, device=device),
        lambda: kernels.bias_grad(a, device=device),
        lambda: kernels.loss(loss, a, b, device=device),
        lambda: kernels.update(fastmlp.Adam(), a, b, device=device),
    ]
    for call in calls:
        with contextlib.suppress(*CLEAR_ERRORS):
            call()
    assert np.isfinite(parameters(net)).all()
