"""What the readers of one sequence and of a table share: decompression, and the terms."""

import gzip
import zlib
from decimal import Decimal
from io import BufferedIOBase
from os import PathLike

from jaxals.errors import InputError
from jaxals.machines.examples.values import parse_decimal

MAX_DIGITS = 4000
"""Of one term. Python refuses to print an integer of more than 4,300 digits."""

MAX_TERM_COUNT = 2**18  # of one sequence
MAX_LINES = 2**21

_MAX_LINE_BYTES, _BLOCK_BYTES = 2**24, 2**16
_TERM_BOUND = 10**MAX_DIGITS
_MAX_EXACT_FLOAT = 2**53
_GZIP_SIGNATURE = b"\x1f\x8b"


def read_text(path: str | PathLike[str], max_bytes: int) -> str:
    """The text of a UTF-8 file that has at most `max_bytes` after decompression."""
    try:
        with open(path, "rb") as file:
            is_gzipped = file.peek().startswith(_GZIP_SIGNATURE)
            source = gzip.GzipFile(fileobj=file) if is_gzipped else file
            content = _read_within_limits(path, source, max_bytes)
    except EOFError as error:
        raise InputError(f"{path}: the gzip file is truncated; download it again") from error
    except (gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"{path}: the gzip file is corrupt ({error})") from error
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        number = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}: line {number} is not UTF-8 text: save it as UTF-8") from error


def _read_within_limits(
    path: str | PathLike[str], source: BufferedIOBase, max_bytes: int
) -> bytearray:
    """It stops at the first block past a limit, since a small gzip file may hold gigabytes."""
    content, line_start, line_feed_count, return_count = bytearray(), 0, 0, 0
    while block := source.read(_BLOCK_BYTES):
        line_feed_count += block.count(b"\n")
        return_count += block.count(b"\r")
        line_count, last_break = max(line_feed_count, return_count), max(map(block.rfind, b"\n\r"))
        if last_break >= 0:
            line_start = len(content) + last_break + 1
        content += block
        if len(content) > max_bytes:
            raise InputError(f"{path} is larger than the limit of {max_bytes:,} bytes")
        if line_count > MAX_LINES:
            raise InputError(f"{path} has more than {MAX_LINES:,} lines")
        if len(content) - line_start > _MAX_LINE_BYTES:
            raise InputError(
                f"{path}: line {line_count + 1} is longer than the limit of "
                f"{_MAX_LINE_BYTES:,} bytes"
            )
    return content


def is_printable(term: int) -> bool:
    return abs(term) < _TERM_BOUND


def parse_term(location: str, cell: str) -> int:
    term = parse_decimal(location, cell, _check_digit_count)
    if abs(term) > _MAX_EXACT_FLOAT and ("." in cell or "e" in cell.lower()):
        raise InputError(f"{location}: {cell[:40]!r} may be rounded; write every digit")
    return term


def _check_digit_count(location: str, number: Decimal) -> None:
    if number.adjusted() >= MAX_DIGITS:
        raise InputError(f"{location}: a term has more than {MAX_DIGITS:,} digits")
