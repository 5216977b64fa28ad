"""One whole plan for each thing that a network does: load, run passes, store."""

from __future__ import annotations

from dataclasses import dataclass

from fastmlp import passes
from fastmlp.architecture import TARGET_DOMAIN, Architecture
from fastmlp.plan import Buffer, Plan
from fastmlp.scaling import Standardizer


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
        """X, then the cache: the buffers of `cache_columns`, side by side."""
        plan, X = self._start()
        tape = passes.forward(
            plan, self.net, X, dropout=dropout, for_loss=True, for_backward=True, keep_all=True
        )
        for name, column in cache_columns(self.net, tape).items():
            plan.store(name, "cache", column)
        return plan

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
