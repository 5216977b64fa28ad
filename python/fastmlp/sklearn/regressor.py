"""`MLPRegressor`."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import RegressorMixin
from sklearn.utils import check_array

from fastmlp.diagnosis import require_valid
from fastmlp.sklearn import parameters
from fastmlp.sklearn.base import BaseMLP, Targets


class MLPRegressor(RegressorMixin, BaseMLP):  # type: ignore[misc]
    """A faster `sklearn.neural_network.MLPRegressor`, with all its parameters and attributes.

    It adds `device`, `dropout`, more activations and `network_`, as `MLPClassifier` describes.
    """

    _checks = parameters.REGRESSOR

    def __init__(
        self,
        loss: str = "squared_error",
        hidden_layer_sizes: Any = (100,),
        activation: str = "relu",
        *,
        solver: str = "adam",
        alpha: float = 1e-4,
        batch_size: int | str = "auto",
        learning_rate: str = "constant",
        learning_rate_init: float = 1e-3,
        power_t: float = 0.5,
        max_iter: int = 200,
        shuffle: bool = True,
        random_state: int | np.random.RandomState | None = None,
        tol: float = 1e-4,
        verbose: bool | int = False,
        warm_start: bool = False,
        momentum: float = 0.9,
        nesterovs_momentum: bool = True,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        beta_1: float = 0.9,
        beta_2: float = 0.999,
        epsilon: float = 1e-8,
        n_iter_no_change: float = 10,
        max_fun: int = 15000,
        device: str = "auto",
        dropout: float = 0.0,
    ) -> None:
        self._keep(locals())

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Any:
        """Train for one epoch on these samples, continuing from any earlier training.

        Takes the arguments of `fit`, and returns self.
        """
        return self._fit(X, y, sample_weight, incremental=True)

    def predict(self, X: Any) -> NDArray[Any]:
        """The predictions, (n_samples, n_outputs); or (n_samples,) if there is one output."""
        outputs = self._outputs(X)
        return outputs.ravel() if outputs.shape[1] == 1 else outputs

    def _targets(
        self, y: Any, weights: Any, fresh: bool, incremental: bool, classes: Any
    ) -> Targets:
        y = y if isinstance(y, np.ndarray) else y.toarray()
        if y.dtype.kind not in "fiub":
            y = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
        is_poisson = self.loss == "poisson"
        if is_poisson:
            require_valid("y", y, np.dtype(np.float64), "non_negative")
        width, output = y.size // len(y), "exp" if is_poisson else "identity"
        return Targets(np.ascontiguousarray(y), weights, width, output, {})
