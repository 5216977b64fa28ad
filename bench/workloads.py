"""The networks that the benchmarks train, their data, and their exact results."""

import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

Array = NDArray[Any]

# Low enough that every workload's loss falls steadily, which is how a fit is checked.
LEARNING_RATE, BETA1, BETA2, EPSILON = 1e-4, 0.9, 0.999, 1e-8
# Relative to the largest output: a few roundings of the type.
AGREEMENT = {"float64": 1e-12, "float32": 2e-5, "bfloat16": 5e-2}

HIDDEN = {
    "relu": lambda Z: np.maximum(Z, 0),
    "tanh": np.tanh,
    "gelu": lambda Z: Z * special.ndtr(Z),
    "sigmoid": special.expit,
    "silu": lambda Z: Z * special.expit(Z),
    "softplus": lambda Z: np.logaddexp(Z, 0),
}
OUTPUT = {
    "log_loss": special.expit,
    "cross_entropy": lambda Z: special.softmax(Z, axis=1),
    "poisson": np.exp,
}
LOSSES = {
    "mse": lambda A, y: (A - y) ** 2,
    "mae": lambda A, y: np.abs(A - y),
    "huber": lambda A, y: special.huber(1, A - y),
    "log_loss": lambda A, y: -np.log(np.where(y, A, 1 - A)),
    "cross_entropy": lambda A, y: -np.log(A[np.arange(len(y)), y]),
    "poisson": lambda A, y: A - y * np.log(A),
}


@dataclass(frozen=True)
class Case:
    name: str
    sizes: tuple[int, ...]
    batch: int
    steps_per_epoch: int = 1
    activation: str = "relu"
    dtype: str = "float32"
    loss: str = "mse"

    @property
    def samples(self) -> int:
        return self.batch * self.steps_per_epoch

    @property
    def storage(self) -> str:
        """The type of the data and the weights."""
        return "float32" if self.dtype == "bfloat16" else self.dtype

    @property
    def layers(self) -> str:
        return "-".join(map(str, self.sizes))

    @property
    def flops(self) -> int:
        """Of a step's products: three for each layer, less the dA[0] that no one needs."""
        products = [n * k for n, k in itertools.pairwise(self.sizes)]
        return 2 * self.batch * (3 * sum(products) - products[0])

    def weights(self) -> list[tuple[Array, ...]]:
        """(W transposed, b) for each layer."""
        random = np.random.default_rng(0)
        layers = [
            (random.normal(0, n**-0.5, (n, k)), random.normal(0, 0.1, k))
            for n, k in itertools.pairwise(self.sizes)
        ]
        return [tuple(each.astype(self.storage) for each in layer) for layer in layers]

    def data(self) -> tuple[Array, Array]:
        """X, and a y that depends on it and suits the loss."""
        random, inputs = np.random.default_rng(1), self.sizes[0]
        X = random.standard_normal((self.samples, inputs), np.float32).astype(self.storage, "C")
        y = np.sin(X @ random.normal(0, inputs**-0.5, (inputs, self.sizes[-1])).astype(X.dtype))
        if self.loss == "cross_entropy":
            return X, y.argmax(axis=1)
        if self.loss == "log_loss":
            return X, (y > 0).astype(X.dtype)
        return X, np.exp(y).round() if self.loss == "poisson" else y

    def exact_predictions(self, X: Array) -> Array:
        """A[L] before any training, in float64."""
        A = X.astype(np.float64)
        for l, (W, b) in enumerate(self.weights()):
            A = (HIDDEN[self.activation](A) if l else A) @ W + b
        return OUTPUT.get(self.loss, np.asarray)(A)

    def mean_loss(self, A: Any, y: Array) -> float:
        return float(LOSSES[self.loss](np.asarray(A, np.float64), y).sum() / len(y))


WORKLOADS = {
    case.name: case
    for case in (
        Case("tiny", (2, 16, 16, 1), 32, 256, "tanh"),
        Case("tabular", (54, 128, 128, 7), 256, 200),
        Case("shallow", (784, 100, 10), 200, 300),
        Case("image", (784, 256, 128, 10), 128, 468),
        Case("field", (32, 64, 64, 64, 3), 16_384, 16),
        Case("wide", (1024, 1024, 1024, 1024, 16), 1024, 4),
    )
}

# These keep a drawn epoch to a fraction of a second, and its activations to 200 MB.
EPOCH_FLOPS, MAX_STEPS, MAX_ACTIVATIONS = 2e10, 200, 5e7
UPDATE_COST_IN_ROWS = 32


def random_draw(seed: int, count: int) -> list[Case]:
    """Log-uniform widths and batches. Batches, depths, activations and losses are stratified."""
    random = np.random.default_rng(seed)
    depths, activations, losses = (
        random.permutation(np.resize(random.permutation(list(each)), count)).tolist()
        for each in (range(1, 9), HIDDEN, LOSSES)
    )
    cases: list[Case] = []
    while (i := len(cases)) < count:
        batch = round(100_000 ** ((i + random.random()) / count))
        widths = np.exp(random.uniform(math.log(3), math.log(2000), depths[i] + 2)).round()
        sizes = tuple(int(n - (n % 16 == 0)) for n in widths)
        cost = Case("", sizes, batch + UPDATE_COST_IN_ROWS).flops
        if cost <= EPOCH_FLOPS and batch * sum(sizes) <= MAX_ACTIVATIONS:
            steps = min(MAX_STEPS, EPOCH_FLOPS / cost, MAX_ACTIVATIONS / (batch * sum(sizes)))
            cases.append(Case(f"#{i:02}", sizes, batch, int(steps), activations[i], loss=losses[i]))
    return cases
