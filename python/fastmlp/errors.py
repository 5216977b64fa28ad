"""The package's exceptions. Native code raises them through the two functions here."""

from typing import NoReturn


class DivergenceError(ArithmeticError):
    """The loss or an update stopped being finite. The weights are still finite."""

    __module__ = "fastmlp"


class BadValuesError(ValueError):
    """A kernel met an unusable value. Bit i of ``args[0]`` is set if it was in array i."""


def raise_bad_values(arrays: int) -> NoReturn:
    raise BadValuesError(arrays)


def raise_divergence(_: int = 0) -> NoReturn:
    raise DivergenceError(
        "training diverged: the loss or an update is no longer finite. "
        "Try a lower learning rate, or standardize=True."
    )
