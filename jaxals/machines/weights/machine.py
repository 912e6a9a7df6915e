"""The 1997 machine whose programs write the weights of a linear unit."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from numpy.typing import NDArray

from jaxals.bits import lookup
from jaxals.engine.evaluation import DEFAULT_MAX_STEPS, evaluate
from jaxals.errors import InputError, require_between
from jaxals.language import OPEN, Language
from jaxals.machine import FAILED, RUNNING, SOLVED, Machine
from jaxals.machines.weights_task import MAX_MAGNITUDE, WEIGHTS, WeightsTask

MAX_LENGTH, MAX_WORK_CELLS = 64, 32
WORK_TAPE = 1000  # To allocate more is illegal.
_LAST_FIELD = 19  # of the input
_MAX_AMOUNT = 5  # to allocate or free at once

# The kinds of argument. An instruction's kinds are stored as octal digits, the first one lowest.
READ, WRITE, TARGET, FIELD, AMOUNT = 1, 2, 3, 4, 5
_INSTRUCTIONS = {
    "jumpleq": (READ, READ, TARGET),
    "output": (READ,),
    "jump": (TARGET,),
    "stop": (),
    "add": (READ, READ, WRITE),
    "getinput": (FIELD, WRITE),
    "move": (READ, WRITE),
    "allocate": (AMOUNT,),
    "increment": (WRITE,),
    "decrement": (WRITE,),
    "subtract": (READ, READ, WRITE),
    "multiply": (READ, READ, WRITE),
    "free": (AMOUNT,),
}
_ADDRESSING = {"output": ("writeweight", (READ, READ)), "getinput": ("readweight", (READ, WRITE))}
JUMPLEQ, OUTPUT, JUMP, STOP, ADD, INPUT, MOVE, ALLOCATE, INCREMENT, DECREMENT = range(10)
SUBTRACT, MULTIPLY, FREE = range(10, 13)


class Variant(StrEnum):
    """Named after instruction 1, which sets either the next weight or any weight."""

    OUTPUT = "output"
    WRITEWEIGHT = "writeweight"


class WeightsState(NamedTuple):
    """The tape and the weights hold two 16-bit values per word."""

    control: Array  # the next instruction's address << 16 | allocated cells
    growth: Array  # kinds of the arguments still to come << 16 | weights output << 8 | size
    errors: Array  # [example]: the unit's output less the target
    tape: Array  # from the lowest stored work cell to the end of the program
    weights: Array | None

    @property
    def address(self) -> Array:
        return self.control >> 16

    @property
    def allocated(self) -> Array:
        """-Min."""
        return self.control & 0xFFFF

    @property
    def size(self) -> Array:
        """How many cells of the program have been written: Max + 1."""
        return self.growth & 255

    @property
    def outputs(self) -> Array:
        return self.growth >> 8 & 255

    @property
    def awaited(self) -> Array:
        return self.growth >> 16

    @property
    def grows(self) -> Array:
        return (self.address == self.size) | (self.awaited > 0)


@dataclass(frozen=True)
class WeightsMachine(Machine):
    """A cell is an address of the tape, and a token is an integer plus `work_cells`.

    Programs read and execute their own cells, so the state holds a copy. A new instruction is
    copied one cell at a time, at no cost, and then runs in one step.

    Attributes:
        variant: "output" or "writeweight": what instruction 1 is.
        max_length: The most cells in a program.
        work_cells: A limit like `max_length`: a program may not write further down, or gain an
            address as an argument while it has more cells allocated.
        keeps_weights: Keep the weights in the state even if no instruction reads them. That slows
            a search down.
    """

    variant: Variant = Variant.OUTPUT
    max_length: int = 20
    work_cells: int = 10
    keeps_weights: bool = False
    max_phase: ClassVar[int] = 36

    def __post_init__(self) -> None:
        if self.variant not in list(Variant):
            raise InputError(f"the variant must be {' or '.join(Variant)}, not {self.variant!r}")
        require_between("the program length", self.max_length, 1, MAX_LENGTH)
        require_between("the number of work cells", self.work_cells, 1, MAX_WORK_CELLS)

    @cached_property
    def instructions(self) -> list[tuple[str, tuple[int, ...]]]:
        """Each opcode's name and kinds of argument."""
        changes = _ADDRESSING if self._addresses_weights else {}
        return [changes.get(name, (name, kinds)) for name, kinds in _INSTRUCTIONS.items()]

    @cached_property
    def language(self) -> Language:
        """There is one menu for each range of values, from a low end to a high end."""
        values = np.array(self._values)
        lows, highs = np.arange(-self.work_cells, 2), values[values >= -1]
        menus = (lows[:, None, None] <= values) & (values <= highs[:, None])
        cells = [str(address) for address in range(self.max_length)]
        name = f"weights ({self.variant})"
        return Language(name, map(str, values), cells, menus=menus.reshape(-1, len(values)))

    @property
    def _values(self) -> range:
        return range(-self.work_cells, max(self.max_length, _LAST_FIELD) + 1)

    @property
    def _addresses_weights(self) -> bool:
        return self.variant == Variant.WRITEWEIGHT

    def reset(self, task: WeightsTask) -> WeightsState:
        tape = jnp.zeros((self.work_cells + self.max_length + 1) // 2, jnp.int32)
        stores = self._addresses_weights or self.keeps_weights
        weights = jnp.zeros(WEIGHTS // 2, jnp.int32) if stores else None
        return WeightsState(jnp.int32(0), jnp.int32(0), -jnp.asarray(task.targets), tape, weights)

    def cell(self, state: WeightsState) -> Array:
        return jnp.where(state.grows, state.size, jnp.maximum(state.address, 0))

    def menu(self, state: WeightsState) -> Array:
        values, size = self._values, state.size + _count_arguments(state.awaited)
        low, high = _get_legal_range(state.awaited & 7, state.allocated, size)
        low = jnp.where(state.awaited > 0, low, jnp.where(state.grows, 0, values[0]))
        high = jnp.where(state.awaited > 0, high, jnp.where(state.grows, FREE, values[-1]))
        menu = (low - values[0]) * (values[-1] + 2) + high + 1
        empty = self.work_cells * (values[-1] + 2)
        return jnp.where((low < values[0]) | (size > self.max_length), empty, menu)

    def step(
        self, state: WeightsState, token: Array, task: WeightsTask
    ) -> tuple[WeightsState, Array, Array]:
        grows, value = state.grows, token - self.work_cells
        effect = lax.optimization_barrier(self._execute(state))
        acts = ~grows & ~effect.ends

        awaited = jnp.where(state.awaited > 0, state.awaited >> 3, self._get_kinds(value))
        grown = awaited << 16 | (state.growth & 0xFFFF) + 1
        sets_weight = acts & effect.sets_weight
        growth = state.growth if self._addresses_weights else state.growth + 256 * sets_weight

        address = jnp.where(grows, state.size, effect.destination) + self.work_cells
        writes = grows | acts & effect.writes
        tape = _set_half(state.tape, writes, address, jnp.where(grows, value, effect.result))
        control = jnp.where(acts, effect.control, state.control)
        tape = _clear_below(tape, self.work_cells - (control & 0xFFFF))

        weights, change = state.weights, jnp.where(sets_weight, effect.change, 0)
        if weights is not None:
            weights = _set_half(weights, sets_weight, effect.weight, effect.result)
        examples = np.arange(len(state.errors), dtype=np.int32)
        errors = state.errors + (lookup(task.example_masks, effect.weight) >> examples & 1) * change

        final_status = jnp.where((state.errors == 0).all(), SOLVED, FAILED)
        status = jnp.where(effect.ends, final_status, RUNNING)
        status = jnp.where(writes & (address < 0), FAILED, jnp.where(grows, RUNNING, status))
        after = WeightsState(control, jnp.where(grows, grown, growth), errors, tape, weights)
        return after, status, (~grows).astype(jnp.int32)

    def _execute(self, state: WeightsState) -> "_Effect":
        opcode, *arguments = (self._read(state, state.address + offset) for offset in range(4))
        first, second, third = arguments
        a, b = self._read(state, first), self._read(state, second)
        kinds = self._get_kinds(opcode)
        count = _count_arguments(kinds)
        following = state.address + 1 + count

        legal = (opcode >= 0) & (opcode <= FREE) & (opcode != STOP)
        legal &= (state.address >= -state.allocated) & (following <= state.size)
        jumps = (opcode == JUMP) | (opcode == JUMPLEQ) & (a <= b)
        for number, argument in enumerate(arguments):
            kind = kinds >> 3 * number & 7
            low, high = _get_legal_range(kind, state.allocated, state.size)
            unused = (kind == 0) | (kind == TARGET) & ~jumps
            legal &= unused | (low <= argument) & (argument <= high)
        allocated = state.allocated + _choose(opcode, {ALLOCATE: first, FREE: -first}, 0)
        legal &= (allocated >= 0) & (allocated <= WORK_TAPE)

        uses_weight, weight, old = opcode == OUTPUT, state.outputs, jnp.int32(0)
        if self._addresses_weights:
            assert state.weights is not None
            uses_weight, weight = uses_weight | (opcode == INPUT), jnp.where(uses_weight, b, a)
            old = _get_half(state.weights, weight)
        legal &= ~uses_weight | (weight >= 0) & (weight < WEIGHTS)

        # These tasks give the machine no input, so `getinput` reads 0, which `old` then is.
        result = _choose(opcode, {INPUT: old, INCREMENT: a + 1, DECREMENT: a - 1}, a)
        result = _choose(opcode, {ADD: a + b, SUBTRACT: b - a, MULTIPLY: a * b}, result)
        last = _choose(count, {1: first, 2: second}, third)
        return _Effect(
            ends=~legal,
            control=jnp.where(jumps, last, following) << 16 | allocated,
            result=jnp.clip(result, -MAX_MAGNITUDE, MAX_MAGNITUDE),
            writes=kinds >> 3 * jnp.maximum(count - 1, 0) == WRITE,
            destination=last,
            sets_weight=opcode == OUTPUT,
            weight=weight,
            change=a - old,
        )

    def _read(self, state: WeightsState, address: Array) -> Array:
        """Cells below the stored ones have never been written."""
        index = address + self.work_cells
        return jnp.where(index < 0, 0, _get_half(state.tape, index))

    def _get_kinds(self, opcode: Array) -> Array:
        table = [sum(k << 3 * i for i, k in enumerate(kinds)) for _, kinds in self.instructions]
        return lookup(np.array(table, np.int32), opcode)

    def steps_needed(self, state: WeightsState, task: WeightsTask) -> Array:
        """Each wrong example needs a weight of its own written, and then the run must end."""
        if self._addresses_weights:
            return 1 + (state.errors != 0).any().astype(jnp.int32)
        rows = np.arange(len(state.errors), dtype=np.int32) * (WEIGHTS + 1)
        bit_distances = lookup(jnp.ravel(task.bit_distances), rows + state.outputs)
        return jnp.where(state.errors == 0, 1, bit_distances + 2).max()

    def describe_limits(self, task: WeightsTask) -> str:
        return f"The programs have {self.work_cells} work cells (--work-cells)."

    def weights(
        self, task: WeightsTask, programs: ArrayLike, max_steps: int = DEFAULT_MAX_STEPS
    ) -> NDArray[np.int32]:
        """[..., 100]: the weights that programs [..., cell] have written when their runs end.

        Args:
            task: The training set.
            programs: Integers [..., cell].
            max_steps: The most steps that one run may take.
        """
        outcomes = evaluate(replace(self, keeps_weights=True), task, programs, max_steps)
        return split_halves(outcomes.state.weights)

    def format(self, program: NDArray[np.int32]) -> str:
        """Like `allocate 1; increment -1; jump 2`."""
        values, lines = self.numbers(program), []
        while values:
            name, kinds = dict(enumerate(self.instructions)).get(values[0], (str(values[0]), ()))
            lines.append(" ".join([name, *map(str, values[1 : 1 + len(kinds)])]))
            values = values[1 + len(kinds) :]
        return "; ".join(lines)

    def numbers(self, program: ArrayLike) -> list[int]:
        """The integers on the tape, up to the first open cell.

        Args:
            program: One token or `OPEN` per cell.
        """
        tokens = [*np.asarray(program).tolist(), OPEN]
        return [self._values[token] for token in tokens[: tokens.index(OPEN)]]

    def parse(self, text: str) -> NDArray[np.int32]:
        """An opcode may be a name or a number, so the paper's `7 1 8 -1 2 2` is read too."""
        words, values = re.findall(r"[^\s;,]+", text.lower()), list[int]()
        if not 1 <= len(words) <= self.max_length:
            raise InputError(f"the program has {len(words)} cells, not 1 to {self.max_length}")
        opcodes = {w: n for n, (name, _) in enumerate(self.instructions) for w in (name, str(n))}
        allowed = {str(value): value for value in self._values}
        while (at := len(values)) < len(words):
            if words[at] not in opcodes:
                raise InputError(
                    f"address {at}: {words[at][:40]!r} is not an instruction of the variant "
                    f"'{self.variant}' (--variant)"
                )
            name, kinds = self.instructions[opcodes[words[at]]]
            arguments = words[at + 1 : at + 1 + len(kinds)]
            if len(arguments) < len(kinds) or not set(arguments) <= allowed.keys():
                raise InputError(
                    f"address {at}: {name} takes {len(kinds)} number{'s' * (len(kinds) > 1)} "
                    f"from {self._values[0]} to {self._values[-1]}"
                )
            values += [opcodes[words[at]], *(allowed[word] for word in arguments)]
        program = np.full(self.max_length, OPEN, np.int32)
        program[: len(values)] = np.add(values, self.work_cells)
        return program


class _Effect(NamedTuple):
    """What the instruction at the current address does. If it `ends` the run, it does no more."""

    ends: Array
    control: Array
    result: Array
    writes: Array
    destination: Array
    sets_weight: Array
    weight: Array
    change: Array


def split_halves(words: ArrayLike) -> NDArray[np.int32]:
    """On the host: the values in a state's tape or weights."""
    return np.ascontiguousarray(words, "<i4").view("<i2").astype(np.int32)


def _get_legal_range(kind: Array, allocated: Array, size: Array) -> tuple[Array, Array]:
    low = _choose(kind, {FIELD: 0, AMOUNT: 1}, -allocated)
    high = _choose(kind, {READ: size - 1, WRITE: -1, TARGET: size, FIELD: _LAST_FIELD}, _MAX_AMOUNT)
    return low, high


def _count_arguments(kinds: Array) -> Array:
    return (kinds > 0).astype(jnp.int32) + jnp.int32(kinds > 0o7) + jnp.int32(kinds > 0o77)


def _choose(key: Array, cases: Mapping[int, ArrayLike], otherwise: ArrayLike) -> Array:
    chosen = jnp.asarray(otherwise, jnp.int32)
    for case, value in cases.items():
        chosen = jnp.where(key == case, value, chosen)
    return chosen


def _get_half(words: Array, index: Array) -> Array:
    return lookup(words, index >> 1) << 16 * (~index & 1) >> 16


def _set_half(words: Array, condition: Array, index: Array, value: Array) -> Array:
    shift, numbers = 16 * (index & 1), np.arange(len(words), dtype=np.int32)
    changed = words & ~(0xFFFF << shift) | (value & 0xFFFF) << shift
    return jnp.where(numbers == jnp.where(condition, index >> 1, -1), changed, words)


def _clear_below(words: Array, index: Array) -> Array:
    """Freed cells go back to 0, which is what `allocate` must find in them."""
    lows = np.arange(0, 2 * len(words), 2, dtype=np.int32)
    return jnp.where(lows >= index, words, jnp.where(lows + 1 == index, words & ~0xFFFF, 0))
