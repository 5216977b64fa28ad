"""The first weights of a network."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastmlp import arguments
from fastmlp.architecture import Architecture

_SUITED = {
    "identity": "glorot",
    "tanh": "glorot",
    "sigmoid": "glorot",
    "softmax": "glorot",
    "exp": "glorot",
    "selu": "lecun",
}  # the rest are shaped like ReLU, and take He's


def initial_parameters(
    net: Architecture, init: str | float, omega: float, seed: int, dtype: np.dtype[Any]
) -> NDArray[Any]:
    """A flat parameter buffer. Biases are zero, except in the sine layers of ``init="auto"``."""
    if isinstance(init, str):
        arguments.choice("init", init, ("auto", "he", "glorot", "lecun"))
    else:
        init = arguments.real("init", init, below=1e30)
    omega = arguments.real("omega", omega, positive=True, below=1e30)
    # RandomState's stream is frozen, so a seed gives the same weights under every NumPy.
    random = np.random.RandomState(seed)
    flat = np.zeros(net.parameter_count, dtype)
    for l, (W, b) in enumerate(net.layers(flat), 1):
        fan_out, fan_in = W.shape
        if init == "auto" and net.g(l) == "sin":
            # SIREN, with its frequency folded into the weights.
            bound = omega / fan_in if l == 1 else math.sqrt(6 / fan_in)
            W[...] = bound * random.uniform(-1, 1, W.shape)
            b[...] = omega / math.sqrt(fan_in) * random.uniform(-1, 1, b.shape)
        elif init == "auto" and l == net.depth > 1 and net.g(l - 1) == "sin":
            W[...] = math.sqrt(6 / fan_in) / omega * random.uniform(-1, 1, W.shape)
        else:
            scheme = _SUITED.get(net.g(l), "he") if init == "auto" else init
            W[...] = _deviation(scheme, fan_in, fan_out) * random.standard_normal(W.shape)
    return flat


def _deviation(scheme: str | float, fan_in: int, fan_out: int) -> float:
    if not isinstance(scheme, str):
        return scheme
    variances = {"he": 2 / fan_in, "glorot": 2 / (fan_in + fan_out), "lecun": 1 / fan_in}
    return math.sqrt(variances[scheme])
