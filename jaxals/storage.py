"""Files: reading users' text, and the versioned JSON that jaxals stores."""

import errno
import json
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path
from typing import Any, TypedDict

import filelock

from jaxals.errors import InputError
from jaxals.language import Language

FORMAT_VERSION = 1
MAX_TASK_CHARACTERS = 2**24


def read_text(path: str | PathLike[str], limit: int = MAX_TASK_CHARACTERS) -> str:
    """A UTF-8 file's text, without a byte-order mark and with every line ending as `\\n`."""
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text: save it as UTF-8") from error
    if len(text) > limit:
        raise InputError(f"{path} is larger than the limit of {limit:,} characters")
    return text


@contextmanager
def prefix_errors(path: str | PathLike[str]) -> Iterator[None]:
    """Put the file's name in front of any complaint about its contents."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _resolve_output(path: str | PathLike[str]) -> Path:
    target = Path(path).resolve()
    if target.exists() and not target.is_file():
        raise InputError(f"cannot write {path}: it is not a regular file")
    return target


def write_atomically(path: str | PathLike[str], content: str | bytes) -> None:
    """Replace the file in one step, so that a crash leaves either the old or the new one."""
    target = _resolve_output(path)
    temporary = target.with_name(f".{target.name}.{secrets.token_hex(4)}.tmp")
    try:
        with open(temporary, "xb") as file:
            if target.exists():
                shutil.copymode(target, temporary)
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
    finally:
        if temporary.exists():
            temporary.unlink()


@contextmanager
def lock_file(path: str | PathLike[str], timeout: float = 0) -> Iterator[None]:
    """Exclude other runs that would read and rewrite `path`. The lock ends with its process."""
    target = _resolve_output(path)
    if not target.parent.is_dir():
        raise InputError(f"cannot write {path}: {os.strerror(errno.ENOENT)}")
    lock = filelock.FileLock(target.with_name(f".{target.name}.lock"), timeout)
    try:
        lock.acquire()
    except filelock.Timeout as error:
        raise InputError(f"{path} is in use by another run; name another file") from error
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
    try:
        yield
    finally:
        # A waiting process notices that its lock file has been deleted, and creates another.
        with suppress(OSError):
            Path(lock.lock_file).unlink()
        lock.release()


def save(path: str | PathLike[str], kind: str, language: Language, body: dict[str, Any]) -> None:
    header = {
        "format": f"jaxals {kind}",
        "format_version": FORMAT_VERSION,
        "machine": language.name,
        "rules_version": language.version,
    }
    write_atomically(path, json.dumps(header | body, allow_nan=False) + "\n")


class _Header(TypedDict):
    format_version: int
    machine: str
    rules_version: int


def validate_fields(stored: Any, schema: type) -> Any:
    """The fields of `schema`. Inside `open_stored`, a mismatch is reported as damage."""
    import pydantic  # It takes longer to import than a small search takes to run.

    return pydantic.TypeAdapter(schema).validate_python(stored, strict=True)


@contextmanager
def open_stored(
    path: str | PathLike[str], kind: str, language: Language, schema: type = dict
) -> Iterator[Any]:
    """The contents of a stored file, checked against `schema`. A bad part is reported as damage."""
    import pydantic

    text = read_text(path, limit=2**30)
    with prefix_errors(path):
        try:
            stored = json.loads(text)
            if not isinstance(stored, dict) or stored.get("format") != f"jaxals {kind}":
                raise InputError(f"not a jaxals {kind}")
            version, name, rules_version = validate_fields(stored, _Header).values()
            if version != FORMAT_VERSION:
                raise InputError(f"format version {version} needs a newer jaxals")
            if (name, rules_version) != (language.name, language.version):
                raise InputError(
                    f"made for {name} (rules version {rules_version}), "
                    f"not for {language.name} (rules version {language.version})"
                )
            yield validate_fields(stored, schema)
        except InputError:
            raise
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            location = ".".join(map(str, first["loc"]))
            raise InputError(
                f"damaged, or not a jaxals {kind} ({location}: {first['msg']})"
            ) from error
        except (ValueError, LookupError, TypeError, ArithmeticError, RecursionError) as error:
            raise InputError(f"damaged, or not a jaxals {kind} ({error})") from error
