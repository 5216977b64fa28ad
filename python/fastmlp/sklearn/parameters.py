"""Checks of the constructor's arguments, which scikit-learn's convention puts off until a fit."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from fastmlp.architecture import ACTIVATIONS, MAX_WIDTH
from fastmlp.arguments import choice, flag, integer, real
from fastmlp.sklearn.errors import InvalidParameterError

Check = Callable[[str, Any], object]

_count = partial(integer, low=1)
_positive = partial(real, positive=True)
_fraction = partial(real, below=1)


def hidden_widths(sizes: Any) -> list[int]:
    return list(sizes) if isinstance(sizes, Iterable) else [sizes]


def _widths(name: str, value: Any) -> None:
    for width in hidden_widths(value):
        if isinstance(width, numbers.Real) and width <= 0:
            raise ValueError(f"hidden_layer_sizes must be > 0 in every layer; got {value!r}")
        integer(name, width, 1, MAX_WIDTH)


def _batch_size(name: str, value: Any) -> object:
    return choice(name, value, ("auto",)) if isinstance(value, str) else _count(name, value)


def _random_state(name: str, value: Any) -> None:
    if value is not None and not isinstance(value, np.random.RandomState):
        integer(f"{name}, unless it is None or a RandomState,", value, 0, 2**32 - 1)


def _verbose(name: str, value: Any) -> object:
    return isinstance(value, bool | np.bool_) or integer(name, value, 0)


def _momentum(name: str, value: Any) -> None:
    if real(name, value) > 1:
        raise ValueError(f"{name} must be at most 1; got {value}")


def _patience(name: str, value: Any) -> object:
    return value == math.inf or _count(name, value)


def _class_weight(name: str, value: Any) -> None:
    if value is not None and not isinstance(value, Mapping):
        choice(f"{name}, unless it is None or a dict,", value, ("balanced",))


SHARED: dict[str, Check] = {
    "hidden_layer_sizes": _widths,
    "activation": partial(choice, valid=("logistic", *ACTIVATIONS)),
    "solver": partial(choice, valid=("lbfgs", "sgd", "adam")),
    "alpha": real,
    "batch_size": _batch_size,
    "learning_rate": partial(choice, valid=("constant", "invscaling", "adaptive")),
    "learning_rate_init": _positive,
    "power_t": real,
    "max_iter": _count,
    "shuffle": flag,
    "random_state": _random_state,
    "tol": real,
    "verbose": _verbose,
    "warm_start": flag,
    "momentum": _momentum,
    "nesterovs_momentum": flag,
    "early_stopping": flag,
    "validation_fraction": _fraction,
    "beta_1": _fraction,
    "beta_2": _fraction,
    "epsilon": _positive,
    "n_iter_no_change": _patience,
    "max_fun": _count,
    "dropout": _fraction,
}
CLASSIFIER: dict[str, Check] = {**SHARED, "class_weight": _class_weight}
REGRESSOR: dict[str, Check] = {
    **SHARED,
    "loss": partial(choice, valid=("squared_error", "poisson")),
}


def check(estimator: Any, checks: dict[str, Check]) -> None:
    owner = type(estimator).__name__
    try:
        for name, check_one in checks.items():
            check_one(f"The '{name}' parameter of {owner}", getattr(estimator, name))
    except (TypeError, ValueError) as error:
        raise InvalidParameterError(str(error)) from None
    if estimator.dropout and estimator.solver == "lbfgs":
        raise InvalidParameterError("dropout needs solver='adam' or 'sgd': L-BFGS takes no noise")
