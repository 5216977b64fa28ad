"""Writing a file so that a reader, or a failure, finds either the old one or the new one."""

from __future__ import annotations

import os
import secrets
import shutil
from pathlib import Path


def replace_file(path: str | os.PathLike[str], content: bytes) -> None:
    """Put `content` at `path`, through any link, keeping an old file's permissions."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        error = IsADirectoryError if target.is_dir() else OSError
        raise error(f"cannot save to {os.fspath(path)}: it exists and is not a regular file")
    draft = target.with_name(f".fastmlp-{secrets.token_hex(8)}")
    try:
        with open(draft, "xb") as file:
            try:
                if target.exists():
                    shutil.copymode(target, draft)
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
                os.replace(draft, target)
            finally:
                draft.unlink(missing_ok=True)
    except OSError as error:  # it would name the draft
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
