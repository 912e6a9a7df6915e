"""Runs one program under a step limit. Every schedule is built from these functions."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxals.bits import lookup
from jaxals.engine.lanes import convert_to_words, get_program_fields
from jaxals.engine.rules import Rules
from jaxals.language import Language
from jaxals.machine import FAILED, MAX_STEPS, RUNNING, State, Status, Task

# Typed, so that arrays stay at 32 bits when x64 is on.
LOOPS, OUT_OF_STEPS = np.int32(Status.LOOPS), np.int32(Status.OUT_OF_STEPS)
INCOMPLETE, ILLEGAL = np.int32(Status.INCOMPLETE), np.int32(Status.ILLEGAL)
ZERO, ONE = np.int32(0), np.int32(1)
_FIRST_ROUND = 3  # instructions
_MAX_COMPARED_SIZE, _FILTER_LEAVES = 128, 2
# XLA compiles no loop natively that copies 2 MB, so such a state gets no proof of a loop.
_MIN_UNMARKED_SIZE = 2**18


class Run(NamedTuple):
    state: State
    steps: Array
    min_total_steps: Array
    status: Array  # as the machine reported it; `get_status` gives the whole truth
    token: Array  # the next one, or -1 for a cell that is open or outside the program
    instructions: Array


class TokenArray(NamedTuple):
    """A program in the form that a single run reads fastest."""

    tokens: Array  # one per cell, and then -1, which is what any cell outside the program reads

    @classmethod
    def create(cls, tokens: Array) -> "TokenArray":
        return cls(lax.pad(tokens, -ONE, [(0, 1, 0)]))

    @classmethod
    def unpack(cls, language: Language, words: Array) -> "TokenArray":
        fields = get_program_fields(language)
        shifts = np.arange(fields.per_word, dtype=np.uint32) * np.uint32(fields.bits)
        values = lax.pad(words, np.uint32(0), [(0, 1, 0)])[:, None] >> shifts[None]
        values = values.ravel()[: language.cells + 1] & np.uint32(2**fields.bits - 1)
        return cls(values.astype(jnp.int32) - 1)


def select_tree(condition: Array, if_true: Any, if_false: Any) -> Any:
    return jax.tree.map(partial(lax.select, condition), if_true, if_false)


def have_equal_bits(first: State, second: State) -> Array:
    """Bits are compared, because 0.0 and -0.0 are equal yet can behave differently."""
    pairs = zip(jax.tree.leaves(first), jax.tree.leaves(second), strict=True)
    differences = (convert_to_words(a) ^ convert_to_words(b) for a, b in pairs)
    words = (lax.reduce_or(each, range(each.ndim)) if each.ndim else each for each in differences)
    return reduce(lax.bitwise_or, words) == 0


def _add_steps(steps: Array, more: Array) -> Array:
    total = steps.astype(jnp.uint32) + more.astype(jnp.uint32)
    return lax.min(total, np.uint32(MAX_STEPS + 1)).astype(jnp.int32)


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
            return lax.dynamic_index_in_dim(program.tokens, cell.astype(jnp.uint32), keepdims=False)
        field = get_program_fields(self.rules.language).get(program, cell)
        return lax.select(self.is_inside(cell), field - 1, -ONE)

    def get_reward(self, state: State, solved: Array) -> Array:
        graded = self.rules.get_reward(state, self.task)
        return solved.astype(jnp.float32) if graded is None else graded

    def predict_total_steps(self, state: State, steps: Array) -> Array:
        """The fewest steps in which an unfinished run could end."""
        if not self.uses_bound:
            return steps + 1
        total = _add_steps(steps, lax.max(self.rules.get_steps_needed(state, self.task), ONE))
        return total if self.horizon is None else lax.max(lax.min(total, self.horizon), steps + 1)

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
        steps = run.steps + cost if self.rules.has_unit_cost else _add_steps(run.steps, cost)
        predicted = lax.select(status == RUNNING, self.predict_total_steps(state, steps), steps)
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

    def run_alone(self, program: Any, run: Run, limit: Array, max_instructions: ArrayLike) -> Run:
        """Step one run until it stops, or its count of instructions reaches the maximum.

        Its state is compared with that at the start of the round, and each round is as long as all
        before it (Brent's method).
        """

        step = partial(self.step, program, limit=limit)
        # A large state is compared only as often as keeps the comparisons cheaper than the steps.
        size = sum(leaf.size for leaf in jax.tree.leaves(run.state))
        stride = size if size > _MAX_COMPARED_SIZE else 1

        def run_until(end: ArrayLike, advance: Callable[[Run], Run], run: Run) -> Run:
            def can_continue(run: Run) -> Array:
                return self.can_step(run, limit) & (run.instructions < end)

            return lax.while_loop(can_continue, advance, run)

        if size >= _MIN_UNMARKED_SIZE:
            return run_until(max_instructions, step, run)

        def run_stride(run: Run) -> Run:
            return step(run) if stride == 1 else run_until(run.instructions + stride, step, run)

        def check_for_loop(run: Run, marked_state: State) -> Run:
            if size <= 2 * _FILTER_LEAVES:
                return self.mark_loop(run, marked_state)
            # The first few scalars nearly always differ already.
            pairs = zip(jax.tree.leaves(run.state), jax.tree.leaves(marked_state), strict=True)
            scalars = [pair for pair in pairs if not pair[0].ndim][:_FILTER_LEAVES] or [
                (ZERO, ZERO)
            ]
            status = lax.cond(
                have_equal_bits(*zip(*scalars, strict=True)),
                lambda: self.mark_loop(run, marked_state).status,
                lambda: run.status,
            )
            return run._replace(status=status)

        def run_round(start: Run) -> Run:
            length = lax.clamp(np.int32(_FIRST_ROUND), start.instructions, np.int32(2**29))
            end = lax.min(start.instructions + length, max_instructions)
            return run_until(end, lambda run: check_for_loop(run_stride(run), start.state), start)

        return run_until(max_instructions, run_round, run)

    def is_inside(self, cell: Array) -> Array:
        return cell.astype(jnp.uint32) < self.rules.language.cells
