"""The progress bar of a fit."""

from __future__ import annotations

import sys
import time
from typing import Any

from fastmlp.history import History

DELAY_SECONDS = 0.5


class Progress:
    """With ``wanted=None``, shows only on a terminal or in a notebook, and after a moment."""

    def __init__(self, wanted: bool | None, epochs: int) -> None:
        self._epochs = epochs
        self._bar: Any = None
        self._due = time.monotonic() + (0 if wanted else DELAY_SECONDS)
        self._wanted = _someone_is_watching() if wanted is None else wanted

    def show(self, epochs_done: float, history: History) -> None:
        if not self._wanted or time.monotonic() < self._due:
            return
        if self._bar is None:
            from tqdm.auto import tqdm  # only now, since it takes longer than a small fit

            layout = "{l_bar}{bar}| {n:.1f}/{total} epochs [{elapsed}<{remaining}{postfix}]"
            self._bar = tqdm(total=self._epochs, initial=epochs_done, bar_format=layout)
        latest = {name: losses[-1] for name, losses in vars(history).items() if losses}
        self._bar.set_postfix(latest, refresh=False)
        self._bar.update(epochs_done - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


def _someone_is_watching() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
