"""SciPy's L-BFGS-B, over the kernels' loss and gradient."""

from __future__ import annotations

import math
import warnings
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import ThreadpoolController

from fastmlp.sklearn.errors import divergence
from fastmlp.sklearn.objective import Objective

if TYPE_CHECKING:
    from fastmlp.sklearn.base import BaseMLP


def fit(estimator: BaseMLP, objective: Objective) -> None:
    """Minimise the objective from the current weights. Sets `n_iter_` and `loss_`."""
    model, total = objective.model, len(objective.y)  # the sample weights have mean 1
    offset = 0.0 if objective.offsets is None else objective.offsets.sum()
    decay = np.zeros(model.net.parameter_count)
    for W, _ in model.net.layers(decay):
        W[...] = objective.alpha / total

    def loss_and_gradient(flat: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        model.write(flat)
        summed_loss, summed_gradient = objective.samples.gradient()
        gradient = decay * flat
        loss = (objective.loss_factor * summed_loss + offset) / total + 0.5 * gradient.dot(flat)
        gradient += summed_gradient * (objective.gradient_factor / total)
        return loss, gradient

    options = {"maxfun": estimator.max_fun, "maxiter": estimator.max_iter, "gtol": estimator.tol}
    start = model.read().astype(np.float64)
    # SciPy's BLAS threads would go on spinning, on the cores that the kernels need next.
    with _blas().limit(limits=1), np.errstate(over="ignore", invalid="ignore"):
        result = minimize(loss_and_gradient, start, method="L-BFGS-B", jac=True, options=options)
    if not (math.isfinite(result.fun) and np.isfinite(result.x).all()):
        model.write(start)
        raise divergence()
    model.write(result.x)
    estimator.n_iter_, estimator.loss_ = min(result.nit, estimator.max_iter), result.fun
    if result.status != 0:
        warnings.warn(
            f"lbfgs failed to converge after {estimator.n_iter_} iteration(s): {result.message}. "
            "Scale the data, or raise max_iter or max_fun.",
            ConvergenceWarning,
            stacklevel=4,
        )


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")
