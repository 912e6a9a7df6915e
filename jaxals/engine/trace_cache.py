"""Traces on disk. JAX's compilation cache needs a trace as its key, and making one takes longer
than most searches do.
"""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import jax

from jaxals import storage
from jaxals.errors import InputError
from jaxals.snapshot import digest_source

_MAX_FILE_COUNT, _MAX_FILE_BYTES = 128, 2**19
_CHECKSUM_BYTES = 32
_directory: Path | None = None


def set_directory(directory: Path | None) -> None:
    """Where traces are stored from now on. By default they are not."""
    global _directory
    _directory = directory


def call_cached(function: Callable[..., Any], identity: str, *arguments: Any) -> Any:
    """In a trace for a CPU: `function(*arguments)`, which must be a plain tuple of arrays.

    `identity` holds whatever the function depends on, apart from the source of jaxals, JAX's
    settings and the types of the arguments.
    """
    if _directory is None:
        return function(*arguments)
    leaves, structure = jax.tree.flatten(arguments)
    types = [jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves]
    settings = sorted(item for item in jax.config.values.items() if "cache" not in item[0])
    key = repr((identity, types, digest_source(), jax.__version__, settings))
    path = _directory / f"{hashlib.sha256(key.encode()).hexdigest()}.trace"
    if not (content := _read_trace(path)):
        flat_function = jax.jit(lambda *leaves: function(*jax.tree.unflatten(structure, leaves)))
        content = bytes(jax.export.export(flat_function, platforms=["cpu"])(*types).serialize())
        _write_trace(path, content)
    return jax.export.deserialize(bytearray(content)).call(*leaves)


def _read_trace(path: Path) -> bytes | None:
    """None if the file is missing or damaged."""
    with suppress(OSError):
        stored = path.read_bytes()
        checksum, content = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        if hashlib.sha256(content).digest() == checksum:
            return content
    return None


def _write_trace(path: Path, content: bytes) -> None:
    """The oldest traces make room. A directory that cannot be written only costs time."""
    if len(content) > _MAX_FILE_BYTES:
        return
    with suppress(InputError, OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        storage.write_atomically(path, hashlib.sha256(content).digest() + content)
        paths = sorted(path.parent.glob("*.trace"), key=lambda other: other.stat().st_mtime)
        for oldest in paths[:-_MAX_FILE_COUNT]:
            oldest.unlink()
