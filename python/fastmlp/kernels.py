"""The kernels, one call at a time, in the notation of the equations: samples are columns.

Each function takes ``out=``, which must not overlap an input, and ``device=``; without it, a
kernel runs where its operands are. NumPy in gives NumPy out, and a GPU array in (any DLPack
producer) gives a GPU array out. The result is float32 if that holds every operand's type exactly,
and float64 otherwise. NaN and infinity pass through as they do in NumPy, but `softmax`, `loss` and
`update` refuse them.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from fastmlp import arguments
from fastmlp.architecture import ACTIVATIONS, OUTPUTS, PAIRED_OUTPUT, TARGET_DOMAIN
from fastmlp.arrays import Array, to_host
from fastmlp.diagnosis import first_bad_value
from fastmlp.errors import BadValuesError
from fastmlp.operands import FLOAT32, Call, order_of, plain_product, require_matrix
from fastmlp.optimizers import Optimizer, checked_optimizer
from fastmlp.plan import Plan

__all__ = [
    "activation",
    "activation_grad",
    "add_bias",
    "bias_grad",
    "dense",
    "log",
    "loss",
    "matmul",
    "softmax",
    "update",
]


def matmul(
    A: Any, B: Any, *, bfloat16: bool = False, out: Any = None, device: str | None = None
) -> Any:
    """A B, for A (m, k) and B (k, n) of any strides, so ``A.T`` and ``B.T`` cost no copy.

    With `bfloat16`, float32 operands are rounded to it, and summed in float32.
    """
    plain = out is device is None and not bfloat16
    if plain and (result := plain_product(A, B, None, "identity")) is not None:
        return result
    return _product(Call(device, bfloat16, A=A, B=B), ("A", "B"), "identity", bfloat16, out)


def dense(
    W: Any,
    A: Any,
    b: Any,
    activation: str = "identity",
    *,
    bfloat16: bool = False,
    out: Any = None,
    device: str | None = None,
) -> Any:
    """g(W A + b) in one kernel, for W (n, k), A (k, m) and b (n, 1)."""
    g = arguments.choice("activation", activation, ACTIVATIONS)
    plain = out is device is None and not bfloat16 and type(b) is np.ndarray and b.ndim == 2
    if plain and (result := plain_product(W, A, b, g)) is not None:
        return result
    return _product(Call(device, bfloat16, W=W, A=A, b=b), ("W", "A"), g, bfloat16, out)


def add_bias(Z: Any, b: Any, *, out: Any = None, device: str | None = None) -> Any:
    """Z + b, for Z (n, m) and b (n, 1) or (1, m)."""
    call = Call(device, Z=Z, b=b)
    values, bias = call.arrays
    n, m = require_matrix("Z", values)
    if bias.shape not in ((n, 1), (1, m)):
        why = "; a flat b is ambiguous" if bias.ndim == 1 else ""
        raise ValueError(f"b must have shape ({n}, 1) or (1, {m}); got {bias.shape}{why}")
    result = call.output(out, (n, m), order_of(values))
    call.native.add(values, bias, result)
    return result if out is None else out


def activation(name: str, Z: Any, *, out: Any = None, device: str | None = None) -> Any:
    """g(Z), element by element; or for "softmax", `softmax`."""
    if arguments.choice("name", name, OUTPUTS) == "softmax":
        return softmax(Z, out=out, device=device)
    return _map("activation", name, Z, out, device)


def activation_grad(name: str, Z: Any, *, out: Any = None, device: str | None = None) -> Any:
    """g'(Z), element by element."""
    return _map("slope", arguments.choice("name", name, ACTIVATIONS), Z, out, device)


def log(Z: Any, *, out: Any = None, device: str | None = None) -> Any:
    """The natural logarithm that the losses use, element by element."""
    return _map("log", "identity", Z, out, device)


def bias_grad(dZ: Any, axis: int = 1, *, out: Any = None, device: str | None = None) -> Any:
    """The mean of a matrix over `axis`, which is kept."""
    call = Call(device, dZ=dZ)
    n, m = require_matrix("dZ", call.arrays[0])
    by_row = _axis(axis) == 1
    if not (m if by_row else n):
        raise ValueError(f"dZ is empty along axis {axis}, so it has no mean")
    result = call.output(out, (n, 1) if by_row else (1, m))
    call.native.row_means(*(each if by_row else each.T for each in (call.arrays[0], result)))
    return result if out is None else out


def softmax(Z: Any, axis: int = 0, *, out: Any = None, device: str | None = None) -> Any:
    """The softmax of a finite matrix along `axis`: by default, of each column."""
    call = Call(device, Z=Z)
    (values,) = call.arrays
    result = call.output(out, require_matrix("Z", values), order_of(values))
    rows, result_rows = (values, result) if _axis(axis) == 1 else (values.T, result.T)
    if 0 not in rows.shape:
        plan = Plan(())
        plan.store(plan.softmax("A", plan.load("Z", rows.shape[1])), "A")
        _run(call, plan, (rows, result_rows), {"Z": "real"})
    return result if out is None else out


