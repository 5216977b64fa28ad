"""The CPU contenders. Each starts from a case's weights, and trains by Adam, reshuffling at every
epoch. Libraries are imported on use, so that a run without one does not load it.

In bfloat16 the peers keep float32 weights, as fastmlp does, and bfloat16 activations.
"""

import itertools
import warnings
from typing import Any

import fastmlp
import numpy as np
from workloads import BETA1, BETA2, EPSILON, LEARNING_RATE, Array, Case


def network(case: Case, **options: Any) -> fastmlp.Network:
    settings = {"optimizer": fastmlp.Adam(LEARNING_RATE), "dtype": case.dtype, "device": "cpu"}
    net = fastmlp.Network(case.sizes, case.activation, loss=case.loss, **settings | options)
    for l, (W, b) in enumerate(case.weights(), 1):
        net.W[l], net.b[l] = W.T, b[:, None]
    return net


def adam(p: Any, m: Any, v: Any, g: Any, t: Any, sqrt: Any) -> tuple[Any, Any, Any]:
    """Update number t of a parameter and its moments, for a compiler to fuse."""
    m, v = BETA1 * m + (1 - BETA1) * g, BETA2 * v + (1 - BETA2) * g * g
    return p - LEARNING_RATE * sqrt(1 - BETA2**t) / (1 - BETA1**t) * m / (sqrt(v) + EPSILON), m, v


class Fastmlp:
    def __init__(self, case: Case, X: Array, y: Array) -> None:
        self.case, self.X, self.y, self.net = case, X, y, network(case)

    def train(self, epochs: int) -> None:
        self.net.fit(self.X, self.y, epochs, self.case.batch, progress=False)

    def predict(self, X: Array) -> Any:
        return self.net.predict(X)


class TorchEager:
    """Autograd, and the fused Adam."""

    def __init__(self, case: Case, X: Array, y: Array) -> None:
        import torch

        self.torch, self.case, self.X, self.y = torch, case, torch.tensor(X), torch.tensor(y)
        self.parameters = [torch.tensor(each.T.copy()) for each in itertools.chain(*case.weights())]
        F = torch.nn.functional
        in_place = {"relu": torch.relu_, "tanh": torch.tanh_, "sigmoid": torch.sigmoid_}
        self.g = in_place.get(case.activation) or getattr(F, case.activation)
        self.criterion, self.output = {
            "mse": (F.mse_loss, torch.asarray),
            "mae": (F.l1_loss, torch.asarray),
            "huber": (F.huber_loss, torch.asarray),
            "log_loss": (F.binary_cross_entropy_with_logits, torch.sigmoid),
            "cross_entropy": (F.cross_entropy, lambda Z: Z.softmax(1)),
            "poisson": (F.poisson_nll_loss, torch.exp),
        }[case.loss]
        self.prepare()

    def prepare(self) -> None:
        leaves = [each.requires_grad_() for each in self.parameters]
        self.adam = self.torch.optim.Adam(leaves, LEARNING_RATE, fused=True)

    def logits(self, parameters: list[Any], A: Any) -> Any:
        narrow = self.case.dtype == "bfloat16"
        for l in range(0, len(parameters), 2):
            operands = self.g(A) if l else A, *parameters[l : l + 2]
            A = self.torch.nn.functional.linear(*(x.bfloat16() if narrow else x for x in operands))
        return A.float() if narrow else A

    def loss(self, parameters: list[Any], X: Any, y: Any) -> Any:
        return self.criterion(self.logits(parameters, X), y)

    def step(self, X: Any, y: Any) -> None:
        self.adam.zero_grad()
        self.loss(self.parameters, X, y).backward()
        self.adam.step()

    def train(self, epochs: int) -> None:
        for _ in range(epochs):
            for rows in self.torch.randperm(self.case.samples).split(self.case.batch):
                self.step(self.X.index_select(0, rows), self.y.index_select(0, rows))

    def predict(self, X: Array) -> Any:
        with self.torch.no_grad():
            return self.output(self.logits(self.parameters, self.torch.from_numpy(X))).numpy()


class TorchCompiled(TorchEager):
    """Forward, backward and Adam in one compiled graph, so that a step is a single call."""

    def prepare(self) -> None:
        torch = self.torch
        torch.compiler.reset()  # or earlier cases would use up the limit on recompilations
        state = [(p, torch.zeros_like(p), torch.zeros_like(p)) for p in self.parameters]
        t = torch.zeros(1, dtype=self.X.dtype)  # with no axis, float64 steps compile to NaN

        def step(X: Any, y: Any) -> None:
            gradients = torch.func.grad(self.loss)(self.parameters, X, y)
            t.add_(1)
            for olds, g in zip(state, gradients, strict=True):
                for old, new in zip(olds, adam(*olds, g, t, torch.sqrt), strict=True):
                    old.copy_(new)

        self.step = torch.compile(step, fullgraph=True, dynamic=False)


