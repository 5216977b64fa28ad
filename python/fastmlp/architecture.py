"""What a network computes: its sizes, activations and loss, apart from any weights."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from numpy.typing import NDArray

from fastmlp import _cpu, arguments
from fastmlp.plan import Domain

MAX_WIDTH = 2**24
MAX_DEPTH = 1000

ACTIVATIONS = tuple(_cpu.SLOPE_NEEDS_Z)
OUTPUTS = (*ACTIVATIONS, "softmax")
TARGET_DOMAIN: dict[str, Domain] = {
    "mse": "real",
    "mae": "real",
    "huber": "real",
    "log_loss": "unit_interval",
    "cross_entropy": "probabilities",
    "poisson": "non_negative",
}
PAIRED_OUTPUT = {"log_loss": "sigmoid", "cross_entropy": "softmax", "poisson": "exp"}


def slope_needs_z(activation: str) -> bool:
    """Whether g'(Z) cannot be recovered from A = g(Z)."""
    return _cpu.SLOPE_NEEDS_Z[activation]


@dataclass(frozen=True)
class Architecture:
    """Make one with `checked`."""

    sizes: tuple[int, ...]
    hidden: tuple[str, ...]
    output: str
    loss: str
    dropout: float

    @classmethod
    def checked(
        cls, sizes: object, activation: object, output: object, loss: object, dropout: object
    ) -> Architecture:
        """From `Network`'s arguments, filling in whichever of `output` and `loss` is None."""
        widths = _checked_sizes(sizes)
        hidden = _checked_hidden(activation, len(widths) - 2)
        g, loss_name = _checked_ending(output, loss)
        if g == "softmax" and widths[-1] == 1:
            raise ValueError("softmax over one output is always 1; use output='sigmoid'")
        return cls(widths, hidden, g, loss_name, arguments.real("dropout", dropout, below=1))

    @property
    def depth(self) -> int:
        """L, the number of layers with weights."""
        return len(self.sizes) - 1

    @cached_property
    def parameter_count(self) -> int:
        return sum((self.sizes[l - 1] + 1) * self.sizes[l] for l in range(1, len(self.sizes)))

    @property
    def is_classifier(self) -> bool:
        return self.output == "softmax" or self.loss == "log_loss"

    def g(self, l: int) -> str:
        """The activation of layer l."""
        return self.output if l == self.depth else self.hidden[l - 1]

    def layers(self, flat: NDArray[Any]) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
        """Views of W[l], (n[l], n[l-1]), and b[l], (n[l], 1), in a flat parameter buffer."""
        start = 0
        for fan_in, fan_out in zip(self.sizes, self.sizes[1:], strict=False):
            end = start + (fan_in + 1) * fan_out
            block = flat[start:end].reshape(fan_in + 1, fan_out).T
            yield block[:, :fan_in], block[:, fan_in:]
            start = end


def _checked_sizes(sizes: object) -> tuple[int, ...]:
    if isinstance(sizes, str) or not isinstance(sizes, Iterable):
        raise TypeError(f"sizes must be a list of widths, such as [784, 128, 10]; got {sizes!r}")
    widths = []
    for l, size in enumerate(sizes):
        if l > MAX_DEPTH:
            raise ValueError(f"sizes describes more than {MAX_DEPTH} layers, which is the limit")
        widths.append(arguments.integer(f"sizes[{l}]", size, 1, MAX_WIDTH))
    if len(widths) < 2:
        raise ValueError(f"sizes must give at least the input and output widths; got {widths}")
    return tuple(widths)


def _checked_hidden(activation: object, count: int) -> tuple[str, ...]:
    if isinstance(activation, str) or not isinstance(activation, Iterable):
        return (arguments.choice("activation", activation, ACTIVATIONS),) * count
    names = tuple(arguments.choice("activation", name, ACTIVATIONS) for name in activation)
    if len(names) != count:
        raise ValueError(
            f"activation must be one name, or one for each of the {count} hidden layers; "
            f"got {len(names)}. The last layer's is set by output="
        )
    return names


def _checked_ending(output: object, loss: object) -> tuple[str, str]:
    if loss is None:
        g = arguments.choice("output", "identity" if output is None else output, OUTPUTS)
        return g, next((name for name, paired in PAIRED_OUTPUT.items() if paired == g), "mse")
    name = arguments.choice("loss", loss, TARGET_DOMAIN)
    if output is None:
        return PAIRED_OUTPUT.get(name, "identity"), name
    g = arguments.choice("output", output, OUTPUTS)
    if PAIRED_OUTPUT.get(name, g) != g:
        raise ValueError(f"loss={name!r} needs output={PAIRED_OUTPUT[name]!r}; got output={g!r}")
    return g, name
