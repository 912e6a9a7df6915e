"""Runs one program under a step limit. Every schedule is built from these functions."""

from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxals.bits import lookup
from jaxals.engine.lanes import convert_to_words, get_program_fields
from jaxals.engine.rules import Rules
from jaxals.language import Language
from jaxals.machine import FAILED, MAX_STEPS, RUNNING, State, Status, Task

# Typed, so that arrays stay at 32 bits when x64 is on.
LOOPS, OUT_OF_STEPS = np.int32(Status.LOOPS), np.int32(Status.OUT_OF_STEPS)
INCOMPLETE, ILLEGAL = np.int32(Status.INCOMPLETE), np.int32(Status.ILLEGAL)
ZERO, ONE = np.int32(0), np.int32(1)
_CHECKSUM_WORDS = 8
_FIRST_ROUND = 8  # instructions
_MAX_COMPARED_SIZE, _MAX_SMALL_SIZE = 128, 16
# XLA compiles no loop natively that copies 2 MB, so such a state gets no proof of a loop.
_MIN_UNMARKED_SIZE = 2**18


class Run(NamedTuple):
    state: State
    steps: Array
    min_total_steps: Array
    status: Array  # as the machine reported it; `get_status` gives the whole truth
    token: Array  # the next one, or -1 for a cell that is open or outside the program
    instructions: Array


class _Round(NamedTuple):
    number: Any  # and so how many of the marks are of this run
    end: Array  # as a count of instructions
    marks: list[State]  # the latest first
    checksums: list[Any]  # of the marks


