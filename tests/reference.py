"""The oracle: a multi-layer perceptron in plain float64 NumPy. It shares no code with fastmlp.

Samples are rows, so each equation of the manual appears transposed. Layers count from 1.
"""

import math
from dataclasses import dataclass, field

import numpy as np

SELU_SCALE, SELU_ALPHA = 1.0507009873554804934, 1.6732632423543772848
PAIRED = {"log_loss": "sigmoid", "cross_entropy": "softmax", "poisson": "exp"}
LOSSES = ["mse", "mae", "huber", *PAIRED]


def softplus(z):
    return np.logaddexp(0, z)


def sigmoid(z):
    return np.exp(-softplus(-z))


def normal_cdf(z):
    return np.vectorize(math.erfc, otypes=[float])(-z / math.sqrt(2)) / 2


def elu(z, alpha=1.0):
    return np.where(z > 0, z, alpha * np.expm1(np.minimum(z, 0)))


def elu_slope(z, alpha=1.0):
    return np.where(z > 0, 1.0, alpha * np.exp(np.minimum(z, 0)))


def mish_slope(z):
    s = softplus(z)
    return np.tanh(s) + z * 4 * sigmoid(2 * s) * sigmoid(-2 * s) * sigmoid(z)


# g and g'
ACTIVATIONS = {
    "identity": (lambda z: z, np.ones_like),
    "relu": (lambda z: np.maximum(z, 0), lambda z: np.where(z > 0, 1.0, 0.0)),
    "leaky_relu": (lambda z: np.maximum(z, z / 100), lambda z: np.where(z > 0, 1.0, 0.01)),
    "tanh": (np.tanh, lambda z: 1 - np.tanh(z) ** 2),
    "sigmoid": (sigmoid, lambda z: sigmoid(z) * sigmoid(-z)),
    "softplus": (softplus, sigmoid),
    "elu": (elu, elu_slope),
    "selu": (
        lambda z: SELU_SCALE * elu(z, SELU_ALPHA),
        lambda z: SELU_SCALE * elu_slope(z, SELU_ALPHA),
    ),
    "silu": (lambda z: z * sigmoid(z), lambda z: sigmoid(z) * (1 + z * sigmoid(-z))),
    "gelu": (
        lambda z: z * normal_cdf(z),
        lambda z: normal_cdf(z) + z * np.exp(-z * z / 2) / math.sqrt(2 * math.pi),
    ),
    "mish": (lambda z: z * np.tanh(softplus(z)), mish_slope),
    "sin": (np.sin, np.cos),
    "exp": (np.exp, np.exp),
}


def log_softmax(Z):
    return Z - np.logaddexp.reduce(Z, axis=1, keepdims=True)


def activation(name, Z):
    return np.exp(log_softmax(Z)) if name == "softmax" else ACTIVATIONS[name][0](Z)


def slope(name, Z):
    return ACTIVATIONS[name][1](Z)


def through_activation(name, Z, dA):
    """dZ from dA."""
    if name != "softmax":
        return dA * slope(name, Z)
    A = activation(name, Z)
    return A * (dA - (dA * A).sum(axis=1, keepdims=True))


def loss_terms(name, Z, A, Y):
    """The loss of each output of each sample."""
    size = np.abs(A - Y)
    return {
        "mse": lambda: size**2,
        "mae": lambda: size,
        "huber": lambda: np.where(size < 1, size**2 / 2, size - 0.5),
        "log_loss": lambda: Y * softplus(-Z) + (1 - Y) * softplus(Z),
        "cross_entropy": lambda: -Y * log_softmax(Z),
        "poisson": lambda: A - Y * Z,
    }[name]()


def loss_slope(name, A, Y):
    """dA[L]"""
    with np.errstate(all="ignore"):
        return {
            "mse": lambda: 2 * (A - Y),
            "mae": lambda: np.sign(A - Y),
            "huber": lambda: np.clip(A - Y, -1, 1),
            "log_loss": lambda: (1 - Y) / (1 - A) - Y / A,
            "cross_entropy": lambda: -Y / A,
            "poisson": lambda: 1 - Y / A,
        }[name]()


def to_bfloat16(x):
    """The nearest number with 8 significant bits; ties go to even."""
    fraction, exponent = np.frexp(np.asarray(x, float))
    return np.ldexp(np.rint(fraction * 256), exponent - 8)


def product(A, B, bfloat16=False):
    operand = to_bfloat16 if bfloat16 else lambda x: np.asarray(x, float)
    return operand(A) @ operand(B)


def dropout_mask(rate, seed, step, layer, shape):
    """What each unit of each sample in a batch is multiplied by: 0 or 1 / (1 - rate)."""

    def derive(key, counter):  # SplitMix64
        x = (key + (counter + 1) * 0x9E3779B97F4A7C15) % 2**64
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            x = (x ^ x >> shift) * factor % 2**64
        return x ^ x >> 31

    key = derive(derive(seed, step), layer)
    samples = np.array([derive(key, i) % 2**32 for i in range(shape[0])], np.uint32)
    x = samples[:, None] + np.arange(shape[1], dtype=np.uint32) * np.uint32(0x9E3779B9)
    for shift, factor in ((16, 0x7FEB352D), (15, 0x846CA68B)):
        x = (x ^ x >> shift) * np.uint32(factor)
    return (x >= int(rate * 2**32)) / (1 - rate)


