"""The forward and backward passes, stated once.

    Z[l]    = W[l] A[l-1] + b[l]        A[l]  = g[l](Z[l])
    dZ[l]   = dA[l] * g[l]'(Z[l])       dA[l-1] = W[l]^T dZ[l]
    dW[l]   = (1/m) dZ[l] A[l-1]^T      db[l] = (1/m) * sum of dZ[l] over the samples

Nothing here computes. Each line adds a kernel call to a `Plan`, which a back end replays for many
batches. Weight gradients are sums; whoever uses them applies the 1/m.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from fastmlp.architecture import PAIRED_OUTPUT, Architecture, slope_needs_z
from fastmlp.plan import Buffer, Plan


@dataclass
class Tape:
    """The buffers of a pass, by layer. A fused kernel leaves some out."""

    Z: dict[int, Buffer] = field(default_factory=dict)
    A: dict[int, Buffer] = field(default_factory=dict)
    slope: dict[int, Buffer] = field(default_factory=dict)  # g'(Z), where A does not determine it
    dZ: dict[int, Buffer] = field(default_factory=dict)
    dA: dict[int, Buffer] = field(default_factory=dict)
    log_A: dict[int, Buffer] = field(default_factory=dict)  # of a softmax output


def forward(
    plan: Plan,
    net: Architecture,
    X: Buffer,
    *,
    dropout: bool = False,
    for_loss: bool = False,
    for_backward: bool = False,
    keep_all: bool = False,
) -> Tape:
    """A[l] = g[l](W[l] A[l-1] + b[l]) for every layer, keeping what later passes need."""
    tape = Tape(A={0: X})
    Z, A, slope, L = tape.Z, tape.A, tape.slope, net.depth
    for l in range(1, L + 1):
        g, n = net.g(l), net.sizes[l]
        if g == "softmax":
            Z[l] = plan.dense(f"Z{l}", l, A[l - 1], "identity")
            if for_loss and net.loss == "cross_entropy":
                tape.log_A[l] = plan.buffer("log_A", n)
            A[l] = plan.softmax(f"A{l}", Z[l], tape.log_A.get(l))
            continue
        rate = net.dropout if dropout and l < L else 0.0
        if keep_all or (l == L and for_loss and net.loss in PAIRED_OUTPUT):
            Z[l] = plan.buffer(f"Z{l}", n)
        if for_backward and (rate or slope_needs_z(g)):
            slope[l] = plan.buffer(f"slope{l}", n)
        A[l] = plan.dense(f"A{l}", l, A[l - 1], g, rate, Z.get(l), slope.get(l))
    return tape


def loss(
    plan: Plan,
    net: Architecture,
    tape: Tape,
    Y: Buffer,
    weight: Buffer | None,
    *,
    for_backward: bool = False,
    keep_all: bool = False,
) -> None:
    """The loss, and its gradient: dZ[L] = A[L] - Y for a paired loss, and otherwise dA[L]."""
    L, n = net.depth, net.sizes[-1]
    gradient = dA = None
    if for_backward and net.loss in PAIRED_OUTPUT:
        gradient = tape.dZ[L] = plan.buffer(f"dZ{L}", n)
        if keep_all:
            dA = tape.dA[L] = plan.buffer(f"dA{L}", n)
    elif for_backward:
        gradient = tape.dA[L] = plan.buffer(f"dA{L}", n)
    Z = (tape.A | tape.Z | tape.log_A)[L]  # only a paired loss reads it
    plan.loss(net.loss, Z, tape.A[L], Y, weight, gradient, dA)


def backward(
    plan: Plan, net: Architecture, tape: Tape, *, to_input: bool = False, keep_all: bool = False
) -> None:
    """dZ[l] for every layer, from dZ[L] or dA[L]; and dA[0] with `to_input`."""
    A, slope, dZ, dA, L = tape.A, tape.slope, tape.dZ, tape.dA, net.depth
    if L not in dZ:
        dZ[L] = _through_activation(plan, net, tape, L)
    for l in range(L - 1, 0, -1):
        if keep_all:
            dA[l] = plan.dense_backward(f"dA{l}", l + 1, dZ[l + 1])
            dZ[l] = _through_activation(plan, net, tape, l)
        else:  # the same two steps in one kernel
            dZ[l] = plan.dense_backward(f"dZ{l}", l + 1, dZ[l + 1], net.g(l), A[l], slope.get(l))
    if to_input:
        dA[0] = plan.dense_backward("dA0", 1, dZ[1])


def weight_gradients(plan: Plan, net: Architecture, tape: Tape) -> None:
    """m dW[l] = dZ[l] A[l-1]^T and m db[l] = the sum of dZ[l]."""
    for l in range(1, net.depth + 1):
        plan.weight_gradient(l, tape.dZ[l], tape.A[l - 1])


def _through_activation(plan: Plan, net: Architecture, tape: Tape, l: int) -> Buffer:
    """dZ[l] = dA[l] * g[l]'(Z[l])."""
    g = net.g(l)
    if g == "softmax":
        return plan.softmax_backward(f"dZ{l}", tape.dA[l], tape.A[l])
    if g == "identity" and l not in tape.slope:
        return tape.dA[l]
    return plan.chain(f"dZ{l}", tape.dA[l], g, tape.A[l], tape.slope.get(l))
