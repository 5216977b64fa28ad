"""A snapshot's settings as the JSON object in a model file, and back. See docs/file-format.md."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any, NoReturn

from fastmlp import arguments
from fastmlp.architecture import Architecture
from fastmlp.model import MAX_SEED, PRECISIONS
from fastmlp.optimizers import SGD, Adam, AdamW, Optimizer
from fastmlp.scaling import Standardizer
from fastmlp.schedules import Cosine, Warmup
from fastmlp.snapshot import Snapshot

VERSION = 1

_OPTIMIZERS = {kind.__name__: kind for kind in (SGD, Adam, AdamW)}
_SCHEDULES = {kind.__name__: kind for kind in (Cosine, Warmup)}
_UNSAVED = {"kind": "unsaved"}


@dataclass(frozen=True)
class UnsavedRate:
    """Stands in a loaded network for a learning rate that was the user's own function."""

    def __call__(self, step: int) -> NoReturn:
        raise ValueError(
            "this network's learning rate was a function, which a file cannot hold. Before "
            "training, set net.optimizer = dataclasses.replace(net.optimizer, lr=...), or any "
            "other optimizer; one of the same kind keeps the moments"
        )


def header_of(snapshot: Snapshot) -> dict[str, Any]:
    net, names = snapshot.net, snapshot.feature_names
    if type(snapshot.optimizer) not in _OPTIMIZERS.values():
        kind = type(snapshot.optimizer).__name__
        raise TypeError(f"a file can hold SGD, Adam or AdamW, but not their subclass {kind}")
    return {
        "version": VERSION,
        "sizes": list(net.sizes),
        "activation": list(net.hidden),
        "output": net.output,
        "loss": net.loss,
        "dropout": net.dropout,
        "dtype": snapshot.precision,
        "samples": snapshot.samples,
        "standardize": snapshot.standardize,
        "feature_names": None if names is None else list(names),
        "flat_output": snapshot.flat_output,
        "optimizer": _settings_of(snapshot.optimizer),
        "seed": snapshot.seed,
        "step": snapshot.step,
        "moments_start": snapshot.moments_start,
        "draws": snapshot.draws,
    }


def snapshot_of(header: dict[str, Any]) -> Snapshot:
    """A snapshot with no arrays yet. A bad header raises KeyError, TypeError or ValueError."""
    shape = (header[key] for key in ("sizes", "activation", "output", "loss", "dropout"))
    net = Architecture.checked(*shape)
    step = arguments.integer("step", header["step"], 0)
    snapshot = Snapshot(
        net=net,
        precision=arguments.choice("dtype", header["dtype"], PRECISIONS),
        samples=arguments.choice("samples", header["samples"], ("rows", "columns")),
        seed=arguments.integer("seed", header["seed"], 0, MAX_SEED),
        optimizer=_built("optimizer", header["optimizer"], _OPTIMIZERS),
        standardize=arguments.flag("standardize", header["standardize"]),
        scaling=Standardizer(),
        feature_names=_checked_names(header["feature_names"], net.sizes[0]),
        flat_output=arguments.flag("flat_output", header["flat_output"]),
        step=step,
        moments_start=arguments.integer("moments_start", header["moments_start"], 0, step),
        draws=arguments.integer("draws", header["draws"], 0, MAX_SEED),
        buffers={},
    )
    if snapshot.flat_output and net.sizes[-1] != 1:
        raise ValueError(f"flat_output needs one output, and there are {net.sizes[-1]}")
    # The constructors fill in defaults, which must not hide a setting that was lost.
    written = header_of(snapshot)
    for key, value in header.items():
        if key not in written or written[key] != value:
            raise ValueError(f"the setting {key!r} is unknown or incomplete")
    return snapshot


def _settings_of(value: Any) -> Any:
    if isinstance(value, Optimizer) or type(value) in _SCHEDULES.values():
        settings = {field.name: _settings_of(getattr(value, field.name)) for field in fields(value)}
        return {"kind": type(value).__name__, **settings}
    if callable(value):
        return _UNSAVED
    return list(value) if isinstance(value, tuple) else value


def _built(name: str, settings: object, kinds: dict[str, Any]) -> Any:
    if not isinstance(settings, dict):
        raise TypeError(f"{name} must be a JSON object; got {settings!r}")
    given = dict(settings)
    kind = kinds[arguments.choice(f"the kind of {name}", given.pop("kind"), kinds)]
    if isinstance(lr := given["lr"], dict):
        given["lr"] = UnsavedRate() if lr == _UNSAVED else _built("lr", lr, _SCHEDULES)
    return kind(**given)


def _checked_names(names: object, count: int) -> tuple[str, ...] | None:
    if names is None:
        return None
    if not isinstance(names, list) or len(names) != count or set(map(type, names)) != {str}:
        raise ValueError(f"feature_names must be {count} strings")
    return tuple(names)