def loss(
    name: str, Z: Any, Y: Any, *, out: Any = None, device: str | None = None
) -> tuple[float, Any]:
    """The mean loss and dZ, for Z and Y of shape (n, m).

    The output activation is the one that the loss implies.
    """
    domain = TARGET_DOMAIN[arguments.choice("name", name, TARGET_DOMAIN)]
    call = Call(device, Z=Z, Y=Y)
    values, targets = call.arrays
    n, m = require_matrix("Z", values)
    if targets.shape != (n, m) or 0 in (n, m):
        raise ValueError(f"Z and Y must have one non-empty shape; got {(n, m)} and {targets.shape}")
    dZ = call.output(out, (n, m), order_of(values))
    plan, g = Plan(()), PAIRED_OUTPUT.get(name, "identity")
    arrays: tuple[Array, ...] = (values.T, targets.T)
    logits, target = plan.load("Z", n), plan.load("Y", n, domain)
    if g == "softmax":
        log_A = plan.buffer("log_A", n)
        logits, A = log_A, plan.softmax("A", logits, log_A)
    elif g == "identity":
        A = logits
    else:
        A = plan.load("A", n)
        arrays += (activation(g, values, device=call.name).T,)
    gradient = plan.buffer("dZ", n)
    plan.loss(name, logits, A, target, None, gradient)
    plan.store(gradient, "dZ")
    total = _run(call, plan, (*arrays, dZ.T), {"Z": "real", "Y": domain})
    return total / m, dZ if out is None else out


def update(
    optimizer: Optimizer,
    W: Any,
    dW: Any,
    moments: tuple[Any, ...] = (),
    step: int = 0,
    *,
    device: str | None = None,
) -> tuple[Any, tuple[Any, ...]]:
    """One update of a matrix W. Returns the new W and the moments for the next, as NumPy arrays.

    `step` counts the updates before this one; at the first there are no `moments`.
    """
    names = checked_optimizer(optimizer).rule.moments
    if len(moments) not in (0, len(names)):
        raise ValueError(f"moments must hold {len(names)} arrays; got {len(moments)}")
    call = Call(device, W=W, dW=dW, **dict(zip(names, moments, strict=False)))
    shape = require_matrix("W", call.arrays[0])
    if 0 in shape or any(array.shape != shape for array in call.arrays):
        raise ValueError("W, dW and the moments must have one non-empty shape")
    engine = call.native.make_engine(shape, call.dtype.name)
    flat = np.zeros((shape[0] + 1) * shape[1], call.dtype)  # a layer whose bias stays zero
    matrix = flat[: -shape[1]].reshape(shape)
    for state, array in zip(("parameters", "gradient", *names), call.arrays, strict=False):
        matrix[...] = to_host(array)
        engine.write(state, flat)
    step = arguments.integer("step", step, 0)
    engine.update(optimizer.rule, optimizer.scalars(1.0, step, step))
    results = []
    for state in ("parameters", *names):
        engine.read(state, flat)
        results.append(matrix.copy())
    return results[0], tuple(results[1:])


def _axis(axis: int) -> int:
    return arguments.integer("axis", axis, -2, 1) % 2


def _product(call: Call, names: tuple[str, str], g: str, bfloat16: bool, out: Any) -> Any:
    left, right, *bias = call.arrays
    (m, k), (inner, n) = require_matrix(names[0], left), require_matrix(names[1], right)
    if k != inner:
        expected = f"{(k, n)} to follow {names[0]}, {(m, k)}"
        raise ValueError(f"{names[1]} must have shape {expected}; got {(inner, n)}")
    if bias and bias[0].shape != (m, 1):
        raise ValueError(f"b must have shape ({m}, 1); got {bias[0].shape}")
    if bfloat16 and call.dtype != FLOAT32:
        raise TypeError("bfloat16=True needs float32 operands")
    result = call.output(out, (m, n))
    call.native.matmul(left, right, bias[0] if bias else None, g, bool(bfloat16), result)
    return result if out is None else out


def _map(what: str, g: str, Z: Any, out: Any, device: str | None) -> Any:
    call = Call(device, Z=Z)
    (values,) = call.arrays
    result = call.output(out, values.shape, order_of(values))
    if values.ndim in (1, 2):
        call.native.map(what, g, values, result)
    elif isinstance(result, np.ndarray) and not result.flags.c_contiguous:
        result[...] = to_host(_map(what, g, values, None, call.name))
    else:
        call.native.map(what, g, values.reshape((-1,)), result.reshape((-1,)))
    return result if out is None else out


def _run(call: Call, plan: Plan, arrays: tuple[Array, ...], domains: dict[str, str]) -> float:
    """Run a plan with no layers. `domains` names the call's operands, for errors."""
    try:
        return call.native.make_engine((), call.dtype.name).compile(plan).run(arrays, None, 0, 0)
    except BadValuesError:
        for (name, domain), given, rows in zip(domains.items(), call.arrays, arrays, strict=False):
            if error := first_bad_value(name, rows, call.dtype, domain, 0, rows is not given):
                raise error from None
        raise ValueError(f"the activation of Z overflows {call.dtype}") from None
