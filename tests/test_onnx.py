"""ONNX Runtime gives an exported network's predictions."""

import json
import sys

import numpy as np
import pytest
import tolerances
from fastmlp import Network
from fastmlp.architecture import ACTIVATIONS

pytestmark = pytest.mark.external


@pytest.fixture
def exported(tmp_path):
    """Exports a network, checks the model against the standard, and opens it."""
    import onnx
    import onnxruntime

    def exported(net):
        net.to_onnx(tmp_path / "model.onnx")
        onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        return onnxruntime.InferenceSession(tmp_path / "model.onnx", options)

    return exported


def assert_same_predictions(session, net, X, scale=None):
    """ONNX Runtime's functions are right to a few epsilons of 1, even where they are small."""
    X = X.astype(np.float64 if net.dtype == "float64" else np.float32)
    (actual,), expected = session.run(["predictions"], {"X": X}), net.predict(X)
    assert actual.dtype == expected.dtype
    scale = 1 + np.abs(expected) if scale is None else scale
    tolerances.assert_within(actual, expected, 16 * tolerances.epsilon(net.dtype) * scale)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_every_activation_over_its_range(name, dtype, exported):
    net = Network([1, 1], output=name, dtype=dtype, device="cpu")
    net.W[1] = [[1]]
    far = {"exp": 80, "sin": 100}.get(name, 1e30)
    Z = np.concatenate([np.linspace(-12, 12, 2001), [-far, -80, -1e-9, 1e-9, 80, far]])[:, None]
    assert_same_predictions(exported(net), net, Z)


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16"])
@pytest.mark.parametrize("samples", ["rows", "columns"])
def test_layers_in_either_orientation(samples, dtype, exported, rng):
    net = Network(
        [5, 7, 6, 3], ["relu", "leaky_relu"], "softmax", samples=samples, dtype=dtype, device="cpu"
    )
    for l in net.b:
        net.b[l] = rng.normal(size=net.b[l].shape)
    session = exported(net)
    for count in (0, 1, 9):
        X = rng.normal(size=(count, 5))
        assert_same_predictions(session, net, X if samples == "rows" else X.T)


@pytest.mark.parametrize("samples", ["rows", "columns"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_scaling_and_a_flat_output(samples, dtype, exported, rng):
    X = rng.normal([1e5, 0, 7], [1, 1e-3, 0], (40, 3))
    y = 50 * (X[:, 0] - 1e5) + 9
    X = X if samples == "rows" else X.T
    net = Network([3, 6, 1], "mish", standardize=True, samples=samples, dtype=dtype, device="cpu")
    net.fit(X, y, epochs=2)
    session = exported(net)
    assert session.get_outputs()[0].shape == ["m"]
    assert_same_predictions(session, net, X, scale=np.abs(y).max())


def test_column_names_are_in_the_metadata(exported):
    import polars

    net = Network([2, 1], device="cpu")
    net.fit(polars.DataFrame({"b": [1.0], "a": [2.0]}), [0.0], epochs=0)
    metadata = exported(net).get_modelmeta().custom_metadata_map
    assert json.loads(metadata["feature_names"]) == ["b", "a"]


def test_without_onnx_the_error_names_the_extra(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match=r"fastmlp\[onnx\]"):
        Network([2, 1], device="cpu").to_onnx(tmp_path / "model.onnx")
