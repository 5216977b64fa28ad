"""GPU kernels against PyTorch's: cuBLAS with TF32 off for products, and a copy for the rest.

Every result is checked first. Times are the device's own timestamps around each call's kernels,
so they leave out Python, and the wait with which every fastmlp call ends.
"""

import argparse
import math
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import torch
from fastmlp import kernels
from harness import at_least, chosen, ratio, row, table
from torch.nn import functional
from torch.profiler import DeviceType, ProfilerActivity, profile

CALLS = 7
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
# Type, (m, k, n), the orders of A and B, and the share of cuBLAS's speed to reach.
PRODUCTS = [
    ("float32", (200, 784, 100), "CC", None),
    ("float32", (128, 784, 256), "CC", None),
    ("float32", (784, 128, 256), "FC", None),
    ("float32", (64, 2**17, 64), "FC", None),
    ("float32", (512,) * 3, "CC", None),
    *(("float32", (n,) * 3, "CC", 0.9) for n in (1024, 1536, 2048, 3001, 4096, 8192)),
    *(("float32", (n,) * 3, orders, 0.9) for n in (1024, 4096) for orders in ("CF", "FC")),
    ("float64", (2048,) * 3, "CC", None),
    *(("bfloat16", (n,) * 3, "CC", None) for n in (1024, 2048, 8192)),
    *(("bfloat16", (4096,) * 3, orders, 0.6) for orders in ("CC", "CF", "FC")),
]
STREAM_SIDE = 8192  # 256 MiB of float32, several times any L2 cache
STREAM_TARGET = 0.85
ACTIVATIONS = ("relu", "tanh", "sigmoid", "softplus", "elu", "silu", "gelu", "mish", "sin")


@dataclass
class Race:
    name: str
    ours: Callable[[], object]
    peer: Callable[[], object]
    work: float  # operations or bytes
    target: float | None
    peer_work: float | None = None  # if it differs


def require_close(name, got, expected, tolerance):
    error = ((got - expected).abs().max() / expected.abs().max()).item()
    if not error <= tolerance:
        raise SystemExit(f"{name} is off by {error:.1e}, more than {tolerance:.1e}")


def matrix(rows, columns, dtype, order):
    if order == "F":
        return matrix(columns, rows, dtype, "C").T
    return torch.randn(rows, columns, device=DEVICE).to(dtype)


def product_race(name, dtype, shape, orders, target):
    m, k, n = shape
    A, B = (
        matrix(*sides, getattr(torch, dtype), order)
        for sides, order in zip(((m, k), (k, n)), orders, strict=True)
    )
    out = A.new_full((m, n), math.nan, dtype=torch.promote_types(A.dtype, torch.float32))
    ours = partial(kernels.matmul, A, B, bfloat16=dtype == "bfloat16", out=out)
    if DEVICE == "cpu":
        ours = partial(ours.func, *(x.to(out.dtype) for x in (A, B)), out=out.numpy())
    ours()
    # Rounding errors walk at random, but tensor cores truncate, and those errors add up.
    roundings = 4 * k**0.5 + (k / 8 if dtype == "bfloat16" else 0)
    require_close(name, out, A.double() @ B.double(), roundings * torch.finfo(out.dtype).eps)
    # cuBLAS writes the operands' type, which for bfloat16 is half of what fastmlp writes.
    return Race(name, ours, partial(torch.mm, A, B), 2 * m * k * n, target)


def product_races(rows, rehearse) -> Iterator[Race]:
    for dtype, shape, orders, target in PRODUCTS:
        name = f"{dtype} {' x '.join(map(str, shape))} {orders}"
        if chosen(name, rows):
            sides = [min(side, 48) for side in shape] if rehearse else shape
            yield product_race(name, dtype, sides, orders, target)


def slope(name, Z):
    Z = Z.clone().requires_grad_()
    return torch.autograd.grad(activation(name, Z).sum(), Z)[0]


def activation(name, Z):
    return getattr(torch if hasattr(torch, name) else functional, name)(Z)


