"""Output files: which existing files an option may replace, checked before any work."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxals import InputError
from jaxals.cli.solutions_file import parse_line

OUTPUT_KINDS = {
    "checkpoint": "checkpoint",
    "save": "result",
    "save_solutions": "list of solutions",
    "save_prior": "prior",
    "plot": "picture",
    "plot_prior": "picture",
    "distribution": "distribution",
}
"""The kind of file that each output parameter of a command writes."""

_DISTRIBUTION_HEADER = b"output,length,machines,"
_MAX_INSPECTED_BYTES = 2**30


def check_output_paths(options: Mapping[str, Any], task_files: list[Path]) -> None:
    """Refuse an output that is an input, another output, unwritable or a file of another kind."""
    used_paths = [("the task file", path) for path in task_files]
    if options.get("prior"):
        used_paths.append(("--prior", options["prior"]))
    for name, kind in OUTPUT_KINDS.items():
        if (path := options.get(name)) is None:
            continue
        flag = "--" + name.removesuffix("_solutions").replace("_", "-")
        for role, used_path in used_paths:
            if (role, flag) != ("--prior", "--save-prior") and is_same_file(path, used_path):
                raise InputError(f"{flag} {path} is the same file as {role} {used_path}")
        if kind == "picture" and path.suffix.lower() not in _get_picture_signatures():
            raise InputError(f"cannot write {path}: {flag} must end in .png, .svg or .pdf")
        require_replaceable(path, kind)
        used_paths.append((flag, path))


def is_same_file(first: Path, second: Path) -> bool:
    """Whether two paths name one file, through symbolic or hard links. It need not exist."""
    try:
        return first.samefile(second)
    except OSError:
        return os.path.realpath(first) == os.path.realpath(second)


def require_replaceable(path: Path, kind: str) -> None:
    """Refuse `path` unless it is writable, and absent, empty or a jaxals file of this `kind`."""
    directory = Path(os.path.realpath(path)).parent
    if not (os.access(directory, os.W_OK | os.X_OK) and directory.is_dir()):
        raise InputError(f"cannot write {path}: {directory} is not a writable directory")
    try:
        size = path.stat().st_size
        if not (path.is_file() and os.access(path, os.W_OK)):
            raise InputError(f"cannot write {path}: it is not a writable regular file")
        # The library validates a checkpoint before it replaces it.
        if size == 0 or kind == "checkpoint":
            return
        if size > _MAX_INSPECTED_BYTES or not _has_kind(path.read_bytes(), kind):
            raise InputError(
                f"cannot write {path}: it exists and is not a jaxals {kind}; "
                "delete it or choose another path"
            )
    except FileNotFoundError:
        return
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error


def _get_picture_signatures() -> dict[str, bytes]:
    from jaxals import figures  # Only a command with a picture imports matplotlib.

    return figures.CREATOR_SIGNATURES


def _has_kind(content: bytes, kind: str) -> bool:
    if kind == "picture":
        return any(signature in content for signature in _get_picture_signatures().values())
    if kind == "list of solutions":
        return not content.strip() or bool(parse_line(content.lstrip().partition(b"\n")[0]))
    if kind == "distribution":
        return content.startswith(_DISTRIBUTION_HEADER)
    try:
        stored = json.loads(content)
    except (ValueError, RecursionError):
        return False
    return isinstance(stored, dict) and stored.get("format") == f"jaxals {kind}"