class TokenArray(NamedTuple):
    """A program in the form that a single run reads fastest."""

    tokens: Array  # one per cell, and then -1, which is what any cell outside the program reads
    column: Array | None = None  # which program it is, if `tokens` is [cell, program]

    @classmethod
    def create(cls, tokens: Array) -> "TokenArray":
        return cls(lax.pad(tokens, -ONE, [(0, 1, 0)]))

    @classmethod
    def unpack(cls, language: Language, words: Any) -> "TokenArray":
        """From packed words [word] or [word, program]."""
        fields, words = get_program_fields(language), jnp.asarray(words)
        # Fields past the last cell are 0, as those of open cells are. There must be at least one.
        padding = [(0, language.cells // fields.per_word + 1 - len(words), 0), (0, 0, 0)]
        words = lax.optimization_barrier(lax.pad(words, np.uint32(0), padding[: words.ndim]))
        shape = len(words), fields.per_word, *words.shape[1:]
        shifts = lax.broadcasted_iota(np.uint32, shape, 1) * np.uint32(fields.bits)
        values = words[:, None] >> shifts & np.uint32(2**fields.bits - 1)
        return cls((values.astype(jnp.int32) - 1).reshape(-1, *shape[2:]))

    def _locate(self, cell: Array) -> list[Any]:
        return [cell.astype(jnp.uint32), self.column][: self.tokens.ndim]

    def read(self, cell: Array) -> Array:
        sizes = (1,) * self.tokens.ndim
        return lax.dynamic_slice(self.tokens, self._locate(cell), sizes).reshape(())

    def fill(self, cell: Array, token: Array) -> "TokenArray":
        update = token.reshape((1,) * self.tokens.ndim)
        return self._replace(
            tokens=lax.dynamic_update_slice(self.tokens, update, self._locate(cell))
        )


def select_tree(condition: Array, if_true: Any, if_false: Any) -> Any:
    return jax.tree.map(partial(lax.select, condition), if_true, if_false)


def have_equal_bits(first: State, second: State) -> Array:
    """Bits are compared, because 0.0 and -0.0 are equal yet can behave differently."""
    pairs = zip(jax.tree.leaves(first), jax.tree.leaves(second), strict=True)
    differences = (convert_to_words(a) ^ convert_to_words(b) for a, b in pairs)
    words = (lax.reduce_or(each, range(each.ndim)) if each.ndim else each for each in differences)
    return reduce(lax.bitwise_or, words) == 0


def _count_elements(state: State) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(state))


def _saturate(steps: Array) -> Array:
    """For a count of steps that is below 2^32 as an unsigned number."""
    return lax.min(steps.astype(jnp.uint32), np.uint32(MAX_STEPS + 1)).astype(jnp.int32)


class Interpreter(NamedTuple):
    """Rules bound to their task, for use inside a trace."""

    rules: Rules
    task: Task
    uses_bound: bool = False  # whether `steps_needed` counts
    horizon: Array | None = None  # the most total steps that it may predict
    checks_menus: bool = False  # for programs that come from the caller
    needs_final_state: bool = True  # of a run that is out of steps or illegal

    def get_table_row(self, state: State) -> Array:
        """The row for `state` in tables of shape [cell * menu, token]."""
        cell, menu_count = self.rules.get_cell(state), len(self.rules.language.menus)
        return cell if menu_count == 1 else cell * menu_count + self.rules.get_menu(state)

    def read_token(self, program: Any, state: State) -> Array:
        """From packed words, or from a `TokenArray`."""
        cell = self.rules.get_cell(state)
        if isinstance(program, TokenArray):
            return program.read(cell)
        field = get_program_fields(self.rules.language).get(program, cell)
        return lax.select(self.is_inside(cell), field - 1, -ONE)

    def get_reward(self, state: State, solved: Array) -> Array:
        graded = self.rules.get_reward(state, self.task)
        return solved.astype(jnp.float32) if graded is None else graded

    def predict_total_steps(self, state: State, steps: Array, is_running: Any = True) -> Array:
        """The fewest steps in which a run could end."""
        if not self.uses_bound:
            return steps + is_running
        needed = self.rules.get_steps_needed(state, self.task)
        if self.horizon is not None:
            needed = lax.min(needed, self.horizon - steps)
        return _saturate(steps + lax.select(is_running, lax.max(needed, ONE), ZERO))

    def start(self, program: Any) -> Run:
        state, zero = self.rules.reset(self.task), jnp.int32(0)
        return Run(state, zero, zero, zero, self.read_token(program, state), zero)

    def can_step(self, run: Run, limit: Array) -> Array:
        return (run.status == RUNNING) & (run.min_total_steps <= limit) & (run.token >= 0)

    def step(self, program: Any, run: Run, limit: Array) -> Run:
        """One instruction of a run that `can_step`."""
        state, status, cost = self.rules.step(run.state, run.token, self.task)
        is_checked = self.checks_menus and not (menus := self.rules.language.menus).all()
        if is_checked:
            entry = self.rules.get_menu(run.state) * menus.shape[1] + run.token
            status, cost = select_tree(
                lookup(menus.ravel(), entry), (status, cost), (ILLEGAL, ZERO)
            )
        steps = run.steps + _saturate(cost)  # It stays below 2^31, as a longer run has ended.
        predicted = self.predict_total_steps(state, steps, status == RUNNING)
        # With a unit cost, a run stops before the instruction that it could not pay for.
        if self.needs_final_state and (is_checked or not self.rules.has_unit_cost):
            state = select_tree((steps <= limit) & (status != ILLEGAL), state, run.state)
        if self.uses_bound:
            predicted = lax.max(run.min_total_steps, predicted)
        token = self.read_token(program, state)
        return Run(state, steps, predicted, status, token, run.instructions + 1)

    def step_if_running(self, program: Any, run: Run, limit: Array) -> Run:
        """`step` for lanes in lockstep, some of which have ended."""
        after = self.step(program, run._replace(token=lax.max(run.token, ZERO)), limit)
        return select_tree(self.can_step(run, limit), after, run)

    def mark_loop(self, run: Run, marked_state: State, has_moved: Array | bool = True) -> Run:
        """A run that is back in an earlier state never ends."""
        loops = (run.status == RUNNING) & has_moved & have_equal_bits(run.state, marked_state)
        return run._replace(status=lax.select(loops, LOOPS, run.status))

    def get_status(self, run: Run, limit: Array) -> Array:
        """The `Status` of a run."""
        is_inside = self.is_inside(self.rules.get_cell(run.state))
        waiting = lax.select(is_inside, INCOMPLETE, np.int32(FAILED))
        status = lax.select((run.status == RUNNING) & (run.token < 0), waiting, run.status)
        return lax.select(run.min_total_steps > limit, OUT_OF_STEPS, status)

    def create_marks(self) -> list[State]:
        """Room for the states that `run_alone` compares a run with. Its content does not matter."""
        state_type = self.rules.reset.result_type
        size = _count_elements(state_type)
        count = 0 if size >= _MIN_UNMARKED_SIZE else 1 + (size <= _MAX_SMALL_SIZE)
        return [jax.tree.map(lambda leaf: lax.full(leaf.shape, 0, leaf.dtype), state_type)] * count

    def run_alone(
        self,
        program: Any,
        run: Run,
        limit: Array,
        max_instructions: Any,
        marks: list[State],
        starts: Any = np.True_,
    ) -> tuple[Run, list[State]]:
        """If `starts`, step one run until it stops or has executed `max_instructions`.

        A run that is back in the state with which one of its last rounds ended never ends. Rounds
        grow geometrically (Brent's method). The inner loop compares only checksums of states. Most
        runs end in their first round, and so pass large `marks` on without writing them.
        """
        size = _count_elements(run.state)
        checksum_count = len(marks) * (size <= _MAX_COMPARED_SIZE)

        def list_checksums(run: Run) -> list[Array]:
            return [self._compute_checksum(run.state)] * checksum_count if checksum_count else []

        def get_round_end(run: Run) -> Array:
            end = 3 * lax.min(run.instructions, np.int32(2**29))
            return lax.min(lax.max(end, np.int32(_FIRST_ROUND)), max_instructions)

        def check_marks(run: Run, current: _Round) -> tuple[Array, _Round, Array]:
            for index, mark in enumerate(current.marks):
                run = self.mark_loop(run, mark, current.number > index)
            following = _Round(
                current.number + 1,
                get_round_end(run),
                [run.state, *current.marks][: len(marks)],
                [*list_checksums(run)[:1], *current.checksums][:checksum_count],
            )
            is_over = (run.instructions >= current.end) | (current.number == 0)
            current = select_tree(is_over, following, current)
            return run.status, current, (run.status == RUNNING) & (run.instructions < current.end)

        def run_segment(carry: tuple[Run, _Round, Array]) -> tuple[Run, _Round, Array]:
            run, current, _ = carry
            # A large state is compared only as often as keeps that cheaper than the steps.
            end = current.end if checksum_count else lax.min(current.end, run.instructions + size)

            def advance(pair: tuple[Run, Array]) -> tuple[Run, Array]:
                run = self.step(program, pair[0], limit)
                # `can_step` and the end of the segment, as signs, which takes fewer instructions
                signs = -run.status | limit - run.min_total_steps | run.token
                goes_on = signs | end - 1 - run.instructions >= 0
                for checksum in current.checksums:
                    goes_on &= self._compute_checksum(run.state) != checksum
                return run, goes_on

            run, _ = lax.while_loop(lambda pair: pair[1], advance, (run, jnp.bool_(True)))
            status, current, goes_on = lax.cond(
                self.can_step(run, limit),
                partial(check_marks, run),
                lambda current: (run.status, current, np.False_),
                current,
            )
            return run._replace(status=status), current, goes_on

        # Only a small first state is worth a mark. Any other ends the round if it seems to return.
        first = _Round(ZERO, get_round_end(run), marks, list_checksums(run))
        if size <= _MAX_SMALL_SIZE:
            first = first._replace(number=np.int32(len(marks)), marks=[run.state] * len(marks))
        start = run, first, starts
        run, last, _ = lax.while_loop(lambda carry: carry[2], run_segment, start)
        return run, last.marks

    def _compute_checksum(self, state: State) -> Array:
        """Of the cell and the first scalars, which nearly always differ; or else of all arrays."""
        words = [convert_to_words(leaf) for leaf in jax.tree.leaves(state)]
        scalars = [word for word in words if not word.ndim]
        if len(scalars) > _CHECKSUM_WORDS:
            cell = self.rules.get_cell(state).astype(np.uint32)
            scalars = [*scalars[: _CHECKSUM_WORDS - 1], cell << 24]
        terms = scalars or [word.sum(dtype=np.uint32) for word in words]
        return reduce(lax.add, terms, jnp.uint32(0)).astype(np.int32)

    def is_inside(self, cell: Array) -> Array:
        return cell.astype(jnp.uint32) < self.rules.language.cells
