"""`MLPClassifier`."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.preprocessing import LabelBinarizer
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import is_multilabel, unique_labels

from fastmlp.sklearn import labels, parameters
from fastmlp.sklearn.base import BaseMLP, Targets


def _is_stochastic(estimator: MLPClassifier) -> bool:
    if estimator.solver == "lbfgs":
        raise AttributeError("partial_fit needs a stochastic solver, 'adam' or 'sgd'")
    return True


class MLPClassifier(ClassifierMixin, BaseMLP):  # type: ignore[misc]
    """A faster `sklearn.neural_network.MLPClassifier`, with all its parameters and attributes.

    Only the additions are listed here.

    Parameters
    ----------
    activation : str
        "logistic", or any activation of `fastmlp.Network`.
    device : "auto", "cpu", "cuda" or "cuda:N"
    dropout : float
        The share of hidden units that each training sample drops. Not for "lbfgs".
    class_weight : dict or "balanced", optional
        Multiplies the sample weights. A dict maps labels to weights, and the rest get 1.

    Attributes
    ----------
    network_ : fastmlp.Network
        Shares the estimator's weights.
    """

    _checks = parameters.CLASSIFIER
    _sparse_targets = False  # a sparse multilabel y gives sparse predictions
    loss = "log_loss"

    def __init__(
        self,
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
        class_weight: dict[Any, float] | str | None = None,
    ) -> None:
        self._keep(locals())

    @available_if(_is_stochastic)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None) -> Any:
        """Train for one epoch on these samples, continuing from any earlier training.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.
        classes : array-like, (n_classes,)
            Every label that will ever occur. Needed at the first call only.

        Returns
        -------
        self
        """
        known = getattr(self, "classes_", None)
        if known is None and classes is None:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        if classes is not None and not np.array_equal(classes, known):  # type: ignore[arg-type]
            classes = unique_labels(classes)
            if known is not None and not np.array_equal(classes, known):
                raise ValueError(
                    f"`classes={classes!r}` is not the same as on last call to partial_fit, "
                    f"when it was {known!r}"
                )
        if self.class_weight == "balanced":
            raise ValueError(
                "class_weight='balanced' needs the whole training set; give partial_fit a dict, "
                "such as one from sklearn.utils.compute_class_weight"
            )
        return self._fit(X, y, sample_weight, True, classes if known is None else known)

    def predict(self, X: Any) -> Any:
        """The labels, (n_samples,); for a multilabel model, 0 or 1, (n_samples, n_classes)."""
        decisions = labels.decide(self._outputs(X), self.out_activation_)
        if decisions.ndim == 2 and decisions.shape[1] > 1:
            present = decisions.astype(np.int64)
            return scipy.sparse.csr_matrix(present) if self._sparse_targets else present
        # With one class there is still one output, and either decision is that class.
        return np.take(self.classes_, decisions.ravel(), mode="clip")

    def predict_proba(self, X: Any) -> NDArray[Any]:
        """The probability of each class of `classes_`, (n_samples, n_classes)."""
        outputs = self._outputs(X)
        return np.concatenate((1 - outputs, outputs), axis=1) if outputs.shape[1] == 1 else outputs

    def predict_log_proba(self, X: Any) -> NDArray[Any]:
        """The logarithm of `predict_proba`."""
        probabilities = self.predict_proba(X)
        np.log(probabilities, out=probabilities)
        return probabilities

    def _targets(
        self, y: Any, weights: Any, fresh: bool, incremental: bool, classes: Any
    ) -> Targets:
        attributes: dict[str, Any] = {}
        if fresh or not hasattr(self, "classes_"):
            found = LabelBinarizer().fit(y).classes_  # refuses a y that is not labels
            classes = found if classes is None else classes
            attributes = {"classes_": classes, "_sparse_targets": scipy.sparse.issparse(y)}
        else:
            classes = self.classes_
            if y.ndim == 2 and not (self._is_multilabel() and is_multilabel(y)):
                raise ValueError("y has several columns, so it and the model must be multilabel")
            if y.ndim == 1 and self._is_multilabel():
                raise ValueError("the model is multilabel, so y needs a column for each class")

        if y.ndim == 2:
            if self.class_weight is not None:
                raise ValueError("class_weight needs one label per sample; use sample_weight")
            return Targets(labels.indicators(y), weights, y.shape[1], "logistic", attributes)
        indices = labels.class_indices(y, classes, need_all=not incremental)
        if self.class_weight is not None:
            weights = labels.with_class_weights(self.class_weight, classes, indices, weights)
        width, output = (len(classes), "softmax") if len(classes) > 2 else (1, "logistic")
        return Targets(indices, weights, width, output, attributes)

    def _is_multilabel(self) -> bool:
        return self.out_activation_ == "logistic" and self._network().sizes[-1] > 1

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags
