"""How far rounding may move each element of a result, worked out from epsilon and the inputs.

The bounds are carried through the reference's passes, so they also allow for a Z that rounding
could put on either side of a kink, and for an operand that could round to either bfloat16 value.
"""

import numpy as np
import reference

FUNCTION_ULPS = 4  # of an activation, which is a few elementary operations


def epsilon(dtype):
    """Of sums and weights, which are float32 under bfloat16."""
    return float(np.finfo(np.float32 if dtype == "bfloat16" else dtype).eps)


def assert_within(actual, expected, bound, name="the result"):
    __tracebackhide__ = True
    actual, expected = np.asarray(actual, float), np.asarray(expected)
    assert actual.shape == expected.shape, f"{name} has shape {actual.shape}"
    bound = np.broadcast_to(bound + np.finfo(np.float32).tiny, actual.shape)  # denormals flush
    wrong = ~(np.abs(actual - expected) <= bound)
    if wrong.any():
        at = tuple(np.argwhere(wrong)[0].tolist())
        raise AssertionError(
            f"{name} is wrong at {wrong.sum()} of {wrong.size} places, first at {at}: "
            f"{actual[at]} is not within {bound[at]:.3g} of {expected[at]}"
        )


def spread(f, x, error):
    """How far f moves when x does by `error`."""
    centre = f(x)
    return np.maximum(np.abs(f(x + error) - centre), np.abs(f(x - error) - centre))


def sum_error(count, magnitude, eps):
    """Of `count` terms, in any order, whose sizes add up to `magnitude`: a random walk."""
    return (2 + np.sqrt(count) / 2) * eps * magnitude


def product_error(A, B, eps, bias=0.0):
    return sum_error(A.shape[1], np.abs(A, dtype=float) @ np.abs(B) + np.abs(bias), eps)


def activation_error(name, Z, error, eps):
    error = error + 2 * eps * np.abs(Z)  # a function may scale its argument first
    A = reference.activation(name, Z)
    if name == "softmax":
        return A * log_softmax_error(Z, error, eps)
    return spread(reference.ACTIVATIONS[name][0], Z, error) + FUNCTION_ULPS * eps * np.abs(A)


def log_softmax_error(Z, error, eps):
    log_A = reference.log_softmax(Z)
    own = error + 2 * eps * np.abs(log_A)
    of_total = (np.exp(log_A) * own).sum(axis=1, keepdims=True) + sum_error(Z.shape[1], 1, eps)
    return own + of_total + FUNCTION_ULPS * eps


def slope_error(name, Z, error, eps):
    """A slope comes from A, as 1 - A^2 does, so a small one is right only to epsilon."""
    moved = spread(reference.ACTIVATIONS[name][1], Z, error + 2 * eps * np.abs(Z))
    if name == "silu":  # z multiplies such a slope, the sigmoid's, until that rounds to 0
        moved = moved + eps * np.clip(Z, 0, -np.log(eps))
    return moved + FUNCTION_ULPS * eps * (1 + np.abs(reference.slope(name, Z)))


def of_passes(net, t, dtype):
    """A `reference.Trace` of bounds for the trace `t` of the reference network `net`."""
    eps = epsilon(dtype)
    e = reference.Trace(A={0: eps * np.abs(t.A[0]) * (t.A[0] != t.A[0].astype(np.float32))})

    def operand(x, error):
        return spread(reference.to_bfloat16, x, error) if net.bfloat16 else error

    def carried(x, error, W):
        error = operand(x, error)
        independent = np.sqrt(error**2 @ W**2)
        # Of the operands that could round to the other bfloat16, few do, but those may agree.
        return (
            np.minimum(1.01 * error @ np.abs(W), 3 * independent) if net.bfloat16 else independent
        )

    for l, W in net.W.items():
        own = product_error(t.A[l - 1], W.T, eps, net.b[l].T)
        e.Z[l] = own + carried(t.A[l - 1], e.A[l - 1], W.T)
        e.A[l] = activation_error(net.g[l], t.Z[l], e.Z[l], eps) * t.mask[l]
    if not t.dZ:
        return e

    m = len(t.A[0])
    e.dA[net.L] = eps * np.abs(t.dA[net.L])
    if t.Y is not None:
        _bound_loss(net, t, e, eps)
    for l in reversed(net.W):
        if l not in e.dZ:
            e.dZ[l] = _dZ_error(net.g[l], t, e, l, eps)
        dZ, A = t.dZ[l], t.A[l - 1]
        e.dA[l - 1] = product_error(dZ, net.W[l], eps) + carried(dZ, e.dZ[l], net.W[l])
        largest_A = np.abs(A) + operand(A, e.A[l - 1])
        moved = carried(dZ.T, e.dZ[l].T, largest_A) + carried(A.T, e.A[l - 1].T, dZ).T
        e.dW[l] = (product_error(dZ.T, A, eps) + moved) / m
        moved = np.minimum(e.dZ[l].sum(axis=0), 3 * np.linalg.norm(e.dZ[l], axis=0))
        e.db[l] = (sum_error(m, np.abs(dZ).sum(axis=0), eps) + moved)[:, None] / m
    return e


def _bound_loss(net, t, e, eps):
    L, name, Y = net.L, net.loss, t.Y
    Z, A, A_error = t.Z[L], t.A[L], e.A[L] + eps * np.abs(Y)
    terms = np.abs(reference.loss_terms(name, Z, A, Y))
    with np.errstate(all="ignore"):
        moved = spread(lambda A: reference.loss_slope(name, A, Y), A, A_error)
    e.dA[L] = FUNCTION_ULPS * e.dA[L] + t.weight * (moved + eps)
    if name == "cross_entropy":
        moved = Y * log_softmax_error(Z, e.Z[L], eps)
    elif name in reference.PAIRED:
        moved = A_error + (1 + Y) * (e.Z[L] + eps * np.abs(Z))
    else:
        moved = spread(lambda A: reference.loss_terms(name, Z, A, Y), A, A_error)
    e.loss = (t.weight * (moved + sum_error(terms.size, terms, eps))).sum() / len(A)
    if name in reference.PAIRED:
        e.dZ[L] = t.weight * A_error + 2 * eps * np.abs(t.dZ[L])


def _dZ_error(g, t, e, l, eps):
    size, error = np.abs(t.dA[l]), e.dA[l]
    if g == "softmax":
        A = t.A[l]
        each = A * error + e.A[l] * size + sum_error(A.shape[1], A * size, eps)
        dot = (A * size).sum(axis=1, keepdims=True)
        return each + A * each.sum(axis=1, keepdims=True) + e.A[l] * dot
    moved = slope_error(g, t.Z[l], e.Z[l], eps)
    return (error * np.abs(reference.slope(g, t.Z[l])) + (size + error) * moved) * t.mask[l]


def of_training(dtype, steps):
    """Relative to the largest weight or loss, after a few well-conditioned steps."""
    return 8 * epsilon(dtype) * (steps + 1)
