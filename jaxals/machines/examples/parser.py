"""The file formats of examples: tables, sequences, b-files and bracketed lists.

A file is a preamble of titles and a header, followed by data. The data start at the first line that
consists of numbers. Every later line is parsed or rejected, and so is every line of the preamble
that may hold a value.
"""

import csv
import re
from collections.abc import Callable, Iterable
from itertools import islice
from typing import NamedTuple

from jaxals.errors import InputError
from jaxals.machines.examples.machine import MAX_ROWS
from jaxals.machines.examples.values import (
    MISSING_VALUE,
    NUMBER,
    normalize_signs,
    reject_summary_row,
)
from jaxals.machines.text import Line, iterate_lines

_MAX_TOKENS = 2**21
_WORD = re.compile(r"""[^\s,;"']+""")
_TOKEN = re.compile(r"[,;\t()\[\]{}]|[^\s,;()\[\]{}]+")
# A line that starts with "#" is a comment, unless it starts with an SMT-LIB literal or an error.
_HASH_VALUE = re.compile(
    rf"(?:#[xb](?:[0-9a-f]+|[0-9]\w*)|{MISSING_VALUE.pattern}|##+(?=[,;\t]|$))(?![^\s,;])",
    re.IGNORECASE,
)
# "evens:", "terms =" or an OEIS A-number, in front of the terms.
_LABEL = re.compile(r"\s*+(?:A[0-9]{6}\b\s*[,:]?|[^\W\d][^:=,;\t]{0,200}[:=])")
_LIST_START = re.compile(r"\s*(?:(?:\w+\.)?array\()?(?=[(\[{])")
_NUMPY_SYNTAX = re.compile(
    r"\b(?:np|numpy)\.\w+\(([^(),]*)\)|,\s*(?:dtype=[\w.]+|shape=\([^()]*\))"
)
_BRACKETS = {"(": ")", "[": "]", "{": "}"}
_SAVETXT_VALUE = re.compile(r"-?[0-9]\.[0-9]{18}e[+-][0-9]+")
_B_FILE_LINE = re.compile(r"\s*+-?[0-9]++[ \t]++[+-]?[0-9]++\s*+")
_COMMENT_HINT = "start a title with '# '"


class Row(NamedTuple):
    """One example.

    Attributes:
        where: Its location in the source, such as `line 3`.
        inputs: The arguments of the function.
        output: The expected result.
    """

    where: str
    inputs: tuple[int, ...]
    output: int


class ParsedExamples(NamedTuple):
    """The contents of an examples file.

    Attributes:
        names: The names of the inputs.
        rows: The examples.
        is_sequence: Whether the only input is a consecutive index.
    """

    names: tuple[str, ...]
    rows: tuple[Row, ...]
    is_sequence: bool = False


class Dialect(NamedTuple):
    """What differs between the machines that read these formats.

    Attributes:
        parse_value: Takes the location and the text of a cell.
        start: The index of the first term of a sequence that has no index column.
        accepts_bare_pairs: Whether two columns without a header are a table.
        max_rows: The most examples or terms.
    """

    parse_value: Callable[[str, str], int]
    start: int = 0
    accepts_bare_pairs: bool = False
    max_rows: int = MAX_ROWS


class _Record(NamedTuple):
    """A line split into cells, without the empty cells at its end."""

    location: str
    text: str
    cells: list[str]
    padded_width: int


