"""Integer functions from examples, as short runs of 32-bit operations with a counted loop."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from numpy.typing import NDArray

from jaxals.bits import lookup
from jaxals.errors import InputError, require_between
from jaxals.language import OPEN, Language
from jaxals.machine import FAILED, MAX_STEPS, RUNNING, SOLVED, Machine
from jaxals.machines.examples.arithmetic import (
    OPERATOR_NAMES,
    apply_operator,
    apply_operators,
    select_choice,
)
from jaxals.machines.examples.language import (
    CONTEXTS,
    INPUTS,
    VARIABLES,
    WORD_BITS,
    Operand,
    create_language,
    index_tokens_by_spelling,
    list_instructions,
)

MAX_LENGTH = 12
MAX_ROWS = 2**16
MAX_PASSES = 1000
"""A loop with a higher count fails the run."""

_COLUMNS = len(INPUTS) + 1
_NEVER = -1
_SMALL_ROW_COUNT = 1024  # Tasks up to this size share one shape, and so one compiled engine.


class _Fields:
    """Named unsigned fields of one int32, from the low bits up."""

    def __init__(self, **widths: int) -> None:
        shifts = np.cumsum([0, *widths.values()]).tolist()
        self.layout = dict(zip(widths, zip(shifts, widths.values(), strict=False), strict=True))

    def pack(self, **values: ArrayLike) -> Array:
        return sum(value << self.layout[name][0] for name, value in values.items())  # type: ignore

    def unpack(self, word: Array) -> list[Array]:
        return [word >> shift & (1 << width) - 1 for shift, width in self.layout.values()]


_TOKEN = _Fields(operator=5, left=4, right=4, body=2)
_CONTROL = _Fields(address=4, length=4, waiting=2, last_input=2, row=16)
_LOOP = _Fields(body=2, end=4, source=4, passes=10, counter=10)
# An operand is a variable's index, or one of these.
_A, _B, _C, _I, _WORD_BITS, _CONSTANT = range(len(INPUTS), len(VARIABLES) + 2)


@cache
def _build_token_tables() -> NDArray[np.int32]:
    """[2, token]: each token's `_TOKEN` word, and its constant."""

    def encode(left: Operand, operator: str, right: Operand, body: int) -> tuple[ArrayLike, int]:
        sides = [VARIABLES.index(s) if s in VARIABLES else _CONSTANT for s in (left, right)]
        if body and left == WORD_BITS:
            sides[0] = _WORD_BITS
        constant = next((side for side in (right, left) if isinstance(side, int)), 0)
        index = OPERATOR_NAMES.index(operator)
        return _TOKEN.pack(operator=index, left=sides[0], right=sides[1], body=body), constant

    return np.array([encode(*instruction) for instruction in list_instructions()], np.int32).T


class ExamplesTask(NamedTuple):
    table: ArrayLike  # [row, column]: the inputs, with the output in the last column; padded
    rows: ArrayLike
    inputs: ArrayLike
    # [operand]: the extra passes that it counts in all rows but the first, or _NEVER
    later_passes: ArrayLike

    @classmethod
    def of(cls, rows: Sequence[Sequence[int]]) -> "ExamplesTask":
        """From checked rows of inputs and an output. Their order and repeats make no difference."""
        distinct = {tuple(row) for row in rows}
        outputs = Counter(row[-1] for row in distinct)

        def rank_by_ease(row: tuple[int, ...]) -> tuple[object, ...]:
            """Wrong programs should fail on the first row, and loops should be short there."""
            *given, output = row
            digits = min(output.bit_length(), 8)
            return outputs[output], output in given, -digits, max(map(abs, given)), row

        ordered = np.array(sorted(distinct, key=rank_by_ease), np.int64)
        count, inputs = len(ordered), ordered.shape[1] - 1
        padded_count = _SMALL_ROW_COUNT if count <= _SMALL_ROW_COUNT else MAX_ROWS
        table = np.zeros((padded_count, _COLUMNS), np.int32)
        table[:count, :inputs], table[:count, -1] = ordered[:, :-1], ordered[:, -1]
        later = np.zeros(_CONSTANT, np.int32)
        passes = np.maximum(ordered[1:, :-1] - 1, 0)
        later[:inputs] = np.where((passes < MAX_PASSES).all(0), passes.sum(0), _NEVER)
        later[_WORD_BITS] = (WORD_BITS - 1) * (count - 1)
        return cls(table, np.int32(count), np.int32(inputs), later)


