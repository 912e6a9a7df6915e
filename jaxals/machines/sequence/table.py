"""Many named sequences in a few flat arrays, as in the OEIS `stripped` table."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from jaxals import storage
from jaxals.errors import InputError
from jaxals.machines.examples.values import normalize_signs, reject_summary_row
from jaxals.machines.sequence.bytecode import VALUE_BITS
from jaxals.machines.sequence.files import (
    MAX_DIGITS,
    MAX_LINES,
    MAX_TERM_COUNT,
    parse_term,
    read_text,
)
from jaxals.machines.sequence.task import (
    HUGE,
    SequenceTask,
    count_device_terms,
    count_leading_terms,
    split_words,
)
from jaxals.machines.text import iterate_lines
from jaxals.output_machine import ExpectedOutputs

MAX_TABLE_BYTES, MAX_TABLE_LINES, MAX_TABLE_TERMS = 2**28, MAX_LINES, 2**26
_NAME = r"[A-Za-z][A-Za-z0-9_.-]{0,63}+"
_STANDARD_LINE = re.compile(rf"({_NAME}) ,((?:(?:0|-?[1-9][0-9]{{0,{MAX_DIGITS - 1}}}+),)++)")
_NAME_PREFIX = re.compile(rf'\s*+"?({_NAME}) *+"? *+[,;:\t]?')
_HAS_DATA = re.compile(r'^[\s"]*+[Aa]?[0-9]|[,;:\t] *+["-]*+[0-9]++"? *+(?:[,;\t]|$)')
_A_NUMBER = re.compile("[Aa][0-9]{6,}")
_MAX_LINE_LENGTH = 2**22  # of a line in another form than the standard one


@dataclass(frozen=True, eq=False, repr=False)
class SequenceTable(Sequence[SequenceTask]):
    """A list of named sequences. Its items are tasks for `SequenceMachine`.

    Attributes:
        names: The name of each sequence, such as `A000142`.
        texts: The terms of each sequence, with commas between them.
    """

    names: list[str]
    texts: list[str]

    @classmethod
    def read(cls, path: str | PathLike[str]) -> "SequenceTable":
        """Read a table from a file.

        Args:
            path: Lines such as `A000079 ,1,2,4,8,`, plain or gzipped.
        """
        text = read_text(path, MAX_TABLE_BYTES)
        with storage.prefix_errors(path):
            return cls.parse(text)

    @classmethod
    def parse(cls, text: str) -> "SequenceTable":
        """Parse a table.

        Args:
            text: Lines such as `A000079 ,1,2,4,8,`.
        """
        if _count_separators(text) > MAX_TABLE_TERMS:
            raise InputError(f"the table has more than {MAX_TABLE_TERMS:,} terms")
        if max(text.count("\n"), text.count("\r")) > MAX_TABLE_LINES:
            raise InputError(f"the table has more than {MAX_TABLE_LINES:,} lines")
        names, texts, line_numbers = list[str](), list[str](), dict[str, int]()
        has_terminators = None
        for number, line in iterate_lines(text, content=r"[^\s,;]"):
            is_title = not line_numbers and not _HAS_DATA.search(line)
            if is_title or line.lstrip(' \t"').startswith(("#", "```")):
                continue
            # Each term has one separator before it, and the last one may have one after it.
            if len(line) > MAX_TERM_COUNT and _count_separators(line) > MAX_TERM_COUNT + 1:
                raise InputError(f"line {number} has more than {MAX_TERM_COUNT:,} terms")
            if match := _STANDARD_LINE.fullmatch(line):
                name, terms, is_terminated = match[1], match[2][:-1], True
            else:
                name, terms, is_terminated = _parse_line(f"line {number}", line)
            if not name[-1].isdigit():
                follows_a_number = bool(names and _A_NUMBER.fullmatch(names[-1]))
                reject_summary_row(f"line {number}", name, follows_a_number)
            if line_numbers.setdefault(name, number) != number:
                raise InputError(f"line {number}: {name} is also on line {line_numbers[name]}")
            # The OEIS lists reserved numbers without terms.
            if terms:
                names.append(name)
                texts.append(terms)
            if has_terminators and not is_terminated and text.endswith(line):
                raise InputError(f"line {number} lacks its final comma: the file may be truncated")
            has_terminators = is_terminated and has_terminators is not False
        if not names:
            raise InputError("there are no sequences: expected lines such as A000079 ,1,2,4,8,")
        return cls(names, texts)

    def __repr__(self) -> str:
        return f"SequenceTable({len(self):,} sequences)"

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return SequenceTable(self.names[index], self.texts[index])
        index = range(len(self))[index]
        (values, offsets), (term_counts, min_counts) = self._terms, self._device_counts
        matched = values[offsets[index] : offsets[index] + term_counts[index]]
        return SequenceTask.create(matched, min_counts[index], self.texts[index].encode())

    def get_terms(self, index: int) -> list[int]:
        """The exact terms of one sequence.

        Args:
            index: Its position in the table.
        """
        return [int(term) for term in self.texts[index].split(",")]

    def find_index(self, name: str) -> int:
        """The position of a sequence.

        Args:
            name: Its name, in either letter case.
        """
        matches = [n for n, each in enumerate(self.names) if each.upper() == name.upper()]
        if not matches:
            raise InputError(f"there is no sequence named {name[:64]!r}")
        return next((n for n in matches if self.names[n] == name), matches[0])

    def select(self, indices: ArrayLike) -> "SequenceTable":
        """A table of some of the sequences.

        Args:
            indices: Their positions, or a mask.
        """
        selected = np.arange(len(self))[np.asarray(indices)].tolist()
        return SequenceTable([self.names[n] for n in selected], [self.texts[n] for n in selected])

    @cached_property
    def fit_counts(self) -> NDArray[np.int64]:
        """For each sequence, the number of terms before the first that overflows on the device."""
        values, offsets = self._terms
        return count_leading_terms(values == HUGE, offsets)

    def list_outputs(self) -> ExpectedOutputs:
        """The terms that the device matches, as `SequenceMachine.split_tasks` returns them."""
        (values, offsets), (term_counts, min_counts) = self._terms, self._device_counts
        run_lengths = np.stack([term_counts, np.diff(offsets) - term_counts], axis=1).ravel()
        is_matched = np.repeat(np.tile([True, False], len(self)), run_lengths)
        words = split_words(values[is_matched])
        return ExpectedOutputs(None, words, _get_offsets(term_counts), min_counts)

    @cached_property
    def _terms(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """All terms as `narrow_term` gives them, and the offset of each sequence."""
        # The parser saturates on a term beyond 64 bits.
        values = np.fromstring(",".join(self.texts), np.int64, sep=",")
        values[(values >= 2**VALUE_BITS) | (values <= -(2**VALUE_BITS))] = HUGE
        return values, _get_offsets(text.count(",") + 1 for text in self.texts)

    @cached_property
    def _device_counts(self) -> tuple[NDArray[Any], NDArray[Any]]:
        return count_device_terms(*self._terms)


def _count_separators(text: str) -> int:
    return sum(map(text.count, ",;\t"))


def _parse_line(location: str, line: str) -> tuple[str, str, bool]:
    """The name, the terms in standard form, and whether a separator ends the line."""
    if len(line) > _MAX_LINE_LENGTH:
        raise InputError(f"{location} is longer than {_MAX_LINE_LENGTH:,} characters")
    line = normalize_signs(line).rstrip()
    if not (prefix := _NAME_PREFIX.match(line)):
        raise InputError(f"{location}: {line[:40]!r} does not start with a name such as A000079")
    content, terms = line[prefix.end() :].replace('""', "").rstrip(",; \t"), []
    for cell in re.split(r"[,;\t]", content) if content else []:
        cell = re.sub(r'^"(.*)"$', r"\1", cell.strip())
        if re.fullmatch("0[0-9]{2}", cell):
            raise InputError(f"{location}: {cell!r} may follow a thousands separator")
        terms.append(parse_term(location, cell))
    is_terminated = line.endswith((",", ";"))
    if len(terms) < 2 and not is_terminated:
        raise InputError(f"{location}: {line[:40]!r} has no list of terms, such as ,1,2,4,")
    return prefix[1], ",".join(map(str, terms)), is_terminated


def _get_offsets(counts: Iterable[int]) -> NDArray[np.int64]:
    return np.cumulative_sum(np.fromiter(counts, np.int64), include_initial=True)