def parse_examples(text: str, dialect: Dialect) -> ParsedExamples:
    """Parse an examples file.

    Args:
        text: The contents of the file.
        dialect: How values and indices are read.

    Returns:
        The examples.

    Raises:
        InputError: A line is malformed or ambiguous. The message names it.
    """
    lines, comments = _split_comments(text, dialect.max_rows)
    lines = _strip_b_file_comments(lines)
    first = _find_data_start(lines, dialect)
    preamble, data = lines[:first], lines[first:]
    comment = comments.get(data[0].number)
    unlabelled = Line(data[0].number, _strip_label(data[0].text))
    if _starts_list(unlabelled.text):
        _require_titles(_split_cells(preamble, ","))
        return _parse_list([unlabelled, *data[1:]], dialect)

    delimiter = _find_delimiter(unlabelled.text, preamble[-1].text if preamble else "")
    titles, records = _split_cells(preamble, delimiter), _split_cells(data, delimiter)
    if not records:
        raise InputError(f"line {data[0].number}: there are no examples")
    if (index := _find_header(titles, records, delimiter)) is not None:
        _require_titles(titles[:index], header=titles[index])
        return _parse_table(titles[index], titles[index + 1 :] + records, dialect)
    _require_titles(titles)
    if unlabelled != data[0]:
        return _parse_sequence(_split_cells([unlabelled, *data[1:]], delimiter), dialect)
    if _is_b_file(records, delimiter):
        return _parse_indexed_sequence(records, dialect)
    if len(records) == 1 and _B_FILE_LINE.fullmatch(records[0].text):
        first_word, term = (word[:40] for word in records[0].text.split())
        raise InputError(
            f"{records[0].location}: this may be a b-file with one term, or two terms; "
            f"write [{term}] or [{first_word}, {term}]"
        )
    # numpy.savetxt writes its header as a comment.
    if comment and '"' not in comment.text and (len(records) > 1 or " " not in comment.text):
        header = _split_cells([comment], delimiter)
        is_header = _find_header(header, records, delimiter) == 0
        if is_header and len(header[0].cells) == len(records[0].cells):
            return _parse_table(header[0], records, dialect)
    is_matrix = len(records) > 1 and len(records[0].cells) > 1
    if is_matrix and all(map(_SAVETXT_VALUE.fullmatch, records[0].cells)):
        return _build_table(records, dialect)
    if dialect.accepts_bare_pairs and _has_bare_pairs(records, delimiter):
        return _build_table(records, dialect)
    return _parse_sequence(records, dialect)


def _split_comments(text: str, max_rows: int) -> tuple[list[Line], dict[int, Line]]:
    """Return the lines with content, and the last comment above each, by the line's number."""
    if next(islice(_TOKEN.finditer(text), _MAX_TOKENS, None), None):
        raise InputError(f"the file is too large for the limit of {max_rows:,} examples")
    lines, comments, comment = list[Line](), dict[int, Line](), None
    for number, line in iterate_lines(text, content=r"[^\s,;]"):
        content = line.strip()
        # A line of "#" is a cell that was too narrow to print, unless it borders a comment.
        if content.startswith("#") and not _HASH_VALUE.match(content):
            comment = Line(number, content[1:].lstrip(" "))
            if lines and not lines[-1].text.strip("# "):
                lines.pop()
        elif comment and not content.strip("#"):
            continue
        elif not content.startswith("```"):
            lines.append(Line(number, normalize_signs(line)))
            if comment:
                comments[number], comment = comment, None
        if len(lines) > 2 * max_rows:
            raise InputError(f"line {number}: there are more than {max_rows:,} examples")
    return lines, comments


def _strip_b_file_comments(lines: list[Line]) -> list[Line]:
    """In a b-file, `#` always starts a comment, even as `####` or after a term."""
    if not any("#" in text for _, text in lines):
        return lines
    stripped = (
        Line(number, text if _is_numeric(text, min_count=2) else text.partition("#")[0])
        for number, text in lines
    )
    data = [line for line in stripped if line.text.strip()]
    return data if data and all(_B_FILE_LINE.fullmatch(text) for _, text in data) else lines


def _is_numeric(text: str, min_count: int = 1) -> bool:
    words = [word for word in _WORD.findall(text) if word != "..."]
    return len(words) >= min_count and all(NUMBER.fullmatch(w.removesuffix("...")) for w in words)


def _starts_list(text: str) -> bool:
    opening = _LIST_START.match(text)
    if not opening or '"' in text:
        return False
    contents = _NUMPY_SYNTAX.sub(r"\1", text[opening.end() :]).lstrip("([{ \t")
    return not contents.strip() or bool(NUMBER.match(contents))


def _strip_label(text: str) -> str:
    """A label counts only in front of a list or several numbers: `Version: 2` is not a term."""
    label = _LABEL.match(text)
    if not label:
        return text
    terms = text[label.end() :]
    return terms if _starts_list(terms) or _is_numeric(terms, min_count=2) else text