def stream_races(rows, rehearse) -> Iterator[Race]:
    side = 48 if rehearse else STREAM_SIDE
    Z = matrix(side, side, torch.float32, "C")
    positive, copy, b = Z.abs() + 1e-3, torch.empty_like(Z), Z[0].clone()
    # For each name: the kernel, its arguments, and PyTorch's way to the same result.
    calls = {
        "add_bias (n, 1)": (kernels.add_bias, (Z, b[:, None]), torch.add),
        "add_bias (1, m)": (kernels.add_bias, (Z, b[None]), torch.add),
        **{f"activation {g}": (kernels.activation, (g, Z), activation) for g in ACTIVATIONS},
        **{f"activation_grad {g}": (kernels.activation_grad, (g, Z), slope) for g in ACTIVATIONS},
        "log": (kernels.log, (positive,), torch.log),
        "bias_grad axis 0": (kernels.bias_grad, (Z, 0), partial(torch.mean, keepdim=True)),
        "bias_grad axis 1": (kernels.bias_grad, (Z, 1), partial(torch.mean, keepdim=True)),
    }
    for name, (kernel, arguments, reference) in calls.items():
        if not chosen(name, rows):
            continue
        expected = reference(*arguments)
        out = copy if expected.shape == copy.shape else torch.empty_like(expected)
        out.fill_(math.nan)
        ours = partial(kernel, *arguments, out=out.numpy() if DEVICE == "cpu" else out)
        ours()
        require_close(name, out, expected, 1e-5)
        moved = Z.nbytes + out.nbytes
        yield Race(name, ours, partial(copy.copy_, Z), moved, STREAM_TARGET, 2 * Z.nbytes)


def device_microseconds(works):
    """For each work, the median time for which a call of it keeps the device busy."""
    marker = torch.zeros(1, dtype=torch.int32, device=DEVICE)
    with profile(activities=[getattr(ProfilerActivity, DEVICE.upper())]) as trace:
        for work in works:
            for _ in range(CALLS):
                marker.bitwise_not_().item()  # starts a call in the trace, on an idle device
                work()
        marker.item()
    busy, until = [], 0.0
    events = [e for e in trace.events() if e.device_type == getattr(DeviceType, DEVICE.upper())]
    for event in sorted(events, key=lambda event: event.time_range.start):
        start, end = event.time_range.start, event.time_range.end
        if "bitwise_not" in event.name:
            busy.append(0.0)
        elif busy and "DtoH" not in event.name:
            busy[-1] += max(end, until) - max(start, until)  # dependent launches overlap
            until = max(end, until)
    if len(busy) != CALLS * len(works):
        raise SystemExit(f"the profiler saw {len(busy)} of {CALLS * len(works)} calls")
    return [statistics.median(busy[i : i + CALLS]) for i in range(0, len(busy), CALLS)]


def report(title, peer, unit, scale, races):
    if not races:
        return
    times = device_microseconds([work for race in races for work in (race.ours, race.peer)])
    table(title, "kernel", "us", f"{peer} us", unit, f"{peer} {unit}", "share", "target")
    for race, ours, theirs in zip(races, times[::2], times[1::2], strict=True):
        speed, peer_speed = race.work / ours, (race.peer_work or race.work) / theirs
        share = speed / peer_speed
        target = at_least(share, race.target) if race.target and DEVICE == "cuda" else "-"
        row(race.name, ours, theirs, speed * scale, peer_speed * scale, ratio(share), target)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help="run the rows whose name contains one of these")
    parser.add_argument("--rehearse", action="store_true", help="run small, with or without a GPU")
    options = parser.parse_args()
    if options.rehearse:
        print("A rehearsal: these figures mean nothing.")
    elif DEVICE == "cpu":
        parser.error("PyTorch sees no GPU; --rehearse runs without one")
    else:
        print(f"{torch.cuda.get_device_name()}; PyTorch {torch.__version__}.")
    torch.manual_seed(0)
    torch.set_float32_matmul_precision("highest")
    products = list(product_races(options.rows, options.rehearse))
    report("Products, m x k x n; F is column-major", "cuBLAS", "TFLOP/s", 1e-6, products)
    streams = list(stream_races(options.rows, options.rehearse))
    report("Streaming kernels, float32", "copy", "GB/s", 1e-3, streams)


if __name__ == "__main__":
    main()
