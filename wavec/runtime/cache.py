"""Compiled kernels on disk. An entry is a zip file, which appears whole or not at all and carries its own checksums."""

import functools
import hashlib
import importlib.metadata
import os
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path

import platformdirs

from wavec.runtime.files import read_archive, write_archive

_COMPILER_FOLDERS = ("layout", "ir", "targets", "passes", "codegen")
_COMPILER_PARTS = ("*.py", "runtime/build.py", *(f"{folder}/**/*.py" for folder in _COMPILER_FOLDERS))


def cache_directory() -> Path:
    return Path(os.environ.get("WAVEC_CACHE_DIR") or platformdirs.user_cache_dir("wavec")).expanduser()


@functools.cache
def compiler_version() -> str:
    """Changes with IREE's version and with any edit to the compiler, released or not."""
    digest = hashlib.sha256(importlib.metadata.version("iree-base-compiler").encode())
    root = Path(__file__).parent.parent
    for path in sorted(path for pattern in _COMPILER_PARTS for path in root.glob(pattern)):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def cached(description: str, build: Callable[[], Mapping[str, bytes]]) -> dict[str, bytes]:
    """The files for a description. A missing or damaged entry is built, and whichever racing builder wins will do."""
    key = hashlib.sha256(f"{compiler_version()}\n{description}".encode()).hexdigest()
    path = cache_directory() / "kernels" / f"{key}.zip"
    try:
        files = read_archive(path)
        if files.pop("key", None) == _seal(key, files):
            return files
    except (OSError, ValueError):
        pass
    files = dict(build())
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_archive(path, {**files, "key": _seal(key, files)})
    except OSError as error:
        warnings.warn(
            f"wavec cannot store compiled kernels: {error}. Set WAVEC_CACHE_DIR to a writable folder.", stacklevel=1
        )
    return files


def _seal(key: str, files: Mapping[str, bytes]) -> bytes:
    """The checksums cover each file's contents, and this covers which entry it is and which files it has."""
    return " ".join([key, *sorted(files)]).encode()
