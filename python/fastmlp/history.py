"""The record of a fit."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from fastmlp.extras import import_extra


@dataclass
class History:
    """What `Network.fit` returns, and what its callback receives after each epoch.

    Attributes
    ----------
    loss : list of float
        The mean training loss of each epoch, each batch's taken before its update.
    val_loss : list of float
        The validation loss after each epoch; empty without validation.
    """

    loss: list[float] = field(default_factory=list)
    val_loss: list[float] = field(default_factory=list)

    @property
    def best_epoch(self) -> int | None:
        """The index of the lowest validation loss, if there is one."""
        return self.val_loss.index(min(self.val_loss)) if self.val_loss else None

    def plot(self, ax: Any = None) -> Any:
        """Draw the losses on matplotlib axes, new ones by default, and return the axes."""
        if ax is None:
            ax = import_extra("matplotlib.pyplot", "plot").subplots()[1]
        for label, losses in (("training", self.loss), ("validation", self.val_loss)):
            if losses:
                ax.plot(range(1, len(losses) + 1), losses, label=label)
        ax.set(xlabel="epoch", ylabel="loss")
        ax.locator_params(axis="x", integer=True)
        ax.legend()
        return ax
