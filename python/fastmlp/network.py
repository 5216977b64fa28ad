"""`Network`, the public face of a model."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fastmlp import arguments, backends, fitting, manual, training, weighting
from fastmlp.architecture import Architecture
from fastmlp.arrays import empty_beside
from fastmlp.boundary import Boundary
from fastmlp.diagnosis import require_valid
from fastmlp.errors import BadValuesError
from fastmlp.history import History
from fastmlp.initializers import initial_parameters
from fastmlp.manual import Cache, Gradients
from fastmlp.model import MAX_SEED, Model, checked_precision
from fastmlp.optimizers import Adam, Optimizer, checked_optimizer
from fastmlp.preparation import Given
from fastmlp.snapshot import Snapshot
from fastmlp.views import Parameters


class Network:
    """A multi-layer perceptron. Threads may share one; their calls take turns.

    Parameters
    ----------
    sizes : sequence of int
        The widths n[0] to n[L], from the input to the output.
    activation : str or sequence of str
        One name, or one per hidden layer.
    output, loss : str, optional
        The last activation (or "softmax") and the loss. Each implies the other; with neither,
        they are "identity" and "mse".
    optimizer : SGD, Adam or AdamW, optional
        ``Adam(lr=1e-3)`` by default.
    init : "auto", "he", "glorot", "lecun" or float
        "auto" suits each activation. A float is the deviation of normal weights.
    omega : float
        The frequency of sine layers under ``init="auto"``.
    dropout : float
        The share of hidden units that each training sample drops.
    standardize : bool
        Learn the scaling of X, and of y if the output is "identity", at the first `fit`.
    dtype : "float32", "float64" or "bfloat16"
        "bfloat16" rounds the operands of products, and keeps sums and weights in float32.
    device : "auto", "cpu", "cuda" or "cuda:N"
    samples : "rows" or "columns"
        With "columns", every per-sample array goes in and comes out transposed.
    seed : int or None
        Fixes the weights, shuffles and dropout masks. None picks one at random.
    """

    def __init__(
        self,
        sizes: Sequence[int],
        activation: str | Sequence[str] = "relu",
        output: str | None = None,
        loss: str | None = None,
        *,
        optimizer: Optimizer | None = None,
        init: str | float = "auto",
        omega: float = 30.0,
        dropout: float = 0.0,
        standardize: bool = False,
        dtype: Any = "float32",
        device: str = "auto",
        samples: str = "rows",
        seed: int | None = 0,
    ) -> None:
        net = Architecture.checked(sizes, activation, output, loss, dropout)
        seed = int.from_bytes(os.urandom(4), "little") if seed is None else seed
        seed = arguments.integer("seed", seed, 0, MAX_SEED)
        model = Model(net, checked_precision(dtype), backends.resolve(device), seed)
        self._attach(model, samples, Adam() if optimizer is None else optimizer, standardize)
        model.write(initial_parameters(net, init, omega, seed, model.dtype))

    def _attach(self, model: Model, samples: str, optimizer: Optimizer, standardize: bool) -> None:
        transposed = arguments.choice("samples", samples, ("rows", "columns")) == "columns"
        self._model, self._boundary = model, Boundary(model, transposed)
        self._optimizer = checked_optimizer(optimizer)
        self._standardize = arguments.flag("standardize", standardize)
        self._draws = (0, 0)  # a step, and how many masks `forward` has drawn at it

    def fit(
        self,
        X: Any,
        y: Any,
        epochs: int = 10,
        batch_size: int | None = 128,
        *,
        shuffle: bool = True,
        sample_weight: Any = None,
        class_weight: weighting.ClassWeight = None,
        validation: tuple[Any, ...] | float | None = None,
        patience: int | None = None,
        callback: training.Callback | None = None,
        progress: bool | None = None,
        comm: Any = None,
    ) -> History:
        """Train, continuing from any earlier training.

        Parameters
        ----------
        X : (m, n[0])
        y : (m, n[L]); or (m,) for one output, or for class indices with softmax
        batch_size : int or None
            None is the full batch. An epoch's last batch may be short.
        sample_weight : (m,), optional
            Scaled to mean 1 over the training set.
        class_weight : dict or "balanced", optional
            Multiplies the sample weights, in the validation set too.
        validation : (X, y), (X, y, sample_weight) or float, optional
            A float holds out that fraction, class by class for a classifier.
        patience : int, optional
            Stop after this many epochs without a lower validation loss. Either way, the fit ends
            with the weights of its best epoch.
        callback : callable, optional
            Receives the history after each epoch, and stops the fit by returning True.
        progress : bool, optional
            By default a bar shows on a terminal or in a notebook, once a fit has run for a moment.
        comm : mpi4py communicator, optional
            Every rank calls `fit` on its own shard, and all end with the same model. They start
            from rank 0's state, and `batch_size` counts the samples of all ranks together.
        """
        options = training.Options(epochs, batch_size, shuffle, patience, callback, progress)
        given = Given(X, y, sample_weight, class_weight, validation)
        return fitting.fit(
            self._boundary, given, options, self._standardize, lambda: self._optimizer, comm
        )

    def predict(self, X: Any) -> Any:
        """A[L], (m, n[L]), in the units of y; (m,) after a fit on a flat y with one output.

        A 1-D X is one sample, whose axis the result drops.
        """
        boundary = self._boundary
        out, one = self._map(("predict",), X, self._model.net.sizes[-1])
        if boundary.flat_output:
            return out[0, 0] if one else out[:, 0]
        return out[0] if one else out.T if boundary.transposed else out

    def jacobian(self, X: Any) -> Any:
        """The derivatives of `predict`, (m, n[L], n[0]); for a 1-D X, (n[L], n[0])."""
        sizes = self._model.net.sizes
        out, one = self._map(("jacobian",), X, sizes[-1] * sizes[0])
        return out.reshape((sizes[-1], sizes[0]) if one else (len(out), sizes[-1], sizes[0]))

    def _map(self, recipe: tuple[str], X: Any, width: int) -> tuple[Any, bool]:
        """Run a recipe that takes X and gives a row per sample. Also says whether X was 1-D."""
        model, inputs = self._model, self._boundary.inputs(X, "X", True)
        one = inputs.ndim == 1
        rows = inputs[None] if one else inputs
        out = empty_beside(rows, (len(rows), width), model.dtype)
        try:
            with model.lock:
                model.programs[recipe].run((rows, out), None, 0, 0)
        except BadValuesError:
            raise self._boundary.explain_array("X", inputs) from None
        return out, one

    def evaluate(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The mean loss, without dropout. Standardised targets give it in standard units."""
        data = self._boundary.dataset(X, y)
        if sample_weight is not None:
            data.weights = weighting.batch_weights(sample_weight, len(data), self._model.dtype)
        with self._model.lock:
            return self._boundary.run("evaluate", data) / len(data)

    def train_step(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """`forward`, `backward` and `step` in one native call. Returns the loss before it."""
        model, data = self._model, self._boundary.dataset(X, y)
        count = len(data.X)
        if sample_weight is not None:
            data.weights = weighting.batch_weights(sample_weight, count, model.dtype)
        try:
            with model.lock:
                scalars, rule = self._next_scalars(1 / count), self._optimizer.rule
                program = model.programs[data.key("gradient")]
                return program.train_step(data.arrays, model.seed, rule, scalars) / count
        except BadValuesError as fault:
            raise self._boundary.explain(fault, data) from None

    def forward(self, X: Any, *, training: bool = False) -> Cache:
        """Every Z[l] and A[l]. With `training`, each call draws new dropout masks."""
        model = self._model
        with model.lock:
            if not (arguments.flag("training", training) and model.net.dropout):
                return manual.forward(self._boundary, X, False, 0)
            # The first draw at a step has the masks that `train_step` would use.
            draws = self._draws_at_step()
            cache = manual.forward(self._boundary, X, True, model.seed + draws * (MAX_SEED + 1))
            self._draws = model.engine.step, (draws + 1) % (MAX_SEED + 1)
            return cache

    def backward(
        self, cache: Cache, y: Any = None, *, output_grad: Any = None, sample_weight: Any = None
    ) -> Gradients:
        """The gradients of the loss on `y`, or of your own loss, whose dA[L] is `output_grad`."""
        with self._model.lock:
            return manual.backward(self._boundary, cache, y, output_grad, sample_weight)

    def step(self, grads: Gradients) -> None:
        """One update of the optimizer, from ``grads.dW`` and ``grads.db``."""
        model = self._model
        if not isinstance(grads, Gradients):
            raise TypeError(f"grads must come from backward; got {type(grads).__name__}")
        if grads._net.sizes != model.net.sizes:
            raise ValueError(f"grads are for sizes {grads._net.sizes}, not {model.net.sizes}")
        if not np.isfinite(grads._flat).all():
            for name, parts in (("dW", grads.dW), ("db", grads.db)):
                for l, part in parts.items():
                    require_valid(f"grads.{name}[{l}]", part, model.dtype)
        with model.lock:
            scalars = self._next_scalars(1.0)
            model.write(grads._flat, "gradient")
            model.engine.update(self._optimizer.rule, scalars)

    def _next_scalars(self, gradient_scale: float) -> tuple[float, ...]:
        if self._standardize and self._lacks_scaling():
            raise ValueError(
                "standardize=True learns its scaling in fit; call fit(X, y, epochs=0) first"
            )
        step = self._model.engine.step
        return self._optimizer.scalars(gradient_scale, step, step - self._model.moments_start)

    def _lacks_scaling(self) -> bool:
        return self._standardize and self._model.scaling.X is None

    def _draws_at_step(self) -> int:
        return self._draws[1] if self._draws[0] == self._model.engine.step else 0

    @property
    def W(self) -> Parameters:
        """W[l], (n[l], n[l-1]), for l from 1 to L: read-only snapshots. Assign to set one."""
        return Parameters("W", self._model)

    @property
    def b(self) -> Parameters:
        """b[l], (n[l], 1), like `W`."""
        return Parameters("b", self._model)

    @property
    def optimizer(self) -> Optimizer:
        """Assigning takes effect at once. An optimizer of the same kind keeps the moments."""
        return self._optimizer

    @optimizer.setter
    def optimizer(self, optimizer: Optimizer) -> None:
        with self._model.lock:
            if checked_optimizer(optimizer).rule.moments != self._optimizer.rule.moments:
                self._model.reset_moments()
            self._optimizer = optimizer

    @property
    def sizes(self) -> tuple[int, ...]:
        return self._model.net.sizes

    @property
    def activation(self) -> tuple[str, ...]:
        """The activation of each hidden layer."""
        return self._model.net.hidden

    @property
    def output(self) -> str:
        return self._model.net.output

    @property
    def loss(self) -> str:
        return self._model.net.loss

    @property
    def dropout(self) -> float:
        return self._model.net.dropout

    @property
    def dtype(self) -> str:
        return self._model.precision

    @property
    def device(self) -> str:
        return self._model.device

    @property
    def samples(self) -> str:
        return "columns" if self._boundary.transposed else "rows"

    @property
    def steps(self) -> int:
        """How many updates there have been."""
        return self._model.engine.step

    @property
    def parameter_count(self) -> int:
        return self._model.net.parameter_count

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        """The columns of the first DataFrame that was fitted."""
        return self._boundary.feature_names

    def __repr__(self) -> str:
        net = self._model.net
        layers = "".join(f" -> {net.sizes[l]} {net.g(l)}" for l in range(1, net.depth + 1))
        return (
            f"Network({net.sizes[0]}{layers}, loss={net.loss}, "
            f"{net.parameter_count:,} parameters, {self.dtype} on {self.device})"
        )

    def copy(self, *, dtype: Any = None, device: str | None = None) -> Network:
        """An independent network with the same weights, optimizer state and random stream."""
        snapshot = self._snapshot()
        if dtype is not None:
            snapshot = replace(snapshot, precision=checked_precision(dtype))
        return self._from_snapshot(snapshot, self.device if device is None else device)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write everything needed to predict and to continue training, as safetensors."""
        from fastmlp import files

        files.save(self._snapshot(), path)

    @classmethod
    def load(cls, path: str | os.PathLike[str], device: str = "auto") -> Network:
        """Read a file that `save` wrote."""
        from fastmlp import files

        return cls._from_snapshot(files.load(path), device)

    def to_onnx(self, path: str | os.PathLike[str]) -> None:
        """Write an ONNX model of `predict`. Needs the extra ``fastmlp[onnx]``."""
        from fastmlp import onnx_export

        onnx_export.export(self._snapshot(), path)

    def __getstate__(self) -> tuple[Snapshot, str]:
        return self._snapshot(), self.device

    def __setstate__(self, state: tuple[Snapshot, str]) -> None:
        snapshot, device = state
        self._restore(
            snapshot, device if device == "cpu" or device in backends.devices() else "auto"
        )

    def _snapshot(self) -> Snapshot:
        model, boundary = self._model, self._boundary
        with model.lock:
            states = ("parameters", *self._optimizer.rule.moments)
            return Snapshot(
                net=model.net,
                precision=model.precision,
                samples=self.samples,
                seed=model.seed,
                optimizer=self._optimizer,
                standardize=self._standardize,
                scaling=model.scaling,
                feature_names=boundary.feature_names,
                flat_output=boundary.flat_output,
                step=model.engine.step,
                moments_start=model.moments_start,
                draws=self._draws_at_step(),
                buffers={state: model.read(state) for state in states},
            )

    @classmethod
    def _from_snapshot(cls, snapshot: Snapshot, device: str) -> Network:
        network = cls.__new__(cls)
        network._restore(snapshot, device)
        return network

    def _restore(self, snapshot: Snapshot, device: str) -> None:
        model = Model(snapshot.net, snapshot.precision, backends.resolve(device), snapshot.seed)
        self._attach(model, snapshot.samples, snapshot.optimizer, snapshot.standardize)
        for state, flat in snapshot.buffers.items():
            if flat.dtype.itemsize > model.dtype.itemsize:
                require_valid(state, flat, model.dtype)
            model.write(flat, state)
        model.set_scaling(snapshot.scaling)
        model.engine.step, model.moments_start = snapshot.step, snapshot.moments_start
        self._boundary.feature_names = snapshot.feature_names
        self._boundary.flat_output = snapshot.flat_output
        self._draws = snapshot.step, snapshot.draws
