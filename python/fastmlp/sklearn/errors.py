"""Exceptions that code written for scikit-learn's estimators already catches."""

from fastmlp.errors import DivergenceError


class InvalidParameterError(ValueError, TypeError):
    """A constructor argument is unusable. scikit-learn's has the same two bases."""


class SolverDivergenceError(DivergenceError, ValueError):
    """Divergence, which scikit-learn raises as a ValueError."""


def divergence() -> SolverDivergenceError:
    return SolverDivergenceError(
        "training diverged, and would have left non-finite parameter weights. "
        "Scale X and y, or lower learning_rate_init."
    )