class ExamplesState(NamedTuple):
    a: Array
    b: Array
    c: Array
    # `_CONTROL`; `length` is that of the prefix being checked, `waiting` marks b and c
    control: Array
    loop: Array  # `_LOOP`, or 0 outside a loop

    @property
    def row(self) -> Array:
        return _CONTROL.unpack(self.control)[-1]


@dataclass(frozen=True)
class ExamplesMachine(Machine):
    """A program needs no end mark: it solves the task as soon as a prefix of it fits every row.

    The first row runs until a value outside a loop equals its output. That prefix then runs on the
    other rows. If one disagrees, the first row starts again and looks for a longer prefix.

    Attributes:
        max_length: The most instructions in a program.
    """

    max_length: int = 6
    max_phase: ClassVar[int] = 39  # for 16 rows
    supports_all_of = False  # Each task could be solved by another prefix.

    def __post_init__(self) -> None:
        require_between("the program length", self.max_length, 1, MAX_LENGTH)

    @property
    def language(self) -> Language:
        return create_language(self.max_length)

    def phase_limit(self, task: ExamplesTask) -> int:
        """Twice the rows take twice the steps, so the same programs come one phase later."""
        return self.max_phase + round(math.log2(int(np.asarray(task.rows)) / 16))

    def describe_limits(self, task: ExamplesTask) -> str | None:
        inputs = np.asarray(task.table)[: int(np.asarray(task.rows)), :-1]
        if inputs.max() > MAX_PASSES:
            return f"A loop has a cap of {MAX_PASSES:,} passes, so none counts to {inputs.max():,}."
        return f"A loop has a cap of {MAX_PASSES:,} passes."

    def reset(self, task: ExamplesTask) -> ExamplesState:
        zero = jnp.int32(0)
        control = _CONTROL.pack(length=1, last_input=jnp.asarray(task.inputs) - 1)
        return ExamplesState(zero, zero, zero, control, zero)

    def cell(self, state: ExamplesState) -> Array:
        return _CONTROL.unpack(state.control)[0]

    def list_roles(self) -> tuple[str, ...]:
        """The first instructions can read fewer earlier values than the others."""
        return "first", "second", "later"

    def role(self, state: ExamplesState) -> Array:
        return jnp.minimum(self.cell(state), 2)

    def menu(self, state: ExamplesState) -> Array:
        address, _, waiting, last_input, _ = _CONTROL.unpack(state.control)
        context = jnp.where(address < 3, address, 4) + waiting
        return last_input * len(CONTEXTS) + jnp.where(state.loop != 0, len(CONTEXTS) - 1, context)

    def step(
        self, state: ExamplesState, token: Array, task: ExamplesTask
    ) -> tuple[ExamplesState, Array, int]:
        word, constant = (lookup(column, token) for column in _build_token_tables())
        operator, *sides, _ = _TOKEN.unpack(word)
        table, row, counter = jnp.ravel(task.table), state.row, _LOOP.unpack(state.loop)[-1]

        def read_operand(operand: Array) -> Array:
            value = lookup(table, row * _COLUMNS + operand)
            others: list[ArrayLike] = [state.a, state.b, state.c, counter, WORD_BITS, constant]
            for index, other in enumerate(others, _A):
                value = jnp.where(operand == index, other, value)
            return value

        first, second = map(read_operand, sides)
        return *self._advance(state, word, first, apply_operator(operator, first, second), task), 1

    def _advance(
        self, state: ExamplesState, word: Array, first: Array, value: Array, task: ExamplesTask
    ) -> tuple[ExamplesState, Array]:
        """The state and status after an instruction with this first operand and this value."""
        address, length, waiting, last_input, row = _CONTROL.unpack(state.control)
        body, end, _, passes, counter = _LOOP.unpack(state.loop)
        _, left, right, new_body = _TOKEN.unpack(word)
        # A loop with no passes still reads its body, so that a program never has a gap.
        idle = counter > passes
        older = [jnp.where(address == 0, 0, earlier) for earlier in (state.a, state.b)]
        a, b, c = (jnp.where(idle, *pair) for pair in zip(state, [value, *older], strict=False))

        following, opens = address + 1, new_body != 0
        closes = following == end
        again = closes & (counter < passes)
        opened = _LOOP.pack(
            body=new_body,
            end=following + new_body,
            source=left,
            passes=jnp.clip(first, 0, MAX_PASSES),
            counter=1,
        )
        loop = jnp.where(again, state.loop + _LOOP.pack(counter=1), state.loop)
        loop = jnp.where(opens, opened, jnp.where(closes & ~again, 0, loop))

        def is_unread(result: int) -> Array:
            return ((left != result) & (right != result)).astype(jnp.int32)

        waiting = is_unread(_A) | (is_unread(_B) & waiting) << 1
        waiting = jnp.where((address == 0) | (loop | state.loop != 0), 0, waiting)

        is_checked = (loop == 0) & (following >= length)
        fits = is_checked & (a == lookup(jnp.ravel(task.table), row * _COLUMNS + _COLUMNS - 1))
        restarts = fits | is_checked & (row > 0)
        solved = fits & (row + 1 == task.rows)
        control = _CONTROL.pack(
            address=jnp.where(restarts, 0, jnp.where(again, end - body, following)),
            length=jnp.where(is_checked, jnp.where(fits, following, following + 1), length),
            waiting=jnp.where(restarts, 0, waiting),
            last_input=last_input,
            row=jnp.where(is_checked & ~solved, jnp.where(fits, row + 1, 0), row),
        )
        status = jnp.where(opens & (first > MAX_PASSES), FAILED, jnp.where(solved, SOLVED, RUNNING))
        return ExamplesState(a, b, c, control, loop), status

    @property
    def screen_tokens(self) -> Callable[..., tuple[Array, Array]] | None:
        """What lets a search on a CPU check many tokens at once. A subclass has None."""
        return self._screen_tokens if type(self) is ExamplesMachine else None

    def _screen_tokens(
        self, state: ExamplesState, program: Array, tokens: Array, task: ExamplesTask
    ) -> tuple[Array, Array]:
        """Runs each token on the first row, with the rest of any loop that it completes."""
        address = self.cell(state)
        body, end, _, passes, counter = _LOOP.unpack(state.loop)
        later_passes = jnp.where(address + 1 == end, jnp.maximum(passes - 1, 0), 0)
        instruction_count, tables = 1 + body * later_passes, _build_token_tables()
        candidates = lax.optimization_barrier([lookup(column, tokens) for column in tables])
        inputs = [lookup(jnp.ravel(task.table), np.int32(n)) for n in range(len(INPUTS))]

        def execute(_: Array, carry: Any) -> Any:
            cell, counter, results = carry
            is_open = cell == address
            word, constant = (
                jnp.where(is_open, candidate, lookup(column, lookup(program, cell)))
                for candidate, column in zip(candidates, tables, strict=True)
            )
            operator, *sides, _ = _TOKEN.unpack(word)
            operands = [*inputs, *results, counter, WORD_BITS, constant]
            value = apply_operators(operator, *(select_choice(side, operands) for side in sides))
            following = jnp.where(is_open, end - body, cell + 1)
            return following, counter + is_open, (value, *results[:2])

        results = tuple(jnp.broadcast_to(each, tokens.shape) for each in state[:3])
        values = lax.fori_loop(
            jnp.int32(0), instruction_count, execute, (address, counter, results)
        )
        last_pass = state._replace(loop=state.loop + _LOOP.pack(counter=later_passes))

        def finish(word: Array, value: Array) -> Array:
            # Only a `repeat`, which is never in a loop, needs its first operand.
            first = select_choice(_TOKEN.unpack(word)[1], [*inputs, *state[:3], counter, WORD_BITS])
            after, status = self._advance(last_pass, word, first, value, task)
            needed = jnp.where(status == FAILED, 0, self.steps_needed(after, task))
            return jnp.where(self.cell(after) == address + 1, needed, -1)

        return instruction_count, jax.vmap(finish)(candidates[0], values[2][0])

    def steps_needed(self, state: ExamplesState, task: ExamplesTask) -> Array:
        address, length, _, _, row = _CONTROL.unpack(state.control)
        body, end, source, passes, counter = _LOOP.unpack(state.loop)
        later = select_choice(source, [*lax.unstack(jnp.asarray(task.later_passes))])
        later = jnp.where((row == 0) & (body != 0), later, 0)
        length = jnp.maximum(length, end)
        looping = body * (jnp.maximum(passes - counter, 0) + later)
        is_unsolvable = (later == _NEVER) | (length > self.max_length)
        return jnp.where(is_unsolvable, MAX_STEPS, (task.rows - row) * length - address + looping)

    def parse(self, text: str) -> NDArray[np.int32]:
        """Spaces, letter case and the order of a symmetric operator's sides make no difference."""
        parts = [part.strip() for part in re.split(r"[;\n]", text) if part.strip()]
        if len(parts) > self.max_length:
            raise InputError(
                f"the program has {len(parts)} instructions; the limit is {self.max_length}"
            )
        program = np.full(self.max_length, OPEN, np.int32)
        for cell, part in enumerate(parts):
            token = index_tokens_by_spelling().get("".join(part.split()).casefold())
            program[cell] = self.language.find_token(part, cell) if token is None else token
        return program
