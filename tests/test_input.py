"""Data in any form gives the bits that a clean copy gives, and is never written to."""

import mmap
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from cases import FLOATS, assert_same, network, parameters
from fastmlp import kernels


def unaligned(array):
    copy = np.empty(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def field_of_records(array):
    """Its strides are no multiple of its item size."""
    records = np.zeros(array.shape, [("pad", "u1"), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


def among_nans(array):
    canvas = np.full(np.multiply(array.shape, 3), np.nan, array.dtype)
    view = canvas[(slice(1, None, 3),) * array.ndim]
    view[...] = array
    return view


def to_polars(array):
    polars = pytest.importorskip("polars")
    return (polars.DataFrame if array.ndim == 2 else polars.Series)(array)


def to_pandas(array, dtype=None):
    return (pd.DataFrame if array.ndim == 2 else pd.Series)(array, dtype=dtype)


TYPES = ["f2", "f4", "f8", "g", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "O"]
TYPES += [">f2", ">f4", ">f8", ">i2", ">u4", ">i8"]
FORMS = {
    **{name: lambda array, name=name: array.astype(name) for name in TYPES},
    "fortran": np.asfortranarray,
    "fortran f8": lambda array: np.asfortranarray(array, "f8"),
    "fortran u1": lambda array: np.asfortranarray(array, "u1"),
    "steps": among_nans,
    "reversed": lambda array: np.flip(np.flip(array).copy()),
    "unaligned": unaligned,
    "records": field_of_records,
    "read-only": lambda array: np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape),
    "nothing masked": lambda array: np.ma.array(array, mask=False),
    "list": np.ndarray.tolist,
    "decimals": lambda array: np.frompyfunc(Decimal, 1, 1)(array),
    "memoryview": memoryview,
    "pandas": to_pandas,
    "pandas nullable": lambda array: to_pandas(array, "Float64"),
    "polars": to_polars,
}


def clean_data(rng, output, largest=4):
    """X, y and weights, in whole numbers that every type holds."""
    y = rng.integers(min(largest, 3), size=37 if output == "softmax" else (37, 3))
    arrays = rng.integers(largest, size=(37, 19)), y, rng.integers(largest, size=37)
    return [array.astype(np.float32) for array in arrays]


def results(X, y, weight, output, **options):
    """Of each call that takes data."""
    net = network([19, 8, 3], output=output, standardize=output == "identity", **options)
    history = net.fit(X, y, 1, 16, sample_weight=weight, validation=(X, y))
    grads = net.backward(net.forward(X), y, sample_weight=weight)
    losses = [*history.loss, *history.val_loss, net.evaluate(X, y), net.train_step(X, y, weight)]
    return [losses, grads.dW[1], net.predict(X), net.jacobian(X), parameters(net)]


def assert_like_clean(given, clean, output, **options):
    pairs = zip(results(*given, output, **options), results(*clean, output, **options), strict=True)
    for actual, expected in pairs:
        np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_data(device, rng, form):
    dtype = "float64" if form in ("f4", ">f8", "u8", "fortran u1") else "float32"
    output = "softmax" if list(FORMS).index(form) % 2 else "identity"
    clean = clean_data(rng, output)
    assert_like_clean(map(FORMS[form], clean), clean, output, dtype=dtype, device=device)


@pytest.mark.cpu_variants
@pytest.mark.parametrize("dtype", FLOATS)
def test_each_type_keeps_its_extreme_values(device, dtype):
    net = network([21, 21], dtype=dtype, device=device)
    net.W[1], net.b[1] = np.eye(21), np.zeros((21, 1))
    for name in (name for name in TYPES if np.dtype(name).kind in "iu" or "f2" in name):
        info = np.finfo(name) if "f" in name else np.iinfo(name)
        values = np.array([info.min, info.max, 1, getattr(info, "smallest_subnormal", 0)], name)
        for order in "CF":
            X = np.resize(values, (18, 21)).copy(order)
            np.testing.assert_array_equal(net.predict(X), X.astype(dtype), name)


@pytest.mark.parametrize("output", ["softmax", "sigmoid"])
def test_bools(device, rng, output):
    clean = clean_data(rng, output, largest=2)
    assert_like_clean([array.astype(bool) for array in clean], clean, output, device=device)


@pytest.mark.parametrize("repeated", ["sample", "feature"])
def test_zero_strides(device, rng, repeated):
    X, y, _ = clean_data(rng, "identity")
    part = np.s_[:1] if repeated == "sample" else np.s_[:, :1]
    given = [np.broadcast_to(a[part], a.shape) for a in (X, y)] + [np.broadcast_to(2, 37)]
    assert_like_clean(given, [array.copy() for array in given], "identity", device=device)


@pytest.mark.external
@pytest.mark.one_gpu_path
@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16", "int64"])
def test_cpu_tensors(device, rng, dtype):
    torch = pytest.importorskip("torch")
    clean = clean_data(rng, "softmax")
    given = [torch.tensor(array, dtype=getattr(torch, dtype)) for array in clean]
    given[0] = given[0].T.contiguous().T.requires_grad_(dtype != "int64")
    assert_like_clean(given, clean, "softmax", device=device)


@pytest.mark.one_gpu_path
@pytest.mark.parametrize("form", FORMS)
def test_kernels_and_assignment_take_each_form(device, rng, form):
    A = clean_data(rng, "softmax")[0]
    given, net = FORMS[form](A), network([19, 37], device=device)
    np.testing.assert_array_equal(kernels.matmul(A.T, given, device=device), A.T @ A)
    np.testing.assert_array_equal(kernels.add_bias(given, A[:1], device=device), A + A[:1])
    net.W[1] = given
    np.testing.assert_array_equal(net.W[1], A)


@pytest.mark.cpu_variants
def test_inputs_are_never_written_to(device, rng, tmp_path):
    """Their pages are read-only, so even a write of the same value would crash."""

    def protected(array):
        with (tmp_path / f"{id(array)}").open("w+b") as file:
            array.tofile(file)
            pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return np.frombuffer(pages, array.dtype).reshape(array.shape)

    clean = clean_data(rng, "identity")
    X, y, weight = map(protected, clean)
    assert_like_clean((X, y, weight), clean, "identity", dropout=0.5, device=device)
    np.testing.assert_array_equal(kernels.matmul(X.T, y, device=device), X.T @ y)
    assert kernels.loss("mse", y, y, device=device)[0] == 0


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e5m2", "float8_e4m3fn"])
def test_narrow_floats_of_other_libraries(dtype):
    X, net = np.arange(8.0).reshape(2, 4), network([4, 3])
    given = X.astype(getattr(pytest.importorskip("ml_dtypes"), dtype))
    np.testing.assert_array_equal(net.predict(given), net.predict(X))


def test_one_row_of_a_frame_has_its_names_checked(rng):
    frame, net = pd.DataFrame(rng.random((5, 3)), columns=list("abc")), network([3, 1])
    net.fit(frame, frame["a"], epochs=1)
    row = frame.iloc[0]
    assert net.predict(row) == net.predict(pd.Series(row.to_numpy())) == net.predict(list(row))
    with pytest.raises(ValueError, match="another order"):
        net.predict(row[::-1])


class TestDataFrames:
    @pytest.fixture(params=["pandas", "polars"])
    def library(self, request):
        return pytest.importorskip(request.param)

    @pytest.fixture
    def frame(self, library, rng):
        flags, counts = rng.random(20) < 0.5, rng.integers(9, size=20)
        return library.DataFrame({"age": rng.random(20), "member": flags, "visits": counts})

    def test_mixed_columns(self, frame, rng):
        net, twin, y = network([3, 4, 1]), network([3, 4, 1]), rng.random(20)
        clean = np.column_stack([frame[name].to_numpy() for name in frame.columns])
        assert net.fit(frame, y) == twin.fit(clean, y)
        assert_same(net, twin)
        np.testing.assert_array_equal(net.predict(frame), net.predict(clean))
        assert net.feature_names == net.copy().feature_names == ("age", "member", "visits")
        assert twin.feature_names is None

    def test_other_names_or_another_order_are_refused(self, library, frame, rng):
        net, y = network([3, 4, 1]), rng.random(20)
        swapped = frame[["visits", "member", "age"]]
        renamed = library.DataFrame(
            {name.replace("age", "years"): frame[name] for name in frame.columns}
        )
        with pytest.raises(ValueError, match=r"validation X.*another order"):
            net.fit(frame, y, validation=(swapped, y))
        net.fit(frame, y)
        for other, cause in ((swapped, "another order"), (renamed, r"missing \['age'\].*'years'")):
            for call in (net.predict, net.forward, net.jacobian):
                with pytest.raises(ValueError, match=cause):
                    call(other)
            for call in (net.fit, net.evaluate, net.train_step):
                with pytest.raises(ValueError, match=cause):
                    call(other, y)

    def test_missing_values_and_text_are_refused(self, library):
        net = network([2, 1])
        with pytest.raises(ValueError, match=r"X.*(NaN|missing)"):
            net.predict(library.DataFrame({"a": [1.0, 2.0], "b": [True, None]}))
        with pytest.raises(TypeError, match=r"X\['city'\].*strings"):
            net.predict(library.DataFrame({"a": [1.0], "city": ["Oslo"]}))
