"""A truncated, foreign, inconsistent or newer file gets an error that says which."""

import json
import pickle
import re
import tracemalloc

import numpy as np
import pytest
import safetensors.numpy
from fastmlp import Network
from hypothesis import given, settings
from hypothesis import strategies as st
from test_files import VERSION_1, header_of

GOOD = VERSION_1.read_bytes()
HEADER = header_of(VERSION_1)
VERDICTS = "is (truncated|not a fastmlp model|inconsistent|from a newer fastmlp)"
ABSENT = object()

json_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.just(10**400)
    | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["kind", "lr"]), inner)
    ),
    max_leaves=4,
)


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    path = tmp_path_factory.mktemp("files") / "model.safetensors"

    def load(content):
        path.unlink(missing_ok=True)
        path.write_bytes(content)
        return Network.load(path, device="cpu")

    return load


def changed(original, changes):
    return {key: value for key, value in (original | changes).items() if value is not ABSENT}


def edited(tensors=None, **header):
    metadata = {"fastmlp": json.dumps(changed(HEADER, header))}
    return safetensors.numpy.save(changed(safetensors.numpy.load(GOOD), tensors or {}), metadata)


def assert_refused_or_sound(load, content):
    try:
        net = load(content)
    except ValueError as error:
        assert re.search(VERDICTS, str(error))  # noqa: PT017
    else:
        assert net.sizes == (2, 3, 1)
        assert all(np.isfinite(net.W[l]).all() and np.isfinite(net.b[l]).all() for l in net.W)


def test_every_cut_is_called_truncated(load):
    for length in range(len(GOOD)):
        with pytest.raises(ValueError, match=rf"safetensors is truncated: it has {length:,} bytes"):
            load(GOOD[:length])


@pytest.mark.parametrize(
    "content",
    [
        b"hello",
        b"a,b\n1,2\n3,4\n" * 9,
        bytes(100),
        pickle.dumps({"W1": np.ones(3)}),
        safetensors.numpy.save({"W1": np.ones(3)}),
        safetensors.numpy.save({"W1": np.ones(3)}, {"format": "pt"}),
    ],
    ids=["word", "csv", "zeros", "pickle", "no metadata", "other metadata"],
)
def test_foreign_files(load, content):
    with pytest.raises(ValueError, match="is not a fastmlp model"):
        load(content)


def test_a_newer_file_is_not_judged_by_our_rules(load):
    with pytest.raises(ValueError, match=r"newer fastmlp: its format version is 2.*Upgrade"):
        load(edited({"W1": ABSENT}, version=2, sizes="anything"))


INCONSISTENT = {
    "safetensors cannot read it": GOOD + b"more",
    "lacks the setting 'seed'": edited(seed=ABSENT),
    "'colour' is unknown": edited(colour="red"),
    "'optimizer' is unknown or incomplete": edited(optimizer={"kind": "Adam", "lr": 0.1}),
    "kind of optimizer must be one of": edited(optimizer={"kind": "Lion", "lr": 0.1}),
    "activation must be one of": edited(activation=["swish"]),
    "moments_start must be at most 6": edited(moments_start=7),
    "feature_names must be 2 strings": edited(feature_names=["width"]),
    "flat_output needs one output": edited(sizes=[2, 3, 2]),
    r"W1 must be F32 \(4, 2\), and is F32 \(3, 2\)": edited(sizes=[2, 4, 1]),
    "W1 must be F64": edited(dtype="float64"),
    "lacks the tensor first_moment.b2": edited({"first_moment.b2": ABSENT}),
    "no place for the tensor W3": edited({"W3": np.ones(1)}),
    "no place for the tensor X.deviation": edited(standardize=False),
    r"W2\[0, 1\] is NaN": edited({"W2": np.float32([[0, np.nan, 0]])}),
    "second_moment has a negative": edited({"second_moment.b2": np.float32([[-1]])}),
    "y.deviation has a value that is not above 0": edited({"y.deviation": np.zeros(1)}),
    "not a JSON object": safetensors.numpy.save({"W1": np.ones(1)}, {"fastmlp": "[]"}),
    "recursion|Stack": safetensors.numpy.save({"W1": np.ones(1)}, {"fastmlp": "[" * 10**6}),
}


@pytest.mark.parametrize("cause", INCONSISTENT)
def test_inconsistent_files(load, cause):
    with pytest.raises(ValueError, match=f"is inconsistent: .*({cause})"):
        load(INCONSISTENT[cause])


def test_large_sizes_allocate_nothing(load):
    content = edited(sizes=[2, 2**24, 1])
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="W1 must be"):
            load(content)
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


@settings(max_examples=300)
@given(st.integers(0, len(GOOD) - 1), st.integers(0, 2), st.binary(max_size=2))
def test_changed_bytes(load, start, removed, inserted):
    assert_refused_or_sound(load, GOOD[:start] + inserted + GOOD[start + removed :])


@settings(max_examples=150)
@given(st.sampled_from(list(HEADER)), st.sampled_from(list(HEADER["optimizer"])), json_values)
def test_changed_settings(load, key, optimizer_key, value):
    assert_refused_or_sound(load, edited(**{key: value}))
    assert_refused_or_sound(load, edited(optimizer=HEADER["optimizer"] | {optimizer_key: value}))