def _starts_with_header(first: str, second: str) -> bool:
    """Whether the first of two lines is a title or a header although it may consist of numbers."""
    names, next_words = _WORD.findall(first), _WORD.findall(second)
    if len(names) == 1 < len(next_words) and not any(map(_is_value, next_words)):
        return True  # a title such as "2024"
    has_default_names = names == [str(column) for column in range(len(names))]
    return first[0] in ",;\t" and second[0] != first[0] and has_default_names  # pandas' ",0,1"


def _find_data_start(lines: list[Line], dialect: Dialect) -> int:
    skipped = int(len(lines) > 1 and _starts_with_header(lines[0].text, lines[1].text))
    for index, (_, text) in enumerate(lines):
        if _starts_list(text) or _strip_label(text) != text:
            return index
        if index >= skipped and _is_numeric(text):
            return index
    # A table whose index column holds text has no line that consists of numbers.
    second_words = _WORD.findall(lines[1].text) if len(lines) > 1 else []
    if any(map(NUMBER.fullmatch, second_words)) and lines[0].text[0] in ",;\t":
        return 1
    # No line consists of numbers, so report the first cell that prevents it.
    for number, text in lines:
        words = _WORD.findall(text)
        if any(map(_is_value, words[:1] + words[-1:])):
            for word in words:
                dialect.parse_value(f"line {number}", word)
    raise InputError("there are no examples: no line consists of whole numbers")


def _find_delimiter(first_row: str, line_above: str) -> str:
    candidates = [mark for mark in ";,\t " if mark in first_row.strip()]
    return [*candidates, *(mark for mark in ";\t" if mark in line_above.strip()), ","][0]


def _split_cells(lines: list[Line], delimiter: str) -> list[_Record]:
    texts = (text.expandtabs().strip() if delimiter == " " else text for _, text in lines)
    reader = csv.reader(
        (text.rstrip(" ") + "\n" for text in texts),
        delimiter=delimiter,
        skipinitialspace=True,
        strict=True,
    )
    records = []
    try:
        for raw_cells in reader:
            number, text = lines[reader.line_num - 1]
            cells = [cell.strip() for cell in raw_cells]
            # A line with only "" is how pandas writes a missing value in a single column.
            while cells and not cells[-1] and len(raw_cells) > 1:
                cells.pop()
            if cells:
                records.append(_Record(f"line {number}", text.strip(), cells, len(raw_cells)))
    except csv.Error as error:
        number = lines[reader.line_num - 1].number
        raise InputError(f"line {number}: not readable as CSV ({error})") from error
    return records


def _is_value(cell: str) -> bool:
    """Whether a cell is a number, a missing value, or digits without a letter, such as `$5`."""
    is_letterless = re.search(r"\d", cell) and not re.search(r"[^\W\d]", cell)
    return bool(is_letterless or NUMBER.fullmatch(cell) or _HASH_VALUE.fullmatch(cell))


def _has_index_column(header: _Record) -> bool:
    return header.cells[0] in ("", "Unnamed: 0")


def _is_names(record: _Record) -> bool:
    cells = record.cells
    if len(cells) > 1 and _has_index_column(record):
        return True
    has_only_values = all(_is_value(cell) or cell[:1].isdigit() for cell in cells)
    return len(cells) > 1 and not has_only_values and not any(map(NUMBER.fullmatch, cells))


def _find_header(preamble: list[_Record], data: list[_Record], delimiter: str) -> int | None:
    """Return the index in `preamble` of the column names, or None if it has only titles."""
    widths, header = range(len(data[0].cells), data[0].padded_width + 1), None
    for index, record in enumerate(preamble):
        if not _is_names(record):
            continue
        has_row_width = len(record.cells) in widths
        if " " not in record.text:
            # Directly above the data, such a line is no title, so a wrong width is an error.
            if has_row_width or index == len(preamble) - 1:
                return index
            continue
        has_phrases = any(" " in name for name in record.cells)
        if not has_row_width or (delimiter == " " and len(data) == 1):
            continue
        if has_phrases and len(data) == 1:
            raise InputError(
                f"{record.location}: this may be the header of one row or the title of a "
                f"sequence; add a row, or {_COMMENT_HINT}"
            )
        if not (has_phrases and _is_continued(data)):
            header = index
    return header


