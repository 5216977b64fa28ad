"""One whole plan for each thing that a network does: load, run passes, store."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from fastmlp import passes
from fastmlp.architecture import TARGET_DOMAIN, Architecture
from fastmlp.plan import Buffer, Plan
from fastmlp.scaling import Standardizer

Key = tuple[str, int]  # a field of the tape and a layer, such as ("Z", 2)


class Layout(NamedTuple):
    """The columns that hold each of several buffers, side by side in one array."""

    spans: dict[Key, range]
    width: int

    @classmethod
    def of(cls, keys: Iterable[Key], net: Architecture) -> Layout:
        spans, width = {}, 0
        for kind, l in keys:
            spans[kind, l] = range(width, width + net.sizes[l])
            width += net.sizes[l]
        return cls(spans, width)


@dataclass(frozen=True)
class Recipes:
    """Makes plans. Each docstring lists the arrays that the plan takes, in order.

    With `labels`, y holds class indices. With `weighted`, sample_weight follows y.
    """

    net: Architecture
    scaling: Standardizer

    def check(self, labels: bool, weighted: bool) -> Plan:
        """X, y. Only reads them, so that bad values are found before any weight changes."""
        plan, _ = self._start()
        self._targets(plan, labels, weighted)
        return plan

    def predict(self) -> Plan:
        """X, then the predictions."""
        plan, X = self._start()
        tape = passes.forward(plan, self.net, X)
        plan.store(tape.A[self.net.depth], "predictions", scaling=self.scaling.outputs)
        return plan

    def evaluate(self, labels: bool, weighted: bool) -> Plan:
        """X, y."""
        plan, X = self._start()
        Y, weight = self._targets(plan, labels, weighted)
        tape = passes.forward(plan, self.net, X, for_loss=True)
        passes.loss(plan, self.net, tape, Y, weight)
        return plan

    def gradient(self, labels: bool, weighted: bool) -> Plan:
        """X, y. The plan of a training step."""
        plan, X = self._start()
        Y, weight = self._targets(plan, labels, weighted)
        tape = passes.forward(plan, self.net, X, dropout=True, for_loss=True, for_backward=True)
        passes.loss(plan, self.net, tape, Y, weight, for_backward=True)
        passes.backward(plan, self.net, tape)
        passes.weight_gradients(plan, self.net, tape)
        return plan

    def jacobian(self) -> Plan:
        """X, then the Jacobians, each flattened to a row. One backward pass per output."""
        plan, X = self._start()
        inputs, outputs, L = self.net.sizes[0], self.net.sizes[-1], self.net.depth
        tape = passes.forward(plan, self.net, X, for_backward=True)
        for k in range(outputs):
            tape.dZ.clear()
            tape.dA[L] = plan.unit(f"dA{L}", outputs, k, self.scaling.output_slope(k))
            passes.backward(plan, self.net, tape, to_input=True)
            plan.store(tape.dA[0], "jacobian", k * inputs, self.scaling.input_slopes)
        return plan

    def forward(self, dropout: bool) -> Plan:
        """X, then the cache, laid out as `cache_layout` says."""
        plan, tape = self._forward(dropout)
        _store_side_by_side(plan, "cache", _cached(tape))
        return plan

    def backward(self, dropout: bool, given: str, weighted: bool) -> Plan:
        """The cache, y or dA[L], then the gradients, laid out as `gradient_layout` says.

        `given` is "labels", "targets" or "output_grad".
        """
        plan, tape, L = Plan(self.net.sizes), passes.Tape(), self.net.depth
        for (kind, l), span in self.cache_layout(dropout).spans.items():
            if kind != "Z" or l == L:
                getattr(tape, kind)[l] = plan.load_columns("cache", span.start, len(span))
        if given == "output_grad":
            tape.dA[L] = plan.load("output_grad", self.net.sizes[L])
        else:
            Y, weight = self._targets(plan, given == "labels", weighted)
            passes.loss(plan, self.net, tape, Y, weight, for_backward=True, keep_all=True)
        passes.backward(plan, self.net, tape, to_input=True, keep_all=True)
        spans = self.gradient_layout().spans
        _store_side_by_side(plan, "gradients", {(k, l): getattr(tape, k)[l] for k, l in spans})
        passes.weight_gradients(plan, self.net, tape)
        return plan

    def cache_layout(self, dropout: bool) -> Layout:
        return Layout.of(_cached(self._forward(dropout)[1]), self.net)

    def gradient_layout(self) -> Layout:
        layers = range(1, self.net.depth + 1)
        return Layout.of([("dA", 0), *((k, l) for l in layers for k in ("dZ", "dA"))], self.net)

    def _forward(self, dropout: bool) -> tuple[Plan, passes.Tape]:
        plan, X = self._start()
        return plan, passes.forward(
            plan, self.net, X, dropout=dropout, for_loss=True, for_backward=True, keep_all=True
        )

    def _start(self) -> tuple[Plan, Buffer]:
        plan = Plan(self.net.sizes)
        return plan, plan.load("X", self.net.sizes[0], scaling=self.scaling.inputs)

    def _targets(self, plan: Plan, labels: bool, weighted: bool) -> tuple[Buffer, Buffer | None]:
        n = self.net.sizes[-1]
        if labels:
            Y = plan.load_labels("y", n)
        else:
            Y = plan.load("y", n, TARGET_DOMAIN[self.net.loss], self.scaling.targets)
        return Y, plan.load("sample_weight", 1, "non_negative") if weighted else None


def _cached(tape: passes.Tape) -> dict[Key, Buffer]:
    kinds = ("A", "Z", "slope", "log_A")
    return {(kind, l): buffer for kind in kinds for l, buffer in getattr(tape, kind).items()}


def _store_side_by_side(plan: Plan, array: str, buffers: dict[Key, Buffer]) -> None:
    column = 0
    for buffer in buffers.values():
        plan.store(buffer, array, column)
        column += plan.widths[buffer]
