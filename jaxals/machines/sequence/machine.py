"""Programs that generate integer sequences, in the language of Gauthier and Urban (2022)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from jaxals.bits import lookup
from jaxals.errors import InputError, require_between
from jaxals.language import OPEN, Language
from jaxals.machine import FAILED, RUNNING, SOLVED
from jaxals.machines.sequence import bytecode, compiler, exact
from jaxals.machines.sequence.compiler import MAX_LENGTH, Builder
from jaxals.machines.sequence.language import (
    ARITIES,
    NAMES,
    Y,
    build_tree,
    count_trees,
    format_tree,
    list_tokens,
    parse_tree,
)
from jaxals.machines.sequence.table import SequenceTable
from jaxals.machines.sequence.task import SequenceTask
from jaxals.output_machine import ExpectedOutputs, OutputMachine

NODE_STEPS = 64
"""The cost of reading a node: a search takes about as long to fork as to execute 64 instructions.

At a cost of 1, most of a phase would go to prefixes whose budget could never compute all terms.
"""

_MAX_ARITY = max(ARITIES)
_TERM_INDEX = 2 * bytecode.TERM_REGISTER
_INSTRUCTIONS_PER_STEP = np.int32(32)  # A step does not know its budget, so this bounds the excess.


class SequenceState(NamedTuple):
    term_count: Array
    builder: Builder
    code: Array
    memory: Array


@dataclass(frozen=True)
class SequenceMachine(OutputMachine):
    """Trees in prefix order whose value at x = n is term n of a sequence.

    A run reads the whole tree, and then computes one term after another in 64 bits. `confirm`
    checks a solution on every term with unbounded integers.

    Attributes:
        max_length: The most nodes in a tree, up to 64.
        max_term_work: The most nodes that `confirm` evaluates in the loops of one term.
    """

    max_length: int = MAX_LENGTH
    max_term_work: int = exact.MAX_TERM_WORK
    max_phase: ClassVar[int] = 36
    supports_all_of: ClassVar[bool] = False

    def __post_init__(self) -> None:
        require_between("the number of nodes", self.max_length, 1, MAX_LENGTH)
        require_between("max_term_work", self.max_term_work, 1, 10**12)

    @cached_property
    def language(self) -> Language:
        spare_count, has_y, token = np.indices((_MAX_ARITY + 1, 2, len(NAMES)))
        menus = (np.take(ARITIES, token) <= spare_count) & ((token != Y) | (has_y == 1))
        return Language("sequence", NAMES, self.max_length, menus=menus.reshape(-1, len(NAMES)))

    def reset(self, task: SequenceTask | None) -> SequenceState:
        return SequenceState(jnp.int32(0), *compiler.create_state(self.max_length))

    def cell(self, state: SequenceState) -> Array:
        return jnp.where(state.builder.open_count > 0, state.builder.node_count, 0)

    def menu(self, state: SequenceState) -> Array:
        builder = state.builder
        spare_count = self.max_length - builder.node_count - builder.open_count
        menu = 2 * jnp.minimum(spare_count, _MAX_ARITY) + compiler.has_y(builder.frame).astype(
            jnp.int32
        )
        return jnp.where(builder.open_count > 0, menu, len(self.language.menus) - 1)

    def list_arities(self) -> Sequence[int]:
        return ARITIES

    def advance(
        self, state: SequenceState, token: Array, inputs: Any
    ) -> tuple[SequenceState, Array, Array]:
        builder, code, memory, has_registers = compiler.append_token(*state[1:], token)
        max_count = lax.select(builder.open_count == 0, _INSTRUCTIONS_PER_STEP, np.int32(0))
        memory, address, count, event = bytecode.run_instructions(
            code, memory, builder.address, max_count
        )
        term_count = state.term_count + (event == bytecode.EMITTED).astype(jnp.int32)
        status = jnp.where(event == bytecode.OVERFLOWED, np.int32(SOLVED), RUNNING)
        status = jnp.where(has_registers & (event != bytecode.UNDEFINED), status, FAILED)
        cost = jnp.where(state.builder.open_count > 0, count + NODE_STEPS, count)
        builder = builder._replace(address=address)
        return SequenceState(term_count, builder, code, memory), status, cost

    def get_output(self, state: SequenceState) -> tuple[Array, tuple[Array, Array]]:
        low, high = lax.unstack(lax.slice_in_dim(state.memory, _TERM_INDEX, _TERM_INDEX + 2))
        return state.term_count, (low, high)

    def step(
        self, state: SequenceState, token: Array, task: SequenceTask
    ) -> tuple[SequenceState, Array, Array]:
        index = state.term_count
        state, status, cost = self.advance(state, token, None)
        term_count, (low, high) = self.get_output(state)
        expected_low, expected_high = lax.unstack(lookup(task.words, index))
        is_wrong = (term_count > index) & ((low != expected_low) | (high != expected_high))
        is_wrong |= (status == SOLVED) & (index < task.min_count)
        status = jnp.where(term_count == task.term_count, SOLVED, status)
        return state, jnp.where(is_wrong, FAILED, status), cost

    def bound_output_steps(self, state: SequenceState, inputs: Any, output_count: Any) -> Array:
        builder = state.builder
        # The current term may be partly computed.
        term_count = output_count - state.term_count - (builder.open_count == 0).astype(jnp.int32)
        return builder.open_count * NODE_STEPS + jnp.maximum(term_count * builder.min_term_steps, 1)

    def steps_needed(self, state: SequenceState, task: SequenceTask) -> Array:
        return self.bound_output_steps(state, None, task.min_count)

    def split_tasks(self, tasks: Sequence[SequenceTask]) -> ExpectedOutputs:
        if isinstance(tasks, SequenceTable):
            return tasks.list_outputs()
        for task in tasks:
            self.validate_task(task)
        words = np.concatenate([task.words[: task.term_count] for task in tasks])
        offsets = np.cumsum([0, *(task.term_count for task in tasks)])
        return ExpectedOutputs(None, words, offsets, np.array([task.min_count for task in tasks]))

    def confirm(self, program: NDArray[np.int32], task: SequenceTask) -> bool:
        return exact.check_terms(program, task.split_text(), self.max_term_work)

    def validate_task(self, task: SequenceTask) -> None:
        if not isinstance(task, SequenceTask):
            raise InputError(f"a SequenceMachine cannot run a {type(task).__name__}")

    def describe_limits(self, task: SequenceTask) -> str | None:
        if not (count := int(task.min_count)):
            return None
        return f"The search omits programs that reach 2^{bytecode.VALUE_BITS} before x = {count}."

    def count_programs(self) -> int:
        return sum(count_trees(node_count) for node_count in range(1, self.max_length + 1))

    def count_alike(self, programs: NDArray[np.int32], states: SequenceState) -> NDArray[Any]:
        """A run reads its whole tree."""
        return np.ones(len(programs), np.int64)

    def format(self, program: NDArray[np.int32]) -> str:
        """A subtree that a run never read is written as `0`."""
        return format_tree(build_tree(program))

    def parse(self, text: str) -> NDArray[np.int32]:
        """A `y` outside a loop's body is read as `0`, which is its value."""
        tokens = list_tokens(parse_tree(text, self.max_length))
        return np.array(tokens + [OPEN] * (self.max_length - len(tokens)), np.int32)