def _require_titles(records: list[_Record], header: _Record | None = None) -> None:
    """Reject a line of the preamble that may hold a value."""
    for index, (location, text, cells, _) in enumerate(records):
        if header:
            is_data = len(cells) >= len(header.cells) and any(map(NUMBER.fullmatch, cells))
        else:
            parts = [part.strip(' "') for part in re.split(r"[,;\t:=]", text)]
            words = text.split()
            is_data = (
                (cells == [""] and index == len(records) - 1)
                or _is_value(words[0])
                or any(map(_is_numeric, parts))
                or any(map(MISSING_VALUE.fullmatch, parts))
                or (len(words) == 1 and text[0].isdigit())
                # "Powers of 2" is a title, but "about 2" under a title is a term.
                or _is_numeric(" ".join(words[-1 if index else -2 :]))
                or bool(re.search(r"[0-9],$", text))
            )
        if is_data:
            raise InputError(
                f"{location}: {text[:40]!r} may hold data but is not a row of whole numbers; "
                f"correct it, or {_COMMENT_HINT}"
            )


def _parse_table(header: _Record, records: list[_Record], dialect: Dialect) -> ParsedExamples:
    names, width = header.cells, len(header.cells)
    if "" in names[1:]:
        raise InputError(f"{header.location}: column {names.index('', 1) + 1} has no name")
    records = [record for record in records if set(record.cells) != {"..."}]
    if not _has_index_column(header):
        return _build_table(records, dialect, names)
    if width > 2:
        return _build_table(records, dialect, names[1:], skipped_columns=1)
    if not any(record.cells[0] for record in records):
        return _parse_sequence([r._replace(cells=r.cells[1:]) for r in records], dialect)
    # With one data column, the index is the only possible input.
    if _has_consecutive_indices(records):
        return _parse_indexed_sequence(records, dialect)
    return _build_table(records, dialect, ["index", names[1]])


def _build_table(
    records: list[_Record],
    dialect: Dialect,
    names: list[str] | None = None,
    skipped_columns: int = 0,
) -> ParsedExamples:
    names = names or [f"input {column + 1}" for column in range(len(records[0].cells))]
    rows, width = [], len(names) + skipped_columns
    for location, _, cells, _ in records:
        if skipped_columns:
            reject_summary_row(location, cells[0], records[0].cells[0].isdigit())
        values = [dialect.parse_value(location, cell) for cell in cells[skipped_columns:]]
        if len(cells) != width:
            raise InputError(f"{location}: {width} values are needed, not {len(cells)}")
        rows.append(Row(location, tuple(values[:-1]), values[-1]))
    return ParsedExamples(tuple(names[:-1]), tuple(rows))


def _has_consecutive_indices(records: list[_Record]) -> bool:
    if not all(len(r.cells) == 2 and re.fullmatch(r"-?[0-9]{1,10}", r.cells[0]) for r in records):
        return False
    return len({int(record.cells[0]) - offset for offset, record in enumerate(records)}) == 1


def _is_b_file(records: list[_Record], delimiter: str) -> bool:
    return delimiter in " \t" and len(records) > 1 and _has_consecutive_indices(records)


def _has_bare_pairs(records: list[_Record], delimiter: str) -> bool:
    if [len(record.cells) for record in records[:2]] != [2, 2] or _is_continued(records):
        return False
    # A column of 1,234 and 2,468 may have thousands separators.
    return delimiter != "," or any(len(record.cells[-1]) != 3 for record in records)


def _parse_indexed_sequence(records: list[_Record], dialect: Dialect) -> ParsedExamples:
    first_index = int(records[0].cells[0])
    if (start := dialect.start) not in (0, first_index):
        raise InputError(
            f"{records[0].location}: the file's first index is {first_index}, but start is {start}"
        )
    terms = ((record.location, record.cells[1]) for record in records)
    return _build_sequence(terms, dialect._replace(start=first_index))


def _is_continued(records: list[_Record]) -> bool:
    """Whether the lines form one comma-separated list: each but the last ends in one comma."""
    endings = [record.text[len(record.text.rstrip(",")) :] for record in records]
    return endings == [*[","] * (len(records) - 1), ""]


