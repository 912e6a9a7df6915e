"""The syntax and the range of one value in an examples file."""

import re
from collections.abc import Callable
from decimal import Decimal

from jaxals.errors import InputError

MIN_VALUE, MAX_VALUE = -(2**31), 2**31 - 1

_MINUS_SIGNS = "\N{MINUS SIGN}\N{EN DASH}\N{EM DASH}\N{HYPHEN}\N{NON-BREAKING HYPHEN}"
_TO_ASCII = str.maketrans(dict.fromkeys(_MINUS_SIGNS, "-") | {"\N{HORIZONTAL ELLIPSIS}": "..."})
_BIT_PATTERN = r"[0#](?:x[0-9a-f]+|b[01]+)"
_DECIMAL = r"[0-9]++(?:_[0-9]++)*+(?:\.[0-9]*+)?(?:e[+-]?[0-9]{1,4})?"
NUMBER = re.compile(rf"[+-]?(?:{_BIT_PATTERN}|{_DECIMAL})", re.IGNORECASE)
"""The syntax of a number. `parse_value` also requires it to be an exact 32-bit integer."""

MISSING_VALUE = re.compile(
    r"<?n/?a>?|[+-]?(?:nan|inf|infinity)|null|none|missing|true|false|-{1,3}|\?+|\.+"
    r"|#n/?[adv]|#[^\s,;]+[!?]|err:[0-9]+",
    re.IGNORECASE,
)
"""What spreadsheets and data libraries write in a numeric column instead of a number."""

_TOTAL = re.compile(r"(?:grand|sub)?[ _-]?totals?:?", re.IGNORECASE)
_STATISTIC = re.compile(r"sum|summe|gesamt|all|count|average|avg|mean|min|max", re.IGNORECASE)


def reject_summary_row(location: str, label: str, follows_serial_label: bool) -> None:
    """Reject the row that a spreadsheet adds below a table.

    Args:
        location: The prefix of an error message, such as `line 3`.
        label: The name or the index of the row.
        follows_serial_label: Whether the other rows are numbered, so that `sum` is no name.
    """
    if _TOTAL.fullmatch(label) or (follows_serial_label and _STATISTIC.fullmatch(label)):
        raise InputError(f"{location}: {label[:40]!r} is a summary of other rows; delete it")


def normalize_signs(text: str) -> str:
    """Replace typographic minus signs and ellipses.

    Args:
        text: Any text.

    Returns:
        The text with their ASCII forms.
    """
    return text.translate(_TO_ASCII)


def parse_value(location: str, cell: str) -> int:
    """Parse one value.

    Args:
        location: The prefix of an error message, such as `line 3`.
        cell: A decimal integer, or a hexadecimal or binary bit pattern (`0xFFFFFFFF` is -1).

    Returns:
        The value.

    Raises:
        InputError: The cell is not an integer, is ambiguous or is outside 32 bits.
    """
    if NUMBER.fullmatch(cell) and re.search(_BIT_PATTERN, cell, re.IGNORECASE):
        value = int(cell.replace("#", "0"), 0)
        value -= 2**32 * (MAX_VALUE < value < 2**32)
        require_int32(location, value)
        return value
    return parse_decimal(location, cell, require_int32)


def parse_decimal(location: str, cell: str, check_range: Callable[[str, Decimal], None]) -> int:
    """Parse one decimal integer.

    Args:
        location: The prefix of an error message, such as `line 3`.
        cell: The text, which may have a fraction of 0 or an exponent.
        check_range: Called with the location and the number before it is converted.
    """
    subject = f"{location}: {cell[:40]!r}"
    if cell.startswith("..."):
        raise InputError(f"{subject} means that terms are missing; list every term")
    if not re.fullmatch(f"[+-]?{_DECIMAL}", cell, re.IGNORECASE):
        raise InputError(f"{subject} is not a whole number")
    number = Decimal(cell)
    check_range(location, number)
    if number != int(number):
        raise InputError(f"{subject} is not a whole number")
    if re.search(r"\.000$", cell):
        raise InputError(f"{subject} is ambiguous: the point may be a thousands separator")
    if "." in cell and int(number.as_tuple().exponent) > 0:
        raise InputError(f"{subject} may be rounded; write every digit")
    return int(number)


def require_int32(location: str, value: int | Decimal) -> None:
    """Reject a value that is not a signed 32-bit integer.

    Args:
        location: The prefix of an error message, such as `line 3`.
        value: The value.
    """
    if not MIN_VALUE <= value <= MAX_VALUE:
        hint = f"; for that bit pattern, write {int(value) - 2**32}" if 0 < value < 2**32 else ""
        text = value if -(2**128) < value < 2**128 else "a value"
        raise InputError(
            f"{location}: {text} is outside 32 bits ({MIN_VALUE} to {MAX_VALUE}){hint}"
        )
