"""One run of a Turing machine for up to 10^9 steps, on a tape that grows as needed."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxals.bits import lookup
from jaxals.engine.evaluation import DEFAULT_MAX_STEPS, evaluate
from jaxals.errors import require_between
from jaxals.language import Language
from jaxals.machine import FAILED, MAX_STEPS, RUNNING, SOLVED, Machine, Status
from jaxals.machines.turing.machine import TuringMachine, decode_token

# Each size is compiled once. The last has a square for every step of the longest run.
_TAPE_SIZES = 2**14, 2**22, 2**30


class TuringRun(NamedTuple):
    """How one run from a blank tape ended.

    Attributes:
        status: SOLVED if it halted, LOOPS or OUT_OF_STEPS.
        steps: The steps that it took, or the whole cap if it did not halt.
        instructions: The steps that were executed.
        cells_read: The cells of the table that it read, in the order of their first reads.
        output: The visited part of the tape if it halted, or else None.
    """

    status: Status
    steps: int
    instructions: int
    cells_read: list[int]
    output: str | None


class _RingState(NamedTuple):
    cell: Array
    cells_read: Array  # one bit per cell
    read_order: Array  # those cells, and then one entry that is overwritten
    head: Array  # counted from the first square, like `left` and `right`
    left: Array
    right: Array
    tape: Array


@dataclass(frozen=True)
class _RingTapeMachine(Machine):
    """Its tape is a ring that is written in place, so a step takes constant time.

    `TuringMachine` shifts its whole tape instead, which is faster while that fits in registers.
    """

    table: TuringMachine
    size: int

    @property
    def language(self) -> Language:
        return self.table.language

    def reset(self, task: None) -> _RingState:
        zero, blank = jnp.int32(0), jnp.zeros(self.size // 32, jnp.uint32)
        read_order = jnp.zeros(self.language.cells + 1, jnp.int32)
        return _RingState(zero, zero, read_order, zero, zero, zero, blank)

    def cell(self, state: _RingState) -> Array:
        return state.cell

    def step(self, state: _RingState, token: Array, task: None) -> tuple[_RingState, Array, int]:
        flips, move, next_cell, halts = decode_token(token, state.cell, self.table.states)
        index, bit = self._locate(state.head)
        word = lookup(state.tape, index) ^ flips << bit
        tape = lax.dynamic_update_index_in_dim(state.tape, word, index, 0)
        head = state.head + move
        index, bit = self._locate(head)
        cell = next_cell + (lookup(tape, index) >> bit & 1).astype(jnp.int32)
        left, right = jnp.minimum(state.left, head), jnp.maximum(state.right, head)
        status = jnp.where(halts, SOLVED, jnp.where(right - left < self.size, RUNNING, FAILED))
        cells_read = state.cells_read | 1 << state.cell
        read_count = lax.population_count(state.cells_read)
        read_order = lax.dynamic_update_index_in_dim(state.read_order, state.cell, read_count, 0)
        return _RingState(cell, cells_read, read_order, head, left, right, tape), status, 1

    def _locate(self, square: Array) -> tuple[Array, Array]:
        offset = square.astype(jnp.uint32) & self.size - 1
        return offset >> 5, offset & 31


def run_turing(
    machine: TuringMachine, program: ArrayLike, max_steps: int = DEFAULT_MAX_STEPS
) -> TuringRun:
    """Run one Turing machine from a blank tape. An open cell halts, as on bbchallenge.

    Args:
        machine: It gives the number of states. Its `tape` does not limit the run.
        program: One token or `OPEN` per cell.
        max_steps: The most steps that the run may take, up to 10^9.
    """
    require_between("max_steps", max_steps, 1, MAX_STEPS)
    for size in _TAPE_SIZES:
        ring = _RingTapeMachine(TuringMachine(machine.states), size)
        outcome = evaluate(ring, None, machine.fill_open_cells(program), max_steps)
        if (status := Status(int(outcome.status))) != Status.FAILED:
            break
    state, output = outcome.state, None
    if status == Status.SOLVED:
        left, right, tape = jax.device_get((state.left, state.right, state.tape))
        words = np.take(tape, np.arange(left >> 5, (right >> 5) + 1), mode="wrap").astype("<u4")
        squares = np.unpackbits(words.view(np.uint8), bitorder="little")[left & 31 :]
        output = (squares[: right - left + 1] + ord("0")).tobytes().decode()
    cells = np.asarray(state.read_order)[: (int(state.cells_read) % 2**32).bit_count()].tolist()
    return TuringRun(status, int(outcome.steps), int(outcome.instructions), cells, output)