class JaxScan:
    """An epoch is one `lax.scan` over donated buffers. NumPy shuffles, being faster at it."""

    def __init__(self, case: Case, X: Array, y: Array) -> None:
        import jax

        jax.config.update("jax_enable_x64", case.dtype == "float64")
        self.jax, self.case, self.random = jax, case, np.random.default_rng(0)
        parameters = list(itertools.chain(*case.weights()))
        m, v = ([np.zeros_like(each) for each in parameters] for _ in range(2))
        state = parameters, m, v, np.zeros((), case.storage)
        self.state, self.X, self.y = jax.device_put((state, X, y), jax.devices("cpu")[0])
        self.epoch, self.forward = jax.jit(self.scan, donate_argnums=0), jax.jit(self.outputs)

    def logits(self, parameters: list[Any], A: Any) -> Any:
        nn = self.jax.nn
        g = getattr(nn, self.case.activation)
        for l in range(0, len(parameters), 2):
            if l:
                A = g(A, approximate=False) if g is nn.gelu else g(A)
            A, W, b = (each.astype(self.case.dtype) for each in (A, *parameters[l : l + 2]))
            A = A @ W + b
        return A.astype(self.case.storage)

    def outputs(self, parameters: list[Any], X: Any) -> Any:
        nn, Z = self.jax.nn, self.logits(parameters, X)
        paired = {"log_loss": nn.sigmoid, "cross_entropy": nn.softmax, "poisson": self.jax.lax.exp}
        return paired[self.case.loss](Z) if self.case.loss in paired else Z

    def loss(self, parameters: list[Any], X: Any, y: Any) -> Any:
        jnp, nn, Z = self.jax.numpy, self.jax.nn, self.logits(parameters, X)
        terms = {
            "mse": lambda: jnp.square(Z - y),
            "mae": lambda: jnp.abs(Z - y),
            "huber": lambda: (c := jnp.clip(Z - y, -1, 1)) * (Z - y - c / 2),
            "log_loss": lambda: nn.softplus(Z) - y * Z,
            "cross_entropy": lambda: -jnp.take_along_axis(nn.log_softmax(Z), y[:, None], 1),
            "poisson": lambda: jnp.exp(Z) - y * Z,
        }[self.case.loss]()
        return terms.sum() / len(Z)

    def update(self, state: Any, gradients: list[Any]) -> Any:
        *lists, t = state
        layers = zip(*lists, gradients, strict=True)
        updated = (adam(*each, t + 1, self.jax.numpy.sqrt) for each in layers)
        return *map(list, zip(*updated, strict=True)), t + 1

    def step(self, state: Any, X: Any, y: Any) -> Any:
        return self.update(state, self.jax.grad(self.loss)(state[0], X, y))

    def scan(self, state: Any, X: Any, y: Any, batches: Any) -> Any:
        def body(state: Any, rows: Any) -> Any:
            batch = (each.at[rows].get(mode="promise_in_bounds") for each in (X, y))
            return self.step(state, *batch), None

        return self.jax.lax.scan(body, state, batches)[0]

    def train(self, epochs: int) -> None:
        for _ in range(epochs):
            order = self.random.permutation(self.case.samples).astype(np.int32)
            self.state = self.epoch(self.state, self.X, self.y, order.reshape(-1, self.case.batch))
        self.jax.block_until_ready(self.state)

    def predict(self, X: Array) -> Any:
        return np.asarray(self.forward(self.state[0], X))


class Sklearn:
    def __init__(self, case: Case, X: Array, y: Array) -> None:
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.neural_network import MLPClassifier, MLPRegressor

        warnings.simplefilter("ignore", ConvergenceWarning)
        if case.loss in ("mse", "poisson"):
            self.model = MLPRegressor(loss="poisson" if case.loss == "poisson" else "squared_error")
        else:
            self.model = MLPClassifier()
        self.model.set_params(
            hidden_layer_sizes=case.sizes[1:-1],
            activation="logistic" if case.activation == "sigmoid" else case.activation,
            alpha=0,
            batch_size=case.batch,
            learning_rate_init=LEARNING_RATE,
            n_iter_no_change=np.inf,
            warm_start=True,
            random_state=0,
        )
        self.X, self.y = X, y.ravel() if case.sizes[-1] == 1 else y
        self.train(1)  # only a fitted model has weights to replace
        self.model.coefs_, self.model.intercepts_ = map(list, zip(*case.weights(), strict=True))

    @staticmethod
    def supports(case: Case, y: Array) -> bool:
        lacks_a_class = case.loss == "cross_entropy" and len(np.unique(y)) < case.sizes[-1]
        return (
            case.activation in ("relu", "tanh", "sigmoid")
            and case.loss not in ("mae", "huber")
            and case.dtype != "bfloat16"
            and not lacks_a_class
        )

    def train(self, epochs: int) -> None:
        self.model.set_params(max_iter=epochs).fit(self.X, self.y)

    def predict(self, X: Array) -> Any:
        return getattr(self.model, "predict_proba", self.model.predict)(X).reshape(len(X), -1)


PEERS = {"jax": JaxScan, "eager": TorchEager, "compiled": TorchCompiled, "sklearn": Sklearn}
PACKAGES = {"jax": "jax", "eager": "torch", "compiled": "torch", "sklearn": "scikit-learn"}
