"""One integer sequence: its file formats, and what a program says about it."""

import itertools
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from os import PathLike

from numpy.typing import ArrayLike

from jaxals import storage
from jaxals.errors import InputError, require_between
from jaxals.machines.examples.io import build_sequence_rows
from jaxals.machines.examples.parser import Dialect, Row, parse_examples
from jaxals.machines.sequence import exact
from jaxals.machines.sequence.files import (
    MAX_DIGITS,
    MAX_TERM_COUNT,
    is_printable,
    parse_term,
    read_text,
)
from jaxals.machines.sequence.python import generate_source
from jaxals.machines.sequence.table import MAX_TABLE_BYTES, SequenceTable
from jaxals.machines.sequence.task import SequenceTask

_MAX_CHARACTERS = 2**26  # of one sequence
_DIALECT = Dialect(parse_term, accepts_bare_pairs=True, max_rows=MAX_TERM_COUNT)
_TABLE_LINE = re.compile(r'^[ "]*+A[0-9]{6,}+[ "]*+[,;\t]', re.IGNORECASE | re.MULTILINE)


@dataclass(frozen=True)
class IntegerSequence:
    """The first terms of a sequence. A program gives the first of them at x = 0.

    Attributes:
        terms: Python or NumPy integers, in order.
        start: The index that the file gave the first term. It is only reported.
        step: -1 if those indices descend, as for the digits of a constant, and otherwise 1.
    """

    terms: tuple[int, ...]
    start: int = 0
    step: int = 1

    def __post_init__(self) -> None:
        terms = tuple(row.output for row in build_sequence_rows(self.terms))
        require_between("the number of terms", len(terms), 1, MAX_TERM_COUNT)
        if not all(map(is_printable, terms)):
            raise InputError(f"a term has more than {MAX_DIGITS:,} digits")
        object.__setattr__(self, "terms", terms)

    @classmethod
    def read(cls, path: str | PathLike[str], name: str | None = None) -> "IntegerSequence":
        """Read a sequence from a file.

        Args:
            path: UTF-8 text, plain or gzipped, in a format that `parse` accepts.
            name: The sequence to take from a table.
        """
        text = read_text(path, MAX_TABLE_BYTES)
        with storage.prefix_errors(path):
            return cls.parse(text, name)

    @classmethod
    def parse(cls, text: str, name: str | None = None) -> "IntegerSequence":
        """Parse a sequence.

        Args:
            text: Terms in a row or a column, a Python list, an OEIS b-file or another table of
                indices and terms, or lines of the OEIS `stripped` table.
            name: The sequence to take from such lines, if there are several.
        """
        if name is not None or is_table(text):
            table = SequenceTable.parse(text)
            if name is None and len(table) > 1:
                raise InputError(f"there are {len(table):,} sequences: choose one by name (--name)")
            return cls(tuple(table.get_terms(0 if name is None else table.find_index(name))))
        if len(text) > _MAX_CHARACTERS:
            raise InputError(f"the text of one sequence has at most {_MAX_CHARACTERS:,} characters")
        rows = parse_examples(text, _DIALECT).rows
        step = _find_index_step(rows)
        return cls(tuple(row.output for row in rows), rows[0].inputs[0], step)

    def task(self) -> SequenceTask:
        """The task of giving every term, for `SequenceMachine`."""
        return SequenceTask.of(self.terms)

    def generate_python(self, program: ArrayLike) -> str:
        """The source of a self-contained function `f(x)` that returns term x, counted from 0.

        Args:
            program: One token or `OPEN` per cell.
        """
        return generate_source(program)

    def compute_terms(
        self, program: ArrayLike, indices: Iterable[int], max_work: int = exact.MAX_TERM_WORK
    ) -> list[int]:
        """A program's exact terms.

        The list ends before a term that is undefined, has over 4,000 digits or exceeds
        `max_work`.

        Args:
            program: One token or `OPEN` per cell.
            indices: The values of x.
            max_work: The most nodes to evaluate in the loops of one term.
        """
        terms = exact.iterate_terms(program, map(int, indices), max_work)
        return list(itertools.takewhile(is_printable, terms))

    def predict_next_terms(
        self, program: ArrayLike, count: int, max_work: int = exact.MAX_TERM_WORK
    ) -> list[int]:
        """`compute_terms` for the indices after the last listed term.

        Args:
            program: One token or `OPEN` per cell.
            count: The most terms to return.
            max_work: As for `compute_terms`.
        """
        require_between("count", count, 0, MAX_TERM_COUNT)
        indices = range(len(self.terms), len(self.terms) + count)
        return self.compute_terms(program, indices, max_work)

    def count_literal_bits(self) -> float:
        """The bits that list the terms: the sum of log2(|term| + 2)."""
        return sum(math.log2(abs(term) + 2) for term in self.terms)


def is_table(text: str) -> bool:
    """Whether at least two lines start with an A-number and a separator."""
    return len(list(itertools.islice(_TABLE_LINE.finditer(text), 2))) == 2


def _find_index_step(rows: tuple[Row, ...]) -> int:
    """1 or -1, for rows whose indices are consecutive."""
    if not rows:
        raise InputError("there are no terms")
    if len(rows[0].inputs) != 1:
        column_count = len(rows[0].inputs) + 1
        raise InputError(
            f"{rows[0].where}: expected an index and a term, not {column_count} values"
        )
    indices = [row.inputs[0] for row in rows]
    step = -1 if indices[1:2] == [indices[0] - 1] else 1
    for row, (previous, index) in zip(rows[1:], itertools.pairwise(indices), strict=True):
        if index != previous + step:
            cause = f"index {previous + step} is missing"
            if (index - previous) * step <= 0:
                cause = f"indices must {'increase' if step > 0 else 'keep decreasing'}"
            raise InputError(f"{row.where}: index {index} follows {previous}: {cause}")
    return step
