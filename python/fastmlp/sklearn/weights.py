"""`coefs_` and `intercepts_`, kept in step with the network that computes with them.

The network holds the weights in its own layout, perhaps on a GPU. The lists are made when a user
first asks for them. From then on they may be edited through any reference, so each call compares
them with their last known values.
"""

from __future__ import annotations

from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastmlp import backends
from fastmlp.architecture import Architecture
from fastmlp.network import Network
from fastmlp.optimizers import SGD
from fastmlp.scaling import Standardizer
from fastmlp.snapshot import Snapshot

Lists = dict[str, Any]  # "coefs_" and "intercepts_", each with an array per layer


class Settings(NamedTuple):
    """The estimator's attributes that a network is built from, other than the weights."""

    activation: str
    output: str
    dropout: float
    device: str


class Weights:
    """Holds the network, and the lists once they exist. If both have changed, the lists win."""

    def __init__(self) -> None:
        self._network: Network | None = None
        self._settings: Settings | None = None
        self._lists: Lists = {}
        self._known: Lists = {}  # the values of the lists when they last agreed with the network
        self._version: tuple[int, int] | None = None  # and the network's version then

    @classmethod
    def drawn(
        cls, sizes: list[int], settings: Settings, dtype: type, random: np.random.RandomState
    ) -> Weights:
        """Glorot's uniform weights and biases, drawn in scikit-learn's order."""
        gain = 2 if settings.activation in ("logistic", "sigmoid") else 6
        layers = []
        for fan_in, fan_out in pairwise(sizes):
            bound = np.sqrt(gain / (fan_in + fan_out))
            layers.append(random.uniform(-bound, bound, (fan_in + 1) * fan_out))
        weights = cls()
        weights._load(sizes, settings, np.concatenate(layers, dtype=dtype))
        return weights

    def get(self, name: str) -> Any:
        self._open()
        if name not in self._lists:
            raise AttributeError(f"{name} does not exist until the estimator is fitted")
        return self._lists[name]

    def set(self, name: str, arrays: Any) -> None:
        self._open()
        self._lists[name] = arrays

    def network(self, settings: Settings) -> Network:
        """The network, brought up to date with the lists and with `settings`."""
        if self._network is None or self._edited():
            sizes, flat = _packed(self._lists)
            network = self._load(sizes, settings, flat)
            self._remember(network, flat)
            return network
        self.publish()
        if settings != self._settings:
            self._load(list(self._network.sizes), settings, self._network._model.read())
            self._version = self._network._model.version
        return self._network

    def publish(self) -> None:
        """Copy the network's weights into the lists, in place, if there are lists and they lag."""
        network = self._network
        if not self._lists or network is None or network._model.version == self._version:
            return
        self._remember(network, network._model.read())
        for name, known in self._known.items():
            held = self._lists[name]
            arrays = [_overwritten(old, new) for old, new in zip(held, known, strict=True)]
            if isinstance(held, list):
                held[:] = arrays
            else:
                self._lists[name] = arrays

    def _open(self) -> None:
        network = self._network
        if network is None:
            return
        if not self._lists:
            self._remember(network, network._model.read())
            self._lists = {name: [a.copy() for a in known] for name, known in self._known.items()}
        elif network._model.version != self._version and not self._edited():
            self.publish()

    def _edited(self) -> bool:
        for name, held in self._lists.items():
            known = self._known.get(name, ())
            if len(held) != len(known) or not all(map(np.array_equal, held, known)):
                return True
        return False

    def _remember(self, network: Network, flat: NDArray[Any]) -> None:
        layers = list(network._model.net.layers(flat))
        self._known = {
            "coefs_": [W.T for W, _ in layers],
            "intercepts_": [b[:, 0] for _, b in layers],
        }
        self._version = network._model.version

    def _load(self, sizes: list[int], settings: Settings, flat: NDArray[Any]) -> Network:
        """Put `flat` in a network. The optimizer's state carries over if the sizes allow."""
        old, precision = self._network, flat.dtype.name
        if old is not None and old.sizes != tuple(sizes):
            old = None
        if old is not None and settings == self._settings and old.dtype == precision:
            network = old
        else:
            hidden, output = ("sigmoid" if g == "logistic" else g for g in settings[:2])
            net = Architecture.checked(sizes, hidden, output, None, settings.dropout)
            start = _untrained(net) if old is None else old._snapshot()
            snapshot = replace(start, net=net, precision=precision)
            network = Network._from_snapshot(snapshot, backends.resolve(settings.device))
        network._model.write(flat)
        self._network, self._settings = network, settings
        return network

    def __getstate__(self) -> tuple[Network | None, Lists]:
        return self._network, self._lists if self._edited() else {}

    def __setstate__(self, state: tuple[Network | None, Lists]) -> None:
        self._network, self._lists = state
        self._settings, self._known, self._version = None, {}, None


class WeightList:
    """The attribute `coefs_` or `intercepts_`. It may be assigned before any fit."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, estimator: Any, owner: type | None = None) -> Any:
        if estimator is None:
            return self
        return vars(estimator).get("_weights", Weights()).get(self._name)

    def __set__(self, estimator: Any, arrays: Any) -> None:
        vars(estimator).setdefault("_weights", Weights()).set(self._name, arrays)

    def __delete__(self, estimator: Any) -> None:
        vars(estimator).pop("_weights", None)


def _untrained(net: Architecture) -> Snapshot:
    return Snapshot(
        net=net,
        precision="float64",
        samples="rows",
        seed=0,
        optimizer=SGD(1e-3),  # it keeps no moments, which suits L-BFGS
        standardize=False,
        scaling=Standardizer(),
        feature_names=None,
        flat_output=net.sizes[-1] == 1,
        step=0,
        moments_start=0,
        draws=0,
        buffers={},
    )


def _packed(lists: Lists) -> tuple[list[int], NDArray[Any]]:
    """The layer widths and the flat parameters: float32 if every array is, and else float64."""
    coefs, intercepts = ([*map(np.asarray, lists.get(n, ()))] for n in ("coefs_", "intercepts_"))
    if not coefs or len(coefs) != len(intercepts):
        raise ValueError(
            "coefs_ and intercepts_ must each have one array per layer; "
            f"they have {len(coefs)} and {len(intercepts)}"
        )
    sizes: list[int] = []
    parts: list[NDArray[Any]] = []
    for l, (W, b) in enumerate(zip(coefs, intercepts, strict=True)):
        if W.ndim != 2 or (sizes and len(W) != sizes[-1]):
            rows = sizes[-1] if sizes else "n_features"
            raise ValueError(f"coefs_[{l}] must have shape ({rows}, n_units); got {W.shape}")
        if b.shape not in (W.shape[1:], (1, W.shape[1])):
            raise ValueError(f"intercepts_[{l}] must have shape {W.shape[1:]}; got {b.shape}")
        sizes[l:] = W.shape
        parts += W.ravel(), b.ravel()
    single = all(part.dtype == np.float32 for part in parts)
    return sizes, np.concatenate(parts, dtype=np.float32 if single else np.float64)


def _overwritten(old: Any, new: NDArray[Any]) -> NDArray[Any]:
    """`old` holding the values of `new`, or a copy of `new` if it cannot."""
    if isinstance(old, np.ndarray) and old.flags.writeable and old.dtype == new.dtype:
        old[...] = new
        return old
    return new.copy()
