"""Tables of inputs and outputs, and integer sequences."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from numbers import Integral, Real
from os import PathLike
from typing import Any, NamedTuple

from numpy.typing import ArrayLike

from jaxals import storage
from jaxals.errors import InputError, require_between
from jaxals.machines.examples.exact import evaluate_exactly
from jaxals.machines.examples.language import INPUTS
from jaxals.machines.examples.machine import MAX_ROWS, ExamplesTask
from jaxals.machines.examples.parser import Dialect, Row, parse_examples
from jaxals.machines.examples.python import compile_function, decode_program, generate_source
from jaxals.machines.examples.values import parse_value, require_int32


class Miss(NamedTuple):
    """A row on which a program is wrong.

    Attributes:
        row: The example.
        given: The program's result, or None if a loop has more than 2^20 passes.
    """

    row: Row
    given: int | None


@dataclass(frozen=True)
class Examples:
    """Consistent examples of a function on signed 32-bit integers.

    Attributes:
        names: The names of the inputs.
        rows: The examples.
        is_sequence: Whether the only input is a consecutive index.
        held_out: The number of rows at the end that the search does not use.
    """

    names: tuple[str, ...]
    rows: tuple[Row, ...]
    is_sequence: bool = False
    held_out: int = 0

    def __post_init__(self) -> None:
        if not 1 <= len(self.rows) <= MAX_ROWS:
            raise InputError(f"there are {len(self.rows):,} examples, not 1 to {MAX_ROWS:,}")
        require_between("the number of inputs", len(self.names), 1, len(INPUTS))
        require_between("the number of held-out rows", self.held_out, 0, len(self.rows) - 1)
        rows_by_inputs: dict[tuple[int, ...], Row] = {}
        for row in self.rows:
            if len(row.inputs) != len(self.names):
                raise InputError(
                    f"{row.where}: {len(self.names) + 1} values are needed, "
                    f"not {len(row.inputs) + 1}"
                )
            for value in (*row.inputs, row.output):
                require_int32(row.where, value)
            earlier = rows_by_inputs.setdefault(row.inputs, row)
            if earlier.output != row.output:
                raise InputError(
                    f"{row.where} contradicts {earlier.where}: the same inputs give "
                    f"{row.output} and {earlier.output}"
                )

    @classmethod
    def of(cls, rows: Iterable[Iterable[int]]) -> "Examples":
        """Build examples from a table.

        Args:
            rows: Rows that each hold the inputs and then the output: lists, a 2-D array or a
                DataFrame. A DataFrame's index is an input if it has a name, or if there is only
                one column.

        Returns:
            The examples.
        """
        if isinstance(rows, Mapping | str) or not isinstance(rows, Iterable):
            raise InputError(f"rows must be a list of rows, not a {type(rows).__name__}")
        names = None
        if hasattr(rows, "columns"):
            names, rows = _unpack_data_frame(rows)
        table = tuple(_build_row(f"row {number}", row) for number, row in enumerate(rows, 1))
        input_count = len(table[0].inputs) if table else 0
        return cls(names or tuple(f"input {n + 1}" for n in range(input_count)), table)

    @classmethod
    def sequence(cls, terms: Iterable[int], start: int = 0) -> "Examples":
        """Build examples from a sequence, with the index as the input.

        Args:
            terms: The terms, in order.
            start: The index of the first term.

        Returns:
            The examples.
        """
        return cls(("index",), build_sequence_rows(terms, start), is_sequence=True)

    @classmethod
    def read(cls, path: str | PathLike[str], start: int = 0) -> "Examples":
        """Read a table or a sequence from a file.

        Args:
            path: A UTF-8 text file.
            start: The index of the first term of a sequence that has no index column.

        Returns:
            The examples.
        """
        text = storage.read_text(path)
        with storage.prefix_errors(path):
            return cls.parse(text, start)

    @classmethod
    def parse(cls, text: str, start: int = 0) -> "Examples":
        """Parse a table or a sequence.

        Args:
            text: The contents of an examples file.
            start: The index of the first term of a sequence that has no index column.

        Returns:
            The examples.

        Raises:
            InputError: A line is malformed or ambiguous. The message names it.
        """
        return cls(*parse_examples(text, Dialect(parse_value, start)))

    def hold_out(self, count: int) -> "Examples":
        """Exclude the last rows from the search.

        Args:
            count: The number of rows to hold out.

        Returns:
            A copy with `held_out` set.
        """
        return replace(self, held_out=count)

    @property
    def training_rows(self) -> Sequence[Row]:
        """The rows that the search uses."""
        return self.rows[: len(self.rows) - self.held_out]

    def task(self) -> ExamplesTask:
        """Build the task for `ExamplesMachine`.

        Returns:
            The task of fitting every row that is not held out.
        """
        return ExamplesTask.of([(*row.inputs, row.output) for row in self.training_rows])

    def python(self, program: ArrayLike) -> str:
        """Translate a program to Python.

        Args:
            program: The tokens of a program.

        Returns:
            The source of a function `f` of x, y, z and w, in the order of the columns.
        """
        return generate_source(program, len(self.names))

    def predict(self, program: ArrayLike, inputs: Iterable[Sequence[int]]) -> list[int | None]:
        """Run a program in 32-bit arithmetic.

        Args:
            program: The tokens of a program.
            inputs: The arguments of each call.

        Returns:
            The result of each call, or None if a loop has more than 2^20 passes.
        """
        function = compile_function(program, len(self.names))

        def call(values: Sequence[int]) -> int | None:
            try:
                return function(*map(int, values))
            except OverflowError:
                return None

        return [call(values) for values in inputs]

    def predict_next_terms(self, program: ArrayLike, count: int) -> list[int]:
        """Continue a sequence with exact terms, which may exceed 32 bits.

        Args:
            program: The tokens of a program.
            count: The maximum number of terms.

        Returns:
            The terms after the last row. The list ends early at a term that has no exact value:
            one that applies a bit operation to more than 32 bits, or one that overflows if the
            program relies on overflow for the listed terms.
        """
        if not self.is_sequence:
            raise InputError("only a sequence has next terms; use predict for a table")
        require_between("count", count, 0, MAX_ROWS)
        instructions, terms = decode_program(program, len(self.names)), list[int]()
        listed = [row.inputs for row in self.rows]
        # Checking the listed terms is slow, so it is deferred until a term overflows.
        is_verified = False
        for index in range(listed[-1][0] + 1, listed[-1][0] + 1 + count):
            term = evaluate_exactly(instructions, [index])
            if term is None:
                break
            if not is_verified and [term] != self.predict(program, [[index]]):
                exact_terms = [evaluate_exactly(instructions, inputs) for inputs in listed]
                if not (is_verified := exact_terms == self.predict(program, listed)):
                    break
            terms.append(term)
        return terms

    def misses(self, program: ArrayLike) -> list[Miss]:
        """Check a program on every row, held out or not.

        Args:
            program: The tokens of a program.

        Returns:
            The rows on which it is wrong.
        """
        results = self.predict(program, (row.inputs for row in self.rows))
        return [miss for miss in map(Miss, self.rows, results) if miss.given != miss.row.output]


def build_sequence_rows(terms: Iterable[int], start: int = 0) -> tuple[Row, ...]:
    """One row per term, with its index as the input."""
    if not _is_ordered_values(terms):
        raise InputError(f"terms must be a list of integers, not a {type(terms).__name__}")
    return tuple(_build_row(f"term {n + 1}", (start + n, term)) for n, term in enumerate(terms))


def _unpack_data_frame(frame: Any) -> tuple[tuple[str, ...], list[list[int]]]:
    """Return the input names and the rows. Duck typing avoids a dependency on pandas."""
    if hasattr(frame, "reset_index") and (any(frame.index.names) or len(frame.columns) == 1):
        frame = frame.reset_index(allow_duplicates=True)
    return tuple(map(str, frame.columns))[:-1], frame.to_numpy().tolist()


def _is_ordered_values(values: object) -> bool:
    """Iterating a mapping or a DataFrame yields only its keys, and a set has no order."""
    is_excluded = isinstance(values, Mapping | Set | str | bytes) or hasattr(values, "columns")
    return isinstance(values, Iterable) and not is_excluded


def _build_row(location: str, row: Iterable[int]) -> Row:
    values = list(row) if _is_ordered_values(row) else []
    if not values:
        raise InputError(f"{location} is not a row of whole numbers")
    for value in values:
        if not (
            isinstance(value, Integral) or (isinstance(value, Real) and float(value).is_integer())
        ):
            raise InputError(f"{location}: {value!r:.40} is not a whole number")
    return Row(location, tuple(map(int, values[:-1])), int(values[-1]))
