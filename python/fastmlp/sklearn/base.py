"""What the classifier and the regressor share: the course of a fit and of a prediction."""

from __future__ import annotations

import copy
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from fastmlp import weighting
from fastmlp.diagnosis import require_valid
from fastmlp.errors import BadValuesError
from fastmlp.network import Network
from fastmlp.sklearn import inputs, lbfgs, parameters, prediction, stochastic
from fastmlp.sklearn.objective import Objective
from fastmlp.sklearn.weights import Settings, WeightList, Weights


class Targets(NamedTuple):
    """A checked y, as the network takes it."""

    y: NDArray[Any]
    weights: weighting.Weights | None
    width: int
    output: str  # the activation that a new network would end in
    attributes: dict[str, Any]  # what the estimator learns from y


class BaseMLP(BaseEstimator):  # type: ignore[misc]
    """The base of `MLPClassifier` and `MLPRegressor`."""

    _checks: dict[str, parameters.Check]
    _weights: Weights
    n_iter_: int
    t_: int
    coefs_ = WeightList()
    intercepts_ = WeightList()

    def _keep(self, arguments: dict[str, Any]) -> None:
        """Store a constructor's `locals()` unchanged, as `clone` requires."""
        for name in (*self._checks, "device"):
            setattr(self, name, arguments[name])

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Any:
        """Train from new weights, or from the current ones with `warm_start`.

        Parameters
        ----------
        X : array-like or sparse matrix, (n_samples, n_features)
        y : array-like, (n_samples,) or (n_samples, n_outputs)
        sample_weight : array-like, (n_samples,), optional

        Returns
        -------
        self
        """
        return self._fit(X, y, sample_weight, incremental=False)

    @property
    def network_(self) -> Network:
        """The `fastmlp.Network` that holds the weights: for activations, Jacobians, files."""
        network = self._network()
        names = getattr(self, "feature_names_in_", None)
        network._boundary.feature_names = None if names is None else tuple(names)
        return network

    def _targets(
        self, y: Any, weights: Any, fresh: bool, incremental: bool, classes: Any
    ) -> Targets:
        raise NotImplementedError

    def _fit(
        self, X: Any, y: Any, sample_weight: Any, incremental: bool, classes: Any = None
    ) -> Any:
        parameters.check(self, self._checks)
        if incremental and self.early_stopping and self.solver != "lbfgs":
            raise ValueError("partial_fit does not support early_stopping=True")
        fresh = not (self.__sklearn_is_fitted__() and (self.warm_start or incremental))
        X, y = inputs.for_training(self, X, y, reset=fresh)
        weights = inputs.sample_weights(sample_weight, X.shape[0])
        targets = self._targets(y, weights, fresh, incremental, classes)
        if targets.weights is not None and not targets.weights.any():
            raise ValueError("the sample weights are all zero; at least one must be non-zero")
        random = check_random_state(self.random_state)
        if fresh:
            self._initialize(X, targets, random)
        network = self._network()
        _require_width("X", X.shape[1], network.sizes[0])
        _require_width("y", targets.width, network.sizes[-1])
        self.__dict__.update(targets.attributes, n_outputs_=targets.width)

        model = network._model
        objective = Objective(model, X, targets.y, targets.weights, self.alpha)
        try:
            with model.lock:
                if self.solver == "lbfgs":
                    lbfgs.fit(self, objective)
                else:
                    stochastic.Training(self, network, objective, random, incremental).run()
        except BadValuesError as fault:
            raise _overflow("X" if fault.args[0] & 1 else "y", model.dtype) from None
        finally:
            self._weights.publish()
        return self

    def _initialize(self, X: Any, targets: Targets, random: np.random.RandomState) -> None:
        sizes = [X.shape[1], *parameters.hidden_widths(self.hidden_layer_sizes), targets.width]
        dtype = np.float32 if X.dtype.type is np.float32 else np.float64
        if targets.y.dtype.kind == "f" and targets.y.itemsize > np.dtype(dtype).itemsize:
            require_valid("y", targets.y, np.dtype(dtype))
        self._weights = Weights.drawn(sizes, self._settings(targets.output), dtype, random)
        self.out_activation_, self.n_layers_ = targets.output, len(sizes)
        self.n_iter_ = self.t_ = 0
        for name in stochastic.RECORDS:
            self.__dict__.pop(name, None)

    def _settings(self, output: str) -> Settings:
        return Settings(self.activation, output, self.dropout, self.device)

    def _network(self) -> Network:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return self._weights.network(self._settings(self.out_activation_))

    def _outputs(self, X: Any) -> NDArray[Any]:
        """The last layer's activations, (n_samples, n_outputs)."""
        model = self._network()._model
        X = inputs.for_prediction(self, X)
        _require_width("X", X.shape[1], model.net.sizes[0])
        try:
            with model.lock:
                outputs = prediction.predict(model, X)
        except BadValuesError:
            pass
        else:
            return outputs.astype(np.promote_types(X.dtype, model.dtype), copy=False)
        inputs.fully_checked(self, X)  # raises scikit-learn's error for NaN and infinity
        raise _overflow("X", model.dtype)

    def __copy__(self) -> Any:
        # With shared weights, assigning one estimator's coefs_ would change the other's.
        twin = object.__new__(type(self))
        twin.__dict__.update(vars(self))
        if self.__sklearn_is_fitted__():
            twin._weights = copy.deepcopy(self._weights)
        return twin

    def __sklearn_is_fitted__(self) -> bool:
        return "_weights" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _require_width(name: str, found: int, expected: int) -> None:
    if found != expected:
        raise ValueError(f"{name} has {found} columns, but the weights are for {expected}")


def _overflow(name: str, dtype: np.dtype[Any]) -> ValueError:
    return ValueError(f"Input {name} contains NaN, infinity or a value too large for {dtype}")
