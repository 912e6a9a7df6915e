"""Compiles a tree to register code on the device, one token at a time in prefix order.

Instructions form linked lists: one for the root, and one per loop body and branch. An operator
inserts itself at the head of its list, so its arguments, which are read later, run before it, from
right to left. A leaf only sets an operand of its parent. Each token takes constant time.
"""

import itertools
from functools import cache, partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from jaxals.bits import lookup
from jaxals.machines.sequence import bytecode, language
from jaxals.machines.sequence.bytecode import (
    ADDRESS_BITS,
    COUNT,
    DESTINATION,
    FIRST,
    FIRST_TEMPORARY,
    NEXT,
    REGISTER_BITS,
    REGISTER_COUNT,
    SECOND,
    TAKEN,
    get_field,
    write_slice,
)
from jaxals.machines.sequence.language import ARITIES, BODY_HAS_Y, X

MAX_LENGTH = 2**ADDRESS_BITS
"""An operator has no more instructions than arguments, so this many nodes fit the addresses."""

# Each (parent token, argument index). The first is the root's.
_EDGES = ((-1, 0), *((token, k) for token, arity in enumerate(ARITIES) for k in range(arity)))
_MAX_WORDS = 3  # of one operator
_MAX_DESTINATION = REGISTER_COUNT - 5  # of an operator, whose arguments take up to 4 more
# The bit offsets in a frame, which describes the open argument of an operator: its edge, then the
# operator's `has_y`, x register, destination, address and list. A list is the address of the word
# that links to its head, times 2, plus 1 if that link is TAKEN rather than NEXT.
_EDGE, _HAS_Y, _VARIABLES, _DESTINATION, _ADDRESS, _LIST = 0, 5, 6, 11, 16, 22
_ROOT_LIST = 1
_STACK_END = 2 * REGISTER_COUNT


class Builder(NamedTuple):
    node_count: Array
    open_count: Array  # the arguments that are still to be read
    min_term_steps: Array  # the instructions that every term executes
    frame: Array  # of the open argument
    stack_index: Array  # in memory: the free word below the frames of later arguments
    word_count: Array
    address: Array  # of the instruction to execute next


class _Patch(NamedTuple):
    address: Array
    word: Array
    new_words: tuple[Array, ...]


class _Argument(NamedTuple):
    """Where an operator has one argument. Words count from the operator's first."""

    register: int  # above the operator's destination
    word: int
    field: int
    own_list: int = -1  # 2 * word + is TAKEN, if it does not run just before its operator


_BINARY_ARGUMENTS = _Argument(1, 0, FIRST), _Argument(0, 0, SECOND)
_ARGUMENTS = {
    language.COND: (_Argument(0, 0, FIRST), _Argument(0, 1, FIRST, 0), _Argument(0, 2, FIRST, 1)),
    language.LOOP: (_Argument(3, 0, FIRST, 1), _Argument(1, 1, COUNT), _Argument(0, 1, FIRST)),
    language.LOOP2: (
        *(_Argument(4, 0, FIRST, 1), _Argument(3, 0, SECOND, 1)),
        *(_Argument(2, 1, COUNT), _Argument(1, 1, FIRST), _Argument(0, 1, SECOND)),
    ),
    language.COMPR: (_Argument(3, 0, FIRST, 1), _Argument(0, 1, COUNT)),
}


def _list_words(token: int, destination: int, address: int, successor: int) -> list[int]:
    """The instructions of a token, with operands as if no argument were a leaf."""
    exits, repeats = successor << NEXT | successor << TAKEN, successor << NEXT | address << TAKEN
    match token:
        case language.COND:
            branch = bytecode.BRANCH | address + 1 << NEXT | address + 2 << TAKEN
            words = [branch, bytecode.ADD | exits, bytecode.ADD | exits]
        case language.LOOP:
            repeat = bytecode.REPEAT_LOOP | repeats | destination + 1 << SECOND
            words = [repeat, bytecode.ENTER_LOOP | language.ONE << SECOND]
        case language.LOOP2:
            words = [bytecode.REPEAT_LOOP2 | repeats, bytecode.ENTER_LOOP]
        case language.COMPR:
            words = [bytecode.REPEAT_COMPR | repeats | destination << SECOND, bytecode.ENTER_COMPR]
        case _ if ARITIES[token]:
            words = [token - language.ADD + bytecode.ADD | exits]
        case _:
            return []
    for argument in _ARGUMENTS.get(token, _BINARY_ARGUMENTS):
        words[argument.word] |= destination + argument.register << argument.field
    return [word | destination << DESTINATION for word in words]


@cache
def _build_token_table() -> NDArray[np.uint32]:
    """[token, column]: its arity, word count and first edge, and the coefficients of its words.

    Each word is an affine function of the three parameters of `_list_words`.
    """
    rows = []
    for token in range(len(ARITIES)):
        words = [_list_words(token, *point) for point in np.eye(4, 3, -1, dtype=int).tolist()]
        samples = np.zeros((4, _MAX_WORDS), int)
        samples[:, : len(words[0])] = words
        samples[1:] -= samples[0]
        first_edge = _EDGES.index((token, 0)) if ARITIES[token] else 0
        rows.append([ARITIES[token], len(words[0]), first_edge, *samples.T.ravel()])
    return np.array(rows, np.uint32)


