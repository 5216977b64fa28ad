"""The operations that a back end can run, and the plan that lists them.

A plan names *buffers*, which hold one row per sample, and *arrays*, which the caller supplies at
each run. Every operation but `weight_gradient` treats samples independently, so a back end may
take a tile of samples through all of them while it is in cache or shared memory.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, NewType

if TYPE_CHECKING:
    from fastmlp.scaling import Scaling

Buffer = NewType("Buffer", int)
Domain = Literal["real", "non_negative", "unit_interval", "probabilities"]


class Plan:
    """Records operations. Each method adds one, and returns the buffer that it writes.

    Arrays are numbered in the order in which they are first named.
    """

    def __init__(self, sizes: Sequence[int]) -> None:
        self.sizes = sizes
        self.widths: list[int] = []
        self.arrays: list[str] = []
        self.scalings: list[tuple[list[float], list[float]]] = []
        self.ops: list[dict[str, object]] = []
        self._named: dict[str, Buffer] = {}

    def buffer(self, name: str, width: int) -> Buffer:
        """The buffer of that name, made at its first use."""
        if name not in self._named:
            self._named[name] = Buffer(len(self.widths))
            self.widths.append(width)
        return self._named[name]

    def load(
        self, array: str, width: int, domain: Domain = "real", scaling: Scaling | None = None
    ) -> Buffer:
        """Gather rows of any numeric type as ``(x - shift) * scale``, and check their domain."""
        fields = {"array": self._array(array), "scaling": self._scaling(scaling)}
        return self._emit("load", array, width, domain=domain, **fields)

    def load_columns(self, array: str, column: int, width: int) -> Buffer:
        """`load` for part of an array: `width` columns, from `column` on."""
        name = f"{array}[{column}]"
        return self._emit("load", name, width, array=self._array(array), column=column)

    def load_labels(self, array: str, classes: int) -> Buffer:
        """Gather class indices as one-hot rows, and check that each is a class."""
        return self._emit("load_labels", array, classes, array=self._array(array))

    def unit(self, name: str, width: int, column: int, value: float) -> Buffer:
        """Rows of zeros with `value` at `column`."""
        return self._emit("unit", name, width, column=column, value=value)

    def store(
        self, source: Buffer, array: str, column: int = 0, scaling: Scaling | None = None
    ) -> None:
        """Write ``source * scale + shift`` to an array's columns, from `column` on."""
        fields = {"array": self._array(array), "scaling": self._scaling(scaling)}
        self._add("store", source=source, column=column, **fields)

    def dense(
        self,
        name: str,
        layer: int,
        source: Buffer,
        activation: str,
        dropout: float = 0.0,
        Z: Buffer | None = None,
        slope: Buffer | None = None,
    ) -> Buffer:
        """``g(W source + b) * mask``, where the dropout mask is 0 or ``1 / (1 - dropout)``.

        Also fills `Z` with ``W source + b`` and `slope` with ``g'(Z) * mask``, if they are given.
        """
        fields = {"activation": activation, "dropout": dropout, "Z": Z, "slope": slope}
        return self._emit("dense", name, self.sizes[layer], layer=layer, source=source, **fields)

    def softmax(self, name: str, source: Buffer, log_A: Buffer | None = None) -> Buffer:
        """The softmax of each row. Also fills `log_A` with its logarithm, if that is given."""
        return self._emit("softmax", name, self.widths[source], source=source, log_A=log_A)

    def loss(
        self,
        loss: str,
        Z: Buffer,
        A: Buffer,
        Y: Buffer,
        weight: Buffer | None,
        out: Buffer | None = None,
        dA: Buffer | None = None,
    ) -> None:
        """Add each sample's loss, times its weight, to the run's total.

        Fills `out`, if given, with the weighted gradient: dZ for a loss that is paired with its
        output activation, and dA for the others. Fills `dA`, if given, with the weighted dA.
        For cross-entropy, `Z` is the logarithm of `A`.
        """
        self._add("loss", loss=loss, Z=Z, A=A, Y=Y, weight=weight, out=out, dA=dA)

    def chain(
        self, name: str, source: Buffer, activation: str, A: Buffer, slope: Buffer | None
    ) -> Buffer:
        """``source * g'``, where g' is `slope` if that is given, and otherwise follows from `A`."""
        fields = {"activation": activation, "A": A, "slope": slope}
        return self._emit("chain", name, self.widths[source], source=source, **fields)

    def softmax_backward(self, name: str, source: Buffer, A: Buffer) -> Buffer:
        """The softmax's vector-Jacobian product, ``A * (source - sum(source * A))``."""
        return self._emit("softmax_backward", name, self.widths[source], source=source, A=A)

    def dense_backward(
        self,
        name: str,
        layer: int,
        source: Buffer,
        activation: str = "identity",
        A: Buffer | None = None,
        slope: Buffer | None = None,
    ) -> Buffer:
        """``W^T source``, and then `chain` in the same kernel if `A` or `slope` is given."""
        fields = {"layer": layer, "activation": activation, "A": A, "slope": slope}
        return self._emit("dense_backward", name, self.sizes[layer - 1], source=source, **fields)

    def weight_gradient(self, layer: int, source: Buffer, A: Buffer) -> None:
        """Sum ``source A^T`` into the layer's dW, and `source` into its db, over the samples."""
        self._add("weight_gradient", layer=layer, source=source, A=A)

    def _emit(self, kind: str, name: str, width: int, **fields: object) -> Buffer:
        out = self.buffer(name, width)
        self._add(kind, out=out, **fields)
        return out

    def _add(self, kind: str, **fields: object) -> None:
        self.ops.append({"kind": kind} | {k: v for k, v in fields.items() if v is not None})

    def _array(self, name: str) -> int:
        if name not in self.arrays:
            self.arrays.append(name)
        return self.arrays.index(name)

    def _scaling(self, scaling: Scaling | None) -> int | None:
        if scaling is None:
            return None
        columns = (scaling.shift.tolist(), scaling.scale.tolist())
        if columns not in self.scalings:
            self.scalings.append(columns)
        return self.scalings.index(columns)
