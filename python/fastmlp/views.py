"""Arrays indexed by layer: a network's W and b, a forward cache, and gradients."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from numpy.typing import NDArray

from fastmlp.architecture import Architecture
from fastmlp.arrays import Array
from fastmlp.boundary import host_array
from fastmlp.diagnosis import require_valid
from fastmlp.model import Model
from fastmlp.recipes import Layout


class ByLayer(Mapping[int, Any]):
    """A mapping from layer numbers, as in the equations, to arrays."""

    def __init__(self, name: str, layers: range) -> None:
        self._name, self._layers = name, layers

    def __iter__(self) -> Iterator[int]:
        return iter(self._layers)

    def __len__(self) -> int:
        return len(self._layers)

    def __repr__(self) -> str:
        return f"<{self._name}[l] for l from {self._layers[0]} to {self._layers[-1]}>"

    def _checked(self, l: int) -> int:
        if l not in self._layers:
            first, last = self._layers[0], self._layers[-1]
            raise KeyError(f"{self._name}[{l!r}] does not exist: layers run from {first} to {last}")
        return int(l)


class FlatViews(ByLayer):
    """The W-shaped or b-shaped parts of a flat buffer. Assigning to one copies into it."""

    def __init__(self, name: str, net: Architecture, flat: NDArray[Any]) -> None:
        super().__init__(name, range(1, net.depth + 1))
        self._parts = [W if name.endswith("W") else b for W, b in net.layers(flat)]

    def __getitem__(self, l: int) -> NDArray[Any]:
        return self._parts[self._checked(l) - 1]

    def __setitem__(self, l: int, value: Any) -> None:
        part, name = self[l], f"{self._name}[{l}]"
        array = host_array(value, name, part.shape)
        require_valid(name, array, part.dtype)
        part[...] = array


class Parameters(ByLayer):
    """`Network.W` or `Network.b`: read-only snapshots, and assignment that copies."""

    def __init__(self, name: str, model: Model) -> None:
        super().__init__(name, range(1, model.net.depth + 1))
        self._model = model

    def __getitem__(self, l: int) -> NDArray[Any]:
        snapshot = FlatViews(self._name, self._model.net, self._model.read())[l].copy()
        snapshot.flags.writeable = False
        return snapshot

    def __setitem__(self, l: int, value: Any) -> None:
        with self._model.lock:
            flat = self._model.read()
            FlatViews(self._name, self._model.net, flat)[l] = value
            self._model.write(flat)


class ColumnViews(ByLayer):
    """Per-sample arrays that lie side by side in one wider array."""

    def __init__(self, name: str, table: Array, layout: Layout, transposed: bool) -> None:
        layers = [l for kind, l in layout.spans if kind == name]
        super().__init__(name, range(layers[0], layers[-1] + 1))
        self._table, self._layout, self._transposed = table, layout, transposed

    def __getitem__(self, l: int) -> Any:
        span = self._layout.spans[self._name, self._checked(l)]
        view = self._table[:, span.start : span.stop]
        return view.T if self._transposed else view
