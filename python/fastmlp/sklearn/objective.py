"""scikit-learn's training objective, in terms of the sums that the kernels report.

Over a batch whose sample weights add up to `total`:

    loss     = (loss_factor * summed loss + summed offsets + alpha / 2 * sum(W^2)) / total
    gradient = (gradient_factor * summed gradient + alpha * W) / total
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import xlogy

from fastmlp import weighting
from fastmlp.model import Model
from fastmlp.sklearn.samples import Samples, SparseSamples


class Objective:
    """The data and the penalty. `y` holds class indices for a softmax, and else the targets."""

    def __init__(
        self, model: Model, X: Any, y: NDArray[Any], weights: weighting.Weights | None, alpha: float
    ) -> None:
        self.model, self.y, self.given_weights = model, y, weights
        self.alpha = float(alpha)
        self.weights: NDArray[Any] | None = None
        if weights is not None:
            # Weights of mean 1 are safe in float32. Scaling alpha alike keeps the objective.
            self.weights = weighting.with_mean_one(weights, model.dtype)
            self.alpha /= float(weights.mean())

        # The reported squared loss is halved and averaged over outputs; its gradient only halved.
        squared = model.net.loss == "mse"
        self.gradient_factor = 0.5 if squared else 1.0
        self.loss_factor = 0.5 / model.net.sizes[-1] if squared else 1.0

        # Half the Poisson deviance has terms in y alone, which the kernel's loss leaves out.
        self.offsets: NDArray[Any] | None = None
        if model.net.loss == "poisson":
            counts = y.reshape(len(y), -1).astype(np.float64)
            self.offsets = (xlogy(counts, counts) - counts).sum(axis=1)
            self.offsets *= 1 if self.weights is None else self.weights

        rest = (y,) if self.weights is None else (y, self.weights)
        self.samples = (Samples if isinstance(X, np.ndarray) else SparseSamples)(model, X, *rest)