@cache
def _build_edge_table() -> NDArray[np.int32]:
    """[edge, column]: its `_Argument`, `BODY_HAS_Y` or -1, and whether a sibling follows."""
    rows = [[*_Argument(0, 0, FIRST), -1, False]]
    for token, index in _EDGES[1:]:
        argument = _ARGUMENTS.get(token, _BINARY_ARGUMENTS)[index]
        rows.append([*argument, BODY_HAS_Y.get((token, index), -1), index + 1 < ARITIES[token]])
    return np.array(rows, np.int32)


def create_state(max_length: int) -> tuple[Builder, Array, Array]:
    """The builder, the code and the memory for an empty tree.

    Word 0 of the code emits the root's value, increments x and continues with the root's list.
    """
    code = np.zeros(max_length + _MAX_WORDS, np.uint32)
    code[0] = bytecode.EMIT | X << DESTINATION | FIRST_TEMPORARY << FIRST | X << SECOND
    memory = np.zeros(_STACK_END + 1, np.uint32)
    memory[: 2 * X : 2] = range(X)
    frame = X << _VARIABLES | FIRST_TEMPORARY << _DESTINATION | _ROOT_LIST << _LIST
    words = map(jnp.uint32, (frame, _STACK_END - 1, 1, 0))
    builder = Builder(jnp.int32(0), jnp.int32(1), jnp.int32(1), *words)
    return builder, jnp.asarray(code), jnp.asarray(memory)


def _read_edge(frame: Array) -> Any:
    return lax.unstack(lookup(_build_edge_table(), get_field(frame, _EDGE, _HAS_Y)))


def has_y(frame: Array) -> Array:
    """1 if y can be nonzero in the open argument, and otherwise 0."""
    body_has_y = _read_edge(frame)[-2]
    return lax.select(body_has_y < 0, get_field(frame, _HAS_Y, 1), body_has_y.astype(jnp.uint32))


def append_token(
    builder: Builder, code: Array, memory: Array, token: Array
) -> tuple[Builder, Array, Array, Array]:
    """Fill the open argument, if there is one. The last result says if the registers suffice."""

    def skip_token() -> tuple[Builder, _Patch, Any]:
        zero = jnp.uint32(0)
        return builder, _Patch(builder.word_count, zero, (zero,) * _MAX_WORDS), np.True_

    # XLA copies an array that a conditional returns, so the writes are unconditional. Once the
    # tree is complete, they go to unused words.
    compile_token = partial(_compile_token, builder, code, memory, token.astype(jnp.uint32))
    after, patch, has_registers = lax.cond(builder.open_count > 0, compile_token, skip_token)
    code = write_slice(code, patch.address, patch.word[None])
    code = write_slice(code, builder.word_count, jnp.stack(patch.new_words))
    memory = write_slice(memory, builder.stack_index, (builder.frame + 1)[None])
    return after, code, memory, has_registers


def _compile_token(
    builder: Builder, code: Array, memory: Array, token: Array
) -> tuple[Builder, _Patch, Array]:
    frame, address = builder.frame, builder.word_count
    *argument, own_list, body_has_y, has_sibling = _read_edge(frame)
    register, word, field = (each.astype(jnp.uint32) for each in argument)
    parent_destination = get_field(frame, _DESTINATION, REGISTER_BITS)
    parent_address = get_field(frame, _ADDRESS, ADDRESS_BITS)
    destination = parent_destination + register
    inherited_variables = get_field(frame, _VARIABLES, REGISTER_BITS)
    variables = lax.select(body_has_y < 0, inherited_variables, parent_destination)
    builder = builder._replace(node_count=builder.node_count + 1)

    def compile_leaf() -> tuple[Builder, _Patch, Any]:
        operand = lax.select(token < X, token, variables + token - X)
        patched_word = lookup(code, parent_address + word) + (operand - destination << field)
        after = builder._replace(
            open_count=builder.open_count - 1,
            frame=lax.select(has_sibling > 0, frame + 1, lookup(memory, builder.stack_index + 1)),
            stack_index=builder.stack_index + (has_sibling == 0).astype(jnp.uint32),
        )
        new_words = (jnp.uint32(0),) * _MAX_WORDS
        return after, _Patch(parent_address + word, patched_word, new_words), np.True_

    def compile_operator() -> tuple[Builder, _Patch, Array]:
        own_head = 2 * parent_address + own_list.astype(jnp.uint32)
        head = lax.select(own_list < 0, frame >> _LIST, own_head)
        link_word, link_field = lookup(code, head >> 1), NEXT + (head & 1) * (TAKEN - NEXT)
        successor = get_field(link_word, link_field, ADDRESS_BITS)
        entry = address + (token >= language.LOOP).astype(jnp.uint32)
        arity, word_count, edge, *coefficients = lax.unstack(lookup(_build_token_table(), token))
        new_words = tuple(
            constant + first * destination + second * address + third * successor
            for constant, first, second, third in itertools.batched(coefficients, 4)
        )
        child_frame = edge | has_y(frame) << _HAS_Y | variables << _VARIABLES
        after = builder._replace(
            open_count=builder.open_count + arity.astype(jnp.int32) - 1,
            min_term_steps=builder.min_term_steps + (head == _ROOT_LIST).astype(jnp.int32),
            frame=child_frame | destination << _DESTINATION | address << _ADDRESS | head << _LIST,
            stack_index=builder.stack_index - has_sibling.astype(jnp.uint32),
            word_count=address + word_count,
            address=lax.select(head == _ROOT_LIST, entry, builder.address),
        )
        patch = _Patch(head >> 1, link_word + (entry - successor << link_field), new_words)
        return after, patch, destination <= _MAX_DESTINATION

    return lax.cond(token < language.ADD, compile_leaf, compile_operator)
