"""All text that commands print. Control characters are escaped here, and no markup is parsed."""

import json
import os
import sys
from typing import Any, TextIO

import typer

Fields = dict[str, Any]

_report_file: TextIO | None = None  # None stands for `sys.stdout`


def reserve_standard_output() -> None:
    """Send all other output of this process and its children to standard error, until exit."""
    global _report_file
    if (stream := sys.__stdout__) and stream is sys.stdout:
        stream.flush()
        _report_file = os.fdopen(os.dup(1), "w", encoding=stream.encoding)
        os.dup2(2, 1)
        sys.stdout = sys.stderr


def escape_text(text: str) -> str:
    """Replace each unprintable character, newlines included, by its Python escape sequence."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def print_text(text: str) -> None:
    typer.echo("\n".join(map(escape_text, text.split("\n"))), _report_file)


def print_diagnostic(message: str) -> None:
    """Print one line on standard error."""
    typer.echo(escape_text(message), err=True)


def print_report(fields: Fields, as_json: bool, preamble: str | None = None) -> None:
    """Print `fields` as JSON, or as a table below `preamble` and the field `message`.

    The table omits None, lists and dictionaries. A tuple is a list that it prints on one line.
    """
    if as_json:
        typer.echo(json.dumps(fields), _report_file)
        return
    for paragraph in filter(None, (preamble, fields.get("message"))):
        print_text(paragraph + "\n")
    rows = {
        name.replace("_", " "): _format_value(value)
        for name, value in fields.items()
        if name != "message" and not isinstance(value, list | dict | None)
    }
    width = max(map(len, rows)) + 2
    for name, text in rows.items():
        print_text(f"{name:{width}}" + text.rstrip().replace("\n", "\n" + " " * width))


def get_schedule_fields(result: Any) -> Fields:
    reason = {"schedule_reason": result.schedule_reason} if result.schedule_reason else {}
    return {"schedule": result.schedule} | reason


def get_timing_fields(timed: Any) -> Fields:
    return {"seconds": timed.seconds, "compile_seconds": timed.compile_seconds}


def _format_value(value: object) -> str:
    match value:
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}"
        case float() if abs(value) > 1e-3:
            return f"{value:,.4f}".rstrip("0").rstrip(".")
        case float():
            return f"{value:.3g}"
        case tuple():
            return ", ".join(map(str, value)) or "none"
    return str(value)
