"""Optional dependencies."""

from importlib import import_module
from typing import Any


def import_extra(module: str, extra: str) -> Any:
    """Import `module`, or say which extra of fastmlp installs it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f"this needs {module}, which comes with the extra fastmlp[{extra}]: "
            f'run pip install ".[{extra}]" in fastmlp\'s source folder'
        ) from error
