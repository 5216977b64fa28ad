"""The contenders of peers.py, set up for a GPU. Each has its own view of X and y, which are on it.

`predict` takes the first batch of X, and returns when the result is ready. In bfloat16 the peers
predict from weights that they have already rounded.
"""

import functools
import itertools
from typing import Any

import fastmlp
import jax
import numpy as np
import peers
import torch
from workloads import LEARNING_RATE, Case


class Fastmlp:
    def __init__(self, case: Case, X: torch.Tensor, y: torch.Tensor) -> None:
        self.case, self.net = case, peers.network(case, device=X.device.type)
        self.X, self.y = map(fastmlp.cuda.from_dlpack if X.is_cuda else np.asarray, (X, y))
        self.batch = self.X[: case.batch]

    train = peers.Fastmlp.train

    def predict(self) -> Any:
        return self.net.predict(self.batch)


class TorchEager:
    """Autograd and the fused Adam, with one gather for each epoch."""

    logits = peers.TorchEager.logits

    def __init__(self, case: Case, X: torch.Tensor, y: torch.Tensor) -> None:
        self.torch, self.case, self.X, self.y, self.batch = torch, case, X, y, X[: case.batch]
        self.g = getattr(torch, f"{case.activation}_")
        self.parameters = [
            torch.tensor(each.T.copy(), device=X.device, requires_grad=True)
            for each in itertools.chain(*case.weights())
        ]
        self.rounded = [each.detach().to(getattr(torch, case.dtype)) for each in self.parameters]
        self.adam = torch.optim.Adam(
            self.parameters, LEARNING_RATE, fused=True, capturable=X.is_cuda
        )
        self.order = torch.arange(case.samples, device=X.device)

    def run(self, function: Any) -> Any:
        return function()

    def epoch(self) -> None:
        batches = (each[self.order].split(self.case.batch) for each in (self.X, self.y))
        for X, y in zip(*batches, strict=True):
            self.adam.zero_grad()
            torch.nn.functional.mse_loss(self.logits(self.parameters, X), y).backward()
            self.adam.step()

    def forward(self) -> Any:
        return self.logits(self.rounded, self.batch)

    def train(self, epochs: int) -> None:
        for _ in range(epochs):
            torch.randperm(self.case.samples, out=self.order)
            self.run(self.epoch)
        for rounded, exact in zip(self.rounded, self.parameters, strict=True):
            rounded.copy_(exact.detach())

    def predict(self) -> Any:
        result = self.run(self.forward)
        if result.is_cuda:
            torch.cuda.current_stream().synchronize()
        return result


class TorchGraph(TorchEager):
    """A whole epoch is one CUDA graph, and so is a prediction."""

    def __init__(self, case: Case, X: torch.Tensor, y: torch.Tensor) -> None:
        super().__init__(case, X, y)
        self.graphs: dict[str, Any] = {}

    def run(self, function: Any) -> Any:
        if not self.X.is_cuda:
            return function()
        if function.__name__ not in self.graphs:
            function()  # lets cuBLAS and the optimizer allocate
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                self.graphs[function.__name__] = graph, function()
        graph, result = self.graphs[function.__name__]
        graph.replay()
        return result


class JaxScan(peers.JaxScan):
    """An epoch is one `lax.scan`, unrolled so that XLA puts many steps in each CUDA graph."""

    UNROLL = 8

    def __init__(self, case: Case, X: Any = None, y: Any = None) -> None:
        self.jax, self.case = jax, case
        parameters = list(itertools.chain(*case.weights()))
        zeros = [np.zeros_like(each) for each in parameters]
        self.state = parameters, zeros, zeros, np.float32(0)
        self.rounded = [each.astype(case.dtype) for each in parameters]
        if X is not None:
            self.X, self.y, self.batch = map(jax.numpy.from_dlpack, (X, y, X[: case.batch]))
            self.state, self.rounded = jax.device_put((self.state, self.rounded), self.X.device)
            self.epoch, self.forward = compile_jax(case)

    def shuffled_scan(self, state: Any, X: Any, y: Any) -> Any:
        case = self.case
        order = jax.random.permutation(jax.random.key(state[-1].astype("int32")), case.samples)
        batches = [each[order].reshape(case.steps_per_epoch, case.batch, -1) for each in (X, y)]
        state, _ = jax.lax.scan(
            lambda state, batch: (self.step(state, *batch), None),
            state,
            batches,
            unroll=self.UNROLL,
        )
        return state, [each.astype(case.dtype) for each in state[0]]

    def train(self, epochs: int) -> None:
        for _ in range(epochs):
            self.state, self.rounded = self.epoch(self.state, self.X, self.y)
        jax.block_until_ready(self.state)

    def predict(self) -> Any:  # type: ignore[override]
        return self.forward(self.rounded, self.batch).block_until_ready()


@functools.cache
def compile_jax(case: Case) -> tuple[Any, Any]:
    """An epoch and a prediction. It takes seconds, and several threads may call it at once."""
    model = JaxScan(case)
    inputs, outputs = case.sizes[0], case.sizes[-1]
    shapes = (case.samples, inputs), (case.samples, outputs), (case.batch, inputs)
    X, y, batch = (jax.ShapeDtypeStruct(shape, "float32") for shape in shapes)
    # JAX would round float32 operands to TF32.
    with jax.default_matmul_precision("highest" if case.dtype == "float32" else "default"):
        return (
            jax.jit(model.shuffled_scan).lower(model.state, X, y).compile(),
            jax.jit(model.outputs).lower(model.rounded, batch).compile(),
        )


PEERS = {"eager": TorchEager, "graph": TorchGraph, "jax": JaxScan}