@dataclass
class Trace:
    """Everything that the passes compute, by layer."""

    Z: dict = field(default_factory=dict)
    A: dict = field(default_factory=dict)
    mask: dict = field(default_factory=dict)
    dZ: dict = field(default_factory=dict)
    dA: dict = field(default_factory=dict)
    dW: dict = field(default_factory=dict)
    db: dict = field(default_factory=dict)
    Y: np.ndarray | None = None
    weight: np.ndarray | float = 1.0
    loss: float | None = None


@dataclass
class Network:
    W: dict
    b: dict
    g: dict
    loss: str
    dropout: float = 0.0
    bfloat16: bool = False

    @classmethod
    def like(cls, net):
        """With the architecture and present weights of a `fastmlp.Network`."""
        return cls(
            {l: W.astype(float) for l, W in net.W.items()},
            {l: b.astype(float) for l, b in net.b.items()},
            dict(enumerate([*net.activation, net.output], 1)),
            net.loss,
            net.dropout,
            net.dtype == "bfloat16",
        )

    @property
    def L(self):
        return len(self.W)

    def forward(self, X, stream=None):
        """`stream` is the seed and the step that choose dropout masks; None is no dropout."""
        t = Trace(A={0: np.asarray(X, float)})
        for l in self.W:
            t.Z[l] = product(t.A[l - 1], self.W[l].T, self.bfloat16) + self.b[l].T
            drops = stream is not None and self.dropout and l < self.L
            t.mask[l] = dropout_mask(self.dropout, *stream, l, t.Z[l].shape) if drops else 1.0
            t.A[l] = activation(self.g[l], t.Z[l]) * t.mask[l]
        return t

    def backward(self, t, y=None, weight=None, output_grad=None):
        """Fill in the rest of a trace. `weight` is used as it is, so give it mean 1."""
        L, m = self.L, len(t.A[0])
        if y is None:
            t.dA[L] = np.asarray(output_grad, float)
        else:
            t.Y = self.targets(y)
            t.weight = 1.0 if weight is None else np.asarray(weight, float)[:, None]
            t.loss = (t.weight * loss_terms(self.loss, t.Z[L], t.A[L], t.Y)).sum() / m
            t.dA[L] = t.weight * loss_slope(self.loss, t.A[L], t.Y)
        for l in reversed(self.W):
            if l == L and y is not None and self.loss in PAIRED:
                t.dZ[l] = t.weight * (t.A[l] - t.Y)
            else:
                t.dZ[l] = through_activation(self.g[l], t.Z[l], t.dA[l] * t.mask[l])
            t.dA[l - 1] = product(t.dZ[l], self.W[l], self.bfloat16)
            t.dW[l] = product(t.dZ[l].T, t.A[l - 1], self.bfloat16) / m
            t.db[l] = t.dZ[l].mean(axis=0)[:, None]
        return t

    def targets(self, y):
        """y as (m, n[L])."""
        y = np.asarray(y, float)
        if y.ndim == 1 and self.g[self.L] == "softmax":
            return (y[:, None] == np.arange(len(self.W[self.L]))).astype(float)
        return y.reshape(len(y), -1)

    def predict(self, X):
        return self.forward(X).A[self.L]

    def evaluate(self, X, y, weight=None):
        return self.backward(self.forward(X), y, weight).loss


@dataclass
class Optimizer:
    """SGD, or Adam if there are `betas`. `lr` is a number or a function of the step."""

    lr: object
    momentum: float = 0.0
    nesterov: bool = False
    betas: tuple | None = None
    eps: float = 1e-8
    weight_decay: float = 0.0
    l2: float = 0.0
    clip_norm: float | None = None
    moments: dict = field(default_factory=dict)

    def moved(self, key, p, g, step):
        """A parameter after one update. `key` names its moments."""
        lr = self.lr(step) if callable(self.lr) else self.lr
        m, v, t = self.moments.get(key, (0, 0, 0))
        t += 1
        if self.betas is None:
            m = self.momentum * m + g
            direction = g + self.momentum * m if self.nesterov else m
        else:
            beta1, beta2 = self.betas
            m, v = beta1 * m + (1 - beta1) * g, beta2 * v + (1 - beta2) * g * g
            direction = m / (1 - beta1**t) / (np.sqrt(v / (1 - beta2**t)) + self.eps)
        self.moments[key] = m, v, t
        return p * (1 - lr * self.weight_decay) - lr * direction

    def step(self, net, t, step):
        norm = math.sqrt(sum((g**2).sum() for g in (*t.dW.values(), *t.db.values())))
        clip = self.clip_norm / norm if self.clip_norm and norm > self.clip_norm else 1
        for l in net.W:
            net.W[l] = self.moved(("W", l), net.W[l], clip * t.dW[l] + self.l2 * net.W[l], step)
            net.b[l] = self.moved(("b", l), net.b[l], clip * t.db[l], step)


def fit(net, optimizer, X, y, epochs, batch_size, *, weight=None, order=None, seed=0, step=0):
    """Train `net` in place, and return each epoch's loss.

    `order` gives the order of the samples in the epoch that starts at a step.
    """
    weight = np.ones(len(X)) if weight is None else weight / np.mean(weight)
    losses = []
    for _ in range(epochs):
        rows, total = np.arange(len(X)) if order is None else order(step), 0.0
        for start in range(0, len(X), batch_size):
            batch = rows[start : start + batch_size]
            t = net.backward(net.forward(X[batch], (seed, step)), y[batch], weight[batch])
            optimizer.step(net, t, step)
            total, step = total + t.loss * len(batch), step + 1
        losses.append(total / len(X))
    return losses
