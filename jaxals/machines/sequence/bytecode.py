"""The register code that a tree is compiled to, and its interpreter on 64-bit integers.

An instruction is one word. Leaves are operands, so only operators are executed. Registers 0 to 4
hold the five leaves of the top scope, and 5 the last term. The rest are a stack: an instruction
overwrites its destination d and the two registers after it. A loop keeps x, y and its counter
there. In memory, a register is a low and a high word.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap

from jaxals.bits import lookup

REGISTER_COUNT, TERM_REGISTER, FIRST_TEMPORARY = 32, 5, 6
REGISTER_BITS, ADDRESS_BITS = 5, 6
VALUE_BITS = 62
"""A value overflows if its magnitude is at least 2 ** VALUE_BITS, so sums never wrap."""

# The bit offsets of the fields. NEXT and TAKEN are addresses. An ENTER instruction has the operand
# COUNT in place of both, and uses those of its REPEAT instruction, which is the word before it.
OPCODE, DESTINATION, FIRST, SECOND, NEXT, TAKEN = 0, 4, 9, 14, 19, 25
COUNT = NEXT
ADD, SUB, MUL, DIV, MOD, EMIT, BRANCH = range(7)
REPEAT_LOOP, REPEAT_LOOP2, REPEAT_COMPR, ENTER_LOOP, ENTER_COMPR = range(7, 12)

# Why `run_instructions` returned.
PAUSED, OVERFLOWED, UNDEFINED, EMITTED = map(np.int32, range(4))


class Execution(NamedTuple):
    memory: Array
    address: Array
    instruction_count: Array
    event: Any


class _Effect(NamedTuple):
    x: Any
    y: Any
    counter: Any
    address: Array
    event: Any


def get_field(word: Array, offset: Any, bits: int) -> Array:
    return word >> offset & np.uint32(2**bits - 1)


def write_slice(array: Array, index: Array, values: Array) -> Array:
    return lax.dynamic_update_slice_in_dim(array, values, index, 0, allow_negative_indices=False)


@custom_vmap
def run_instructions(code: Array, memory: Array, address: Array, max_count: Array) -> Execution:
    """Execute up to `max_count` instructions, or fewer if one causes an event."""

    def execute_instruction(execution: Execution) -> Execution:
        index, words, address, event = _compute_effect(code, execution.memory, execution.address)
        memory = write_slice(execution.memory, index, words)
        return Execution(memory, address, execution.instruction_count + 1, event)

    start = Execution(memory, address, jnp.int32(0), PAUSED)
    # No 64-bit array leaves this block, so the caller's setting does not matter.
    with jax.enable_x64(True):
        return lax.while_loop(partial(_can_continue, max_count), execute_instruction, start)


@run_instructions.def_vmap
def _run_tile(lane_count: int, is_batched: list[bool], *arguments: Array) -> tuple[Execution, Any]:
    """A lane that has stopped drops its write. Plain `vmap` would copy all memory instead."""
    code, memory, address, max_count = (
        argument if has_lanes else lax.broadcast(argument, [lane_count])
        for argument, has_lanes in zip(arguments, is_batched, strict=True)
    )

    def execute_instruction(code: Array, max_count: Array, execution: Execution) -> Execution:
        memory, old_address, count, old_event = execution
        is_running = _can_continue(max_count, execution)
        index, words, address, event = _compute_effect(code, memory, old_address)
        effect = (
            jnp.where(is_running, index, len(memory)),
            words,
            lax.select(is_running, address, old_address),
            count + is_running.astype(jnp.int32),
            lax.select(is_running, event, old_event),
        )
        # Otherwise XLA computes the instruction again in the scatter, from copies of the carry.
        index, words, *control = lax.optimization_barrier(effect)
        indices = index + lax.iota(np.uint32, len(words))
        return Execution(memory.at[indices].set(words, mode="drop", unique_indices=True), *control)

    zeros = jnp.zeros(lane_count, jnp.int32)
    with jax.enable_x64(True):
        end = lax.while_loop(
            lambda tile: _can_continue(max_count, tile).any(),
            partial(jax.vmap(execute_instruction), code, max_count),
            Execution(memory, address, zeros, zeros + PAUSED),
        )
    return end, jax.tree.map(lambda _: True, end)


def _can_continue(max_count: Array, execution: Execution) -> Array:
    return (execution.event == PAUSED) & (execution.instruction_count < max_count)


def _read_register(memory: Array, index: Array) -> Array:
    pair = lax.dynamic_slice_in_dim(memory, 2 * index, 2, allow_negative_indices=False)
    low, high = lax.unstack(pair.astype(jnp.int64))
    return high << 32 | low


def _compute_effect(code: Array, memory: Array, address: Array) -> tuple[Array, ...]:
    """One instruction: an index in memory, the words to write there, the next address, an event."""
    word = lookup(code, address)
    destination, first, second = (
        get_field(word, offset, REGISTER_BITS) for offset in (DESTINATION, FIRST, SECOND)
    )
    a, b = _read_register(memory, first), _read_register(memory, second)
    zero = np.int64(0)

    def follow_link(links: Array, is_taken: Any) -> Array:
        return get_field(links, jnp.where(is_taken, np.uint32(TAKEN), NEXT), ADDRESS_BITS)

    def store_result(value: Array, event: Any = PAUSED) -> _Effect:
        return _Effect(value, zero, zero, get_field(word, NEXT, ADDRESS_BITS), event)

    def check_range(value: Array) -> _Effect:
        is_inside = (value + (2**VALUE_BITS - 1)).astype(jnp.uint64) < 2 ** (VALUE_BITS + 1) - 1
        return store_result(value, lax.select(is_inside, PAUSED, OVERFLOWED))

    def multiply() -> _Effect:
        # Factors with 64 bits in all give at least 2^62. With fewer, the product does not wrap.
        wraps = lax.clz(abs(a)) + lax.clz(abs(b)) <= 64
        return check_range(lax.select(wraps, np.int64(2**VALUE_BITS), a * b))

    def divide(has_remainder: bool) -> _Effect:
        event = lax.select(b == 0, UNDEFINED, PAUSED)
        quotient = lax.div(a, b)
        remainder = a - quotient * b
        is_rounded_up = (remainder != 0) & (remainder ^ b < 0)
        if has_remainder:
            return store_result(lax.select(is_rounded_up, remainder + b, remainder), event)
        return store_result(quotient - is_rounded_up.astype(jnp.int64), event)

    def emit() -> _Effect:
        return _Effect(b + 1, zero, a, get_field(word, TAKEN, ADDRESS_BITS), EMITTED)

    def branch() -> _Effect:
        return _Effect(zero, zero, zero, follow_link(word, a > 0), PAUSED)

    def repeat_loop(increment: int) -> _Effect:
        counter = _read_register(memory, destination + 2) - 1
        return _Effect(a, b + increment, counter, follow_link(word, counter > 0), PAUSED)

    def repeat_compr() -> _Effect:
        counter = _read_register(memory, destination + 2) - (a <= 0).astype(jnp.int64)
        is_repeated = counter >= 0
        x = b + is_repeated.astype(jnp.int64)
        return _Effect(x, zero, counter, follow_link(word, is_repeated), PAUSED)

    def enter(is_compr: bool) -> _Effect:
        counter = _read_register(memory, get_field(word, COUNT, REGISTER_BITS))
        target = follow_link(lookup(code, address - 1), (counter > 0) | is_compr)
        event = lax.select((counter < 0) & is_compr, UNDEFINED, PAUSED)
        return _Effect(a, b, counter, target, event)

    handlers: list[Callable[[], _Effect]] = [
        *(lambda: check_range(a + b), lambda: check_range(a - b), multiply),
        *(partial(divide, False), partial(divide, True), emit, branch),
        *(partial(repeat_loop, 1), partial(repeat_loop, 0), repeat_compr),
        *(partial(enter, False), partial(enter, True)),
    ]
    *values, next_address, event = lax.switch(get_field(word, OPCODE, DESTINATION), handlers)
    halves = [(value >> shift).astype(jnp.uint32) for value in values for shift in (0, 32)]
    return 2 * destination, jnp.stack(halves), next_address, event