def _parse_sequence(records: list[_Record], dialect: Dialect) -> ParsedExamples:
    for record in records:
        _reject_digit_groups(record.location, record.text)
    if not _is_continued(records):
        first, *others = [record for record in records if record.cells != ["..."]]
        if len(first.cells) > 1 and others:
            raise InputError(
                f"{first.location}: a table needs a header above it, with one name per column. "
                f"One sequence continues on {others[0].location} only after a comma, and the "
                "indices of a b-file are consecutive"
            )
        for location, _, cells, _ in others:
            if len(cells) > 1:
                raise InputError(f"{location}: {len(cells)} values, but {first.location} has one")
    return _build_sequence(((r.location, cell) for r in records for cell in r.cells), dialect)


def _reject_digit_groups(location: str, text: str) -> None:
    """Reject a list of terms in which a comma or a space may lie inside a number."""
    items = re.split(r",\s+", text.strip(" ,()[]{}"))
    has_tight_commas = len(items) > 1 and (
        re.search(r"[0-9],[0-9]{3}\b", text) or all("," in item for item in items)
    )
    has_zero_group = re.search(r"[0-9][, ]0[0-9]{2}\b", text) and re.search(r"\b[0-9]{1,2}\b", text)
    if has_tight_commas or has_zero_group:
        raise InputError(
            f"{location}: a separator may lie inside a number, as in 1,000; "
            "write the terms without thousands separators or decimal commas"
        )


def _build_sequence(cells: Iterable[tuple[str, str]], dialect: Dialect) -> ParsedExamples:
    """`cells` holds the location and the text of each term. An ellipsis may end the sequence."""
    terms = list(cells)
    if terms and terms[-1][1].endswith("..."):
        location, cell = terms.pop()
        terms += [(location, term)] if (term := cell.rstrip(". ")) else []
    if len(terms) > dialect.max_rows:
        location, _ = terms[dialect.max_rows]
        raise InputError(f"{location}: there are more than {dialect.max_rows:,} terms")
    rows = (
        Row(location, (index,), dialect.parse_value(location, cell))
        for index, (location, cell) in enumerate(terms, dialect.start)
    )
    return ParsedExamples(("index",), tuple(rows), is_sequence=True)


def _parse_list(lines: list[Line], dialect: Dialect) -> ParsedExamples:
    """A flat list is a sequence, and a list of lists is a table."""
    opening = _LIST_START.match(lines[0].text)
    assert opening
    lines = [Line(lines[0].number, lines[0].text[opening.end() :]), *lines[1:]]
    # The parenthesis of `array(` encloses the list without being a level of it.
    outer_depth = opening[0].count("(")
    has_commas = any("," in _NUMPY_SYNTAX.sub(r"\1", text) for _, text in lines)
    closers, previous = [")"] * outer_depth, ""
    terms, rows = list[tuple[str, str]](), list[_Record]()
    for number, text in lines:
        location, text = f"line {number}", _NUMPY_SYNTAX.sub(r"\1", text)
        for token in filter(str.strip, _TOKEN.findall(text)):
            depth = len(closers) - outer_depth
            is_open = depth > 0 or not previous
            if closers and token == closers[-1]:
                closers.pop()
            elif is_open and token in _BRACKETS and depth < 2 and not terms:
                closers.append(_BRACKETS[token])
                rows += [_Record(location, text, [], 0)] * depth
            elif not is_open or token in "([{}])" or (token == "," and previous in ",([{"):
                raise InputError(f"{location}: unexpected {token[:40]!r} in or after the list")
            elif has_commas and token != "," and previous not in ",([{":
                raise InputError(f"{location}: a comma is missing before {token[:40]!r}")
            elif depth == 2 and token != ",":
                rows[-1].cells.append(token)
            elif token != ",":
                terms.append((location, token))
            previous = token
        if not rows:
            _reject_digit_groups(location, text)
    if closers:
        raise InputError(f"line {lines[-1].number}: the list has no closing {closers[-1]!r}")
    if not rows:
        return _build_sequence(terms, dialect)
    if invalid := [*(location for location, _ in terms), *(r[0] for r in rows if not r.cells)]:
        raise InputError(f"{invalid[0]}: every item of a list of rows must be a non-empty list")
    return _build_table(rows, dialect)
