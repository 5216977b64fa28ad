"""Elementary functions, activations and their slopes, over the whole range of each type."""

import numpy as np
import pytest
import reference
from cases import FLOATS
from fastmlp import kernels
from tolerances import activation_error, assert_within, epsilon, slope_error

pytestmark = [
    pytest.mark.cpu_variants,
    pytest.mark.one_gpu_path,
    pytest.mark.parametrize("dtype", FLOATS),
]

MOST_ULPS = 4
INF, NAN = np.inf, np.nan
SELU, SELU_FLOOR = reference.SELU_SCALE, reference.SELU_SCALE * reference.SELU_ALPHA

ELEMENTARY = {
    "exp": (lambda x, device: kernels.activation("exp", x, device=device), np.exp),
    "log": (lambda x, device: kernels.log(x, device=device), np.log),
    "tanh": (lambda x, device: kernels.activation("tanh", x, device=device), np.tanh),
    "sin": (lambda x, device: kernels.activation("sin", x, device=device), np.sin),
    "cos": (lambda x, device: kernels.activation_grad("sin", x, device=device), np.cos),
}
# g(-inf), g(inf), g'(-inf), g'(inf)
LIMITS = {
    "identity": (-INF, INF, 1, 1),
    "relu": (0, INF, 0, 1),
    "leaky_relu": (-INF, INF, 0.01, 1),
    "tanh": (-1, 1, 0, 0),
    "sigmoid": (0, 1, 0, 0),
    "softplus": (0, INF, 0, 1),
    "elu": (-1, INF, 0, 1),
    "selu": (-SELU_FLOOR, INF, 0, SELU),
    "silu": (0, INF, 0, 1),
    "gelu": (0, INF, 0, 1),
    "mish": (0, INF, 0, 1),
    "sin": (NAN, NAN, NAN, NAN),
    "exp": (0, INF, 0, INF),
}


def whole_range(rng, dtype, count):
    """Every exponent, denormals too; the range where functions bend; and their hardest points."""
    info = np.finfo(dtype)
    any_bits = rng.integers(256, size=count * info.bits // 8, dtype=np.uint8).view(dtype)
    bends = rng.choice([-1, 1], count) * 2 ** rng.uniform(-12, 22, count)
    turns = np.pi / 2 * np.rint(2 ** rng.uniform(0, 21, count // 4))  # where sin or cos cancels
    near_one = 1 + rng.standard_normal(count // 8) * 2 ** rng.uniform(-24, -1, count // 8)
    edges = np.log([info.max, info.tiny])[:, None] + np.linspace(-1, 1, 101)
    ends = [0, 1, info.max, -info.max, info.tiny, info.smallest_subnormal]
    parts = [any_bits[np.isfinite(any_bits)], bends, turns, near_one, edges.ravel(), ends]
    return np.concatenate(parts).astype(dtype)


@pytest.mark.parametrize("name", ELEMENTARY)
def test_elementary_functions_in_ulps(device, rng, dtype, name):
    function, exact = ELEMENTARY[name]
    x = whole_range(rng, dtype, 4000)
    with np.errstate(all="ignore"):
        expected = exact(x.astype(np.longdouble))
        rounded = expected.astype(dtype)
    result, finite = function(x, device), np.isfinite(rounded)
    np.testing.assert_array_equal(result[~finite], rounded[~finite])
    x, result, expected, rounded = (each[finite] for each in (x, result, expected, rounded))
    ulp = np.abs(rounded - np.nextafter(rounded, 0, dtype=dtype))
    ulps = np.abs(result - expected) / np.maximum(ulp, np.finfo(dtype).smallest_subnormal)
    assert ulps.max() <= MOST_ULPS, f"at {x[ulps.argmax()]!r}"


def test_elementary_functions_at_zeros_infinities_and_nan(device, dtype):
    x = np.array([0.0, -0.0, INF, -INF, NAN], dtype)
    for function, exact in ELEMENTARY.values():
        with np.errstate(all="ignore"):
            np.testing.assert_allclose(function(x, device), exact(x), epsilon(dtype))


@pytest.mark.parametrize("name", reference.ACTIVATIONS)
def test_activation_and_slope(device, rng, dtype, name):
    sizes = 2 ** np.concatenate([rng.uniform(-6, 6.4, 400), rng.uniform(-100, -6, 50)])
    if name != "exp":
        sizes = np.concatenate([sizes, 2 ** rng.uniform(6, 120, 100)])
    Z = np.concatenate([sizes, -sizes, [0]]).astype(dtype)
    z, eps = Z.astype(float), epsilon(dtype)
    result = kernels.activation(name, Z, device=device)
    assert result.dtype == dtype
    assert_within(result, reference.activation(name, z), activation_error(name, z, 0, eps), "g")
    result = kernels.activation_grad(name, Z, device=device)
    assert_within(result, reference.slope(name, z), slope_error(name, z, 0, eps), "g'")


def test_activations_reach_their_limits_and_keep_nan(device, dtype):
    Z = np.array([-INF, INF, NAN], dtype)
    for name in reference.ACTIVATIONS:
        g, slope = (
            f(name, Z, device=device) for f in (kernels.activation, kernels.activation_grad)
        )
        np.testing.assert_allclose([*g[:2], *slope[:2]], LIMITS[name], epsilon(dtype), err_msg=name)
        assert np.isnan(g[2]), name
        assert np.isnan(slope[2]) or name == "identity", name
