"""Model files: safetensors, with the settings in the metadata. See docs/file-format.md."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from fastmlp import arguments
from fastmlp.architecture import Architecture
from fastmlp.atomic import replace_file
from fastmlp.diagnosis import require_valid
from fastmlp.file_header import VERSION, header_of, snapshot_of
from fastmlp.scaling import Spread, Standardizer
from fastmlp.snapshot import Snapshot

_METADATA_KEY = "fastmlp"
_LENGTH_BYTES = 8  # a safetensors file starts with the length of its header
_OPENING = b'{"__metadata__":{"fastmlp":'  # and the header of one of ours with this
_FOREIGN = "is not a fastmlp model"

Form = tuple[str, tuple[int, ...]]  # a tensor's safetensors type and shape


class _RefusedError(Exception):
    """Its message follows the file's name."""


def save(snapshot: Snapshot, path: str | os.PathLike[str]) -> None:
    """Write `snapshot` atomically."""
    tensors = {
        name: np.ascontiguousarray(view)
        for state, flat in snapshot.buffers.items()
        for name, view in _named_views(snapshot.net, state, flat)
    }
    for name, spread in vars(snapshot.scaling).items():
        if spread is not None:
            tensors |= {f"{name}.{field}": column for field, column in spread._asdict().items()}
    metadata = {_METADATA_KEY: json.dumps(header_of(snapshot), separators=(",", ":"))}
    replace_file(path, safetensors.numpy.save(tensors, metadata))


def load(path: str | os.PathLike[str]) -> Snapshot:
    """Read a file, or raise ValueError: it is truncated, foreign, inconsistent or newer."""
    path = os.fspath(path)
    with open(path, "rb") as raw:
        try:
            with safetensors.safe_open(path, framework="np") as file:
                return _read(file)
        except safetensors.SafetensorError as error:
            fault = _why_unreadable(raw, error)
        except _RefusedError as error:
            fault = str(error)
        except KeyError as error:
            fault = f"is inconsistent: it lacks the setting {error}"
        except (TypeError, ValueError, OverflowError, RecursionError) as error:
            fault = f"is inconsistent: {error}"
    raise ValueError(f"{path} {fault}")


def _read(file: Any) -> Snapshot:
    snapshot = snapshot_of(_header(file))
    net, names = snapshot.net, file.keys()
    states = ("parameters", *snapshot.optimizer.rule.moments)
    scaled = {}
    if snapshot.standardize and "X.mean" in names:
        scaled = {"X": net.sizes[0]} | ({"y": net.sizes[-1]} if net.output == "identity" else {})

    # safetensors has matched the shapes to the file's size, so this bounds what is allocated.
    dtype = np.dtype(np.float64 if snapshot.precision == "float64" else np.float32)
    _require_forms(file, dict(_forms(net, states, f"F{8 * dtype.itemsize}", scaled)))

    buffers = {state: np.empty(net.parameter_count, dtype) for state in states}
    for state, flat in buffers.items():
        for name, view in _named_views(net, state, flat):
            view[...] = _finite(file, name)
    if "second_moment" in buffers and buffers["second_moment"].min() < 0:
        raise ValueError("second_moment has a negative value")
    spreads = {name: _spread(file, name) for name in scaled}
    return replace(snapshot, buffers=buffers, scaling=Standardizer(**spreads))


def _header(file: Any) -> dict[str, Any]:
    text = (file.metadata() or {}).get(_METADATA_KEY)
    if text is None:
        raise _RefusedError(f"{_FOREIGN}: it is a safetensors file from another program")
    header = json.loads(text)
    if not isinstance(header, dict):
        raise TypeError("its settings are not a JSON object")
    version = arguments.integer("version", header["version"], 1)
    if version > VERSION:
        raise _RefusedError(
            f"is from a newer fastmlp: its format version is {version}, and this one reads up to "
            f"version {VERSION}. Upgrade fastmlp"
        )
    return header


def _names(state: str, l: int) -> tuple[str, str]:
    prefix = "" if state == "parameters" else f"{state}."
    return f"{prefix}W{l}", f"{prefix}b{l}"


def _named_views(
    net: Architecture, state: str, flat: NDArray[Any]
) -> Iterator[tuple[str, NDArray[Any]]]:
    for l, views in enumerate(net.layers(flat), 1):
        yield from zip(_names(state, l), views, strict=True)


def _forms(
    net: Architecture, states: tuple[str, ...], element: str, scaled: dict[str, int]
) -> Iterator[tuple[str, Form]]:
    for state in states:
        for l in range(1, net.depth + 1):
            W, b = _names(state, l)
            yield W, (element, (net.sizes[l], net.sizes[l - 1]))
            yield b, (element, (net.sizes[l], 1))
    for name, width in scaled.items():
        for field in Spread._fields:
            yield f"{name}.{field}", ("F64", (width,))


def _require_forms(file: Any, expected: dict[str, Form]) -> None:
    names = set(file.keys())
    for name, (element, shape) in expected.items():
        if name not in names:
            raise ValueError(f"it lacks the tensor {name}")
        tensor = file.get_slice(name)
        found = tensor.get_dtype(), tuple(tensor.get_shape())
        if found != (element, shape):
            raise ValueError(f"{name} must be {element} {shape}, and is {found[0]} {found[1]}")
    if extra := names - expected.keys():
        raise ValueError(f"its settings have no place for the tensor {min(extra)}")


def _finite(file: Any, name: str) -> NDArray[Any]:
    tensor: NDArray[Any] = file.get_tensor(name)
    if not np.isfinite(tensor).all():
        require_valid(name, tensor, tensor.dtype)
    return tensor


def _spread(file: Any, name: str) -> Spread:
    spread = Spread(*(_finite(file, f"{name}.{field}") for field in Spread._fields))
    if spread.deviation.min() < np.finfo(np.float64).tiny:
        raise ValueError(f"{name}.deviation has a value that is not above 0")
    return spread


def _why_unreadable(raw: BinaryIO, error: Exception) -> str:
    """Tells a cut file from a foreign or damaged one, which safetensors does not."""
    size = os.fstat(raw.fileno()).st_size
    length = int.from_bytes(raw.read(_LENGTH_BYTES), "little")
    # The length's high bytes are zero, which tells a few bytes of text from the start of a model.
    if not _OPENING.startswith(raw.read(len(_OPENING))) or (size <= _LENGTH_BYTES and length >> 32):
        return f"{_FOREIGN}: safetensors cannot read it ({error})"
    needed = _LENGTH_BYTES + length
    if size >= needed:
        raw.seek(_LENGTH_BYTES)
        needed += _data_bytes(raw.read(length))
    if size < needed:
        return f"is truncated: it has {size:,} bytes, and needs at least {needed:,}"
    return f"is inconsistent: safetensors cannot read it ({error})"


def _data_bytes(header: bytes) -> int:
    """How many bytes a safetensors header says follow it; 0 if it is damaged."""
    try:
        entries = json.loads(header).values()
        return max(int(entry["data_offsets"][1]) for entry in entries if "data_offsets" in entry)
    except (LookupError, TypeError, ValueError, OverflowError, RecursionError):
        return 0
