"""The cost of single calls: `predict`, a training step by hand, and `jacobian`.

Every contender's result is checked before it is timed, and a call is timed until its result is
ready. The peers' inputs are already their own arrays. Where a peer has two ways (ONNX Runtime on
one thread or on all, forward or reverse mode), the faster counts.
"""

import argparse
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import harness
import numpy as np
from harness import OURS, Work, require_close
from peers import JaxScan, TorchEager, network
from workloads import AGREEMENT, WORKLOADS, Array, Case

CONTROL = Case("control", (17, 64, 64, 6), 64)
PREDICTED = [
    replace(case, batch=batch, steps_per_epoch=1)
    for case in (CONTROL, WORKLOADS["image"])
    for batch in (1, 64, 65_536)
]
SMALL = [replace(WORKLOADS["tiny"], steps_per_epoch=1), replace(CONTROL, batch=1), CONTROL]
PREDICT_EACH, PREDICT_MEAN, SMALL_TARGET = 1.1, 2.0, 3.0
TOLERANCE = AGREEMENT["float32"]
CHECKED_STEPS = 10
LABELS = {OURS: OURS, "onnx": "ONNX Runtime", "numpy": "NumPy", "jax": "JAX", "torch": "PyTorch"}


def onnx_predictions(case: Case, X: Array) -> dict[str, Work]:
    import onnxruntime

    works: dict[str, Work] = {}
    with tempfile.TemporaryDirectory() as folder:
        network(case).to_onnx(path := Path(folder, "model.onnx"))
        for name, threads in (("onnx: one thread", 1), ("onnx: all threads", 0)):
            settings = onnxruntime.SessionOptions()
            settings.intra_op_num_threads = threads
            session = onnxruntime.InferenceSession(path, settings, ["CPUExecutionProvider"])
            works[name] = partial(session.run, ["predictions"], {"X": X})
    return works


def relu_network(layers: list[tuple[Array, ...]], A: Array) -> Array:
    for l, (W, b) in enumerate(layers):
        A = np.dot(np.maximum(A, 0, out=A) if l else A, W)
        A += b
    return A


def predictions(case: Case, peers: Sequence[str]) -> dict[str, Work]:
    X, y = case.data()
    works: dict[str, Work] = {OURS: partial(network(case).predict, X)}
    if "onnx" in peers:
        works |= onnx_predictions(case, X)
    if "numpy" in peers:
        works["numpy"] = partial(relu_network, case.weights(), X)
    if "jax" in peers:
        peer = JaxScan(case, X, y)
        works["jax"] = lambda: peer.forward(peer.state[0], peer.X).block_until_ready()
    exact = case.exact_predictions(X)
    for name, work in works.items():
        require_close(name, np.asarray(work()).reshape(exact.shape), exact, TOLERANCE)
    return works


def steps(case: Case, peers: Sequence[str], in_parts: bool) -> dict[str, Work]:
    """In parts, the gradient is handed to the caller before the update."""
    X, y = case.data()
    net = network(case)
    works: dict[str, Work] = {OURS: partial(net.train_step, X, y)}
    predictors: dict[str, Callable[[Array], Any]] = {OURS: net.predict}
    if in_parts:
        works[OURS] = lambda: net.step(net.backward(net.forward(X), y))
    if "torch" in peers:
        eager = TorchEager(case, X, y)
        works["torch"], predictors["torch"] = partial(eager.step, eager.X, eager.y), eager.predict
    if "jax" in peers:
        peer = JaxScan(case, X, y)
        gradient = peer.jax.jit(peer.jax.grad(peer.loss))
        update, whole = (peer.jax.jit(f, donate_argnums=0) for f in (peer.update, peer.step))

        def step() -> None:
            if in_parts:
                peer.state = update(peer.state, gradient(peer.state[0], peer.X, peer.y))
            else:
                peer.state = whole(peer.state, peer.X, peer.y)
            peer.state[-1].block_until_ready()

        works["jax"], predictors["jax"] = step, peer.predict
    for work in [*works.values()] * CHECKED_STEPS:
        work()
    before = case.exact_predictions(X)
    if not case.mean_loss(net.predict(X), y) < case.mean_loss(before, y):
        raise SystemExit("fastmlp's steps did not lower the loss")
    for name, predict in predictors.items():
        require_close(f"{name}'s change", predict(X) - before, net.predict(X) - before, 0.01)
    return works


def jacobians(case: Case, peers: Sequence[str]) -> dict[str, Work]:
    X, y = case.data()
    works: dict[str, Work] = {OURS: partial(network(case).jacobian, X)}
    if "torch" in peers:
        eager = TorchEager(case, X, y)
        func, f = eager.torch.func, partial(eager.logits, [p.detach() for p in eager.parameters])
        for mode in (func.jacfwd, func.jacrev):
            works[f"torch: {mode.__name__}"] = partial(func.vmap(mode(f)), eager.X)
    if "jax" in peers:
        peer = JaxScan(case, X, y)
        for mode in (peer.jax.jacfwd, peer.jax.jacrev):
            jitted = peer.jax.jit(peer.jax.vmap(mode(peer.logits, 1), (None, 0)))
            works[f"jax: {mode.__name__}"] = partial(
                lambda f: f(peer.state[0], peer.X).block_until_ready(), jitted
            )
    h, f = 1e-7, case.exact_predictions
    exact = np.stack([f(X + d) - f(X - d) for d in h * np.eye(case.sizes[0])], axis=2) / (2 * h)
    for name, work in works.items():
        require_close(f"{name}'s Jacobian", work(), exact, TOLERANCE)
    return works


def report(
    calls: dict[str, Callable[[Case, Sequence[str]], dict[str, Work]]],
    cases: list[Case],
    peers: Sequence[str],
    target: Callable[[Case], float],
    options: argparse.Namespace,
) -> list[float | None]:
    names, gains = [OURS, *(name for name in peers if name in options.peers)], []
    for call, make_works in calls.items():
        for case in cases:
            shape = f"{case.layers}, {case.batch:,}"
            if not harness.chosen(f"{call} {shape}", options.rows):
                continue
            if not gains:
                columns = "call", "layers, batch", *map(LABELS.get, names), "speed-up", "target"
                harness.table("Microseconds per float32 call.", *columns)
            times = harness.race(make_works(case, names), options.rounds, options.seconds)
            times = harness.fastest_variants(times)
            gains.append(gain := harness.speedup(times))
            judged = harness.ratio(gain), harness.at_least(gain, target(case))
            harness.row(call, shape, *(1e6 * times[name] for name in names), *judged)
    return gains


def predict_target(case: Case) -> float:
    return SMALL_TARGET if (case.sizes, case.batch) == (CONTROL.sizes, 1) else PREDICT_EACH


def main() -> None:
    options = harness.parser(__doc__, ["onnx", "numpy", "jax", "torch"]).parse_args()
    packages = ("onnxruntime" if name == "onnx" else name for name in options.peers)
    print(harness.machine(*packages))
    peers = "onnx", "numpy", "jax"
    gains = report({"predict": predictions}, PREDICTED, peers, predict_target, options)
    harness.summary(gains, PREDICT_MEAN)
    by_hand = {
        "train_step": partial(steps, in_parts=False),
        "forward, backward, step": partial(steps, in_parts=True),
        "jacobian": jacobians,
    }
    report(by_hand, SMALL, ("torch", "jax"), lambda _: SMALL_TARGET, options)


if __name__ == "__main__":
    main()
