"""Counts the ant trees of one size by running outlines, each of which stands for many trees.

An outline is a tree without its `prog` nodes: a sequence of items, each an action or an `if-food`
with two sequences. Trees with the same outline behave alike, and so do those that differ only in
a part that the ant never reaches, or in how a row of turns reaches its heading.
"""

from dataclasses import dataclass
from functools import cache, cached_property, lru_cache, partial, reduce
from typing import Any, NamedTuple, Unpack

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from jaxals.bits import Packed, Words
from jaxals.errors import require_between
from jaxals.language import OPEN, Argument, Language
from jaxals.machine import Machine
from jaxals.machines.ant.io import AntTask
from jaxals.machines.ant.machine import IF_FOOD, LEFT, NAMES, RIGHT, Ant, AntMachine, count_forests
from jaxals.runtime.driver import RunOptions
from jaxals.solvers.census import Census, census

MAX_SIZE = 32
# A cell's annotation: a link, and three flags. Until the cell is read, the link is the successor of
# its sequence. After that it is an action's successor, or the first branch of an `if-food`.
_LINK, _PAIRED, _AFTER_TURN, _READ = 31, 32, 64, 128
_MAX_SPARE_NODES = 4

Series = NDArray[Any]  # entry n counts the ways to use n nodes


class _OutlineState(NamedTuple):
    ant: Ant
    control: Array  # nodes to spare << 16 | cells assigned << 8 | cell
    annotations: Words


@dataclass(frozen=True)
class _Outlines(Machine):
    """A token is an item, and whether another follows it in its sequence.

    An item assigns the cells for its branches and its follower when it is first read, so parts
    that are never reached stay open. Menus keep the smallest tree of the outline within `size`.
    """

    size: int
    supports_all_of = False

    @cached_property
    def language(self) -> Language:
        spare_nodes, after_turn, paired, item, more = np.indices(
            (_MAX_SPARE_NODES + 1, 2, 2, IF_FOOD + 1, 2)
        )
        # After a turn, `left` alone reaches both of the headings that two turns can.
        is_redundant = (item == RIGHT) & (after_turn > 0)
        menus = (_count_added_nodes(item, more, paired) <= spare_nodes) & ~is_redundant
        items = dict.fromkeys(NAMES[: IF_FOOD + 1], (Argument("then", ["end", "more"]),))
        return Language("ant outlines", items, self.size, menus=menus.reshape(-1, 2 * len(items)))

    @property
    def _annotations(self) -> Packed:
        return Packed(self.size, bits=8)

    def reset(self, task: AntTask) -> _OutlineState:
        control = jnp.int32(self.size - 1 << 16 | 1 << 8)
        return _OutlineState(Ant.start(task), control, self._annotations.zeros())

    def cell(self, state: _OutlineState) -> Array:
        return state.control & 255

    def menu(self, state: _OutlineState) -> Array:
        flags = self._annotations.get(state.annotations, self.cell(state)) >> 5 & 3
        return 4 * jnp.minimum(state.control >> 16, _MAX_SPARE_NODES) + flags

    def step(
        self, state: _OutlineState, token: Array, task: AntTask
    ) -> tuple[_OutlineState, Array, Array]:
        item, annotation = token >> 1, self._annotations.get(state.annotations, self.cell(state))
        ant, sees_food = state.ant.act(item, task)
        annotation, control, annotations = lax.cond(
            annotation < _READ,
            partial(self._assign_cells, state._replace(ant=None), token),  # type: ignore[arg-type]
            lambda: (annotation, state.control, state.annotations),
        )
        control = (control & ~255) + (annotation & _LINK) + ((item == IF_FOOD) & ~sees_food)
        return _OutlineState(ant, control, annotations), *ant.get_status_and_cost(item)

    def _assign_cells(self, state: _OutlineState, token: Array) -> tuple[Array, Array, Words]:
        """The cell's annotation, the control word and all annotations, after its first reading."""
        # What a branch shares with the rest of the step is stored in every step, so it shares none.
        state, token = lax.optimization_barrier((state, token))
        item, more, cell, fields = token >> 1, token & 1, self.cell(state), self._annotations
        annotation, tests = fields.get(state.annotations, cell), item == IF_FOOD
        free = state.control >> 8 & 255
        onward = jnp.where(more, free, annotation & _LINK)
        follower = annotation & _LINK | ~annotation & _PAIRED
        follower |= jnp.where((item == LEFT) | (item == RIGHT), _AFTER_TURN, 0)
        # A write that does not apply goes to the cell itself, whose annotation is written last.
        written = fields.set(state.annotations, jnp.where(more > 0, free, cell), follower)
        for offset in (more, more + 1):
            written = fields.set(written, jnp.where(tests, free + offset, cell), onward)
        own = annotation & ~_LINK | _READ | jnp.where(tests, free + more, onward)
        added_nodes = _count_added_nodes(item, more, annotation >> 5 & 1)
        control = state.control + (more + 2 * tests << 8) - (added_nodes << 16)
        return own, control, fields.set(written, cell, own)

    def steps_needed(self, state: _OutlineState, task: AntTask) -> Array:
        return state.ant.pellets_left

    def count_programs(self) -> int:
        return count_forests(1, self.size)

    def count_alike(self, programs: NDArray[np.int32], states: _OutlineState) -> NDArray[Any]:
        annotations = self._annotations.unpack(states.annotations)
        items, read = programs >> 1, programs != OPEN
        second_turns = (read & (items == LEFT) & (annotations & _AFTER_TURN > 0)).sum(axis=1)
        shapes = np.where(
            read, (items == IF_FOOD) << 6 | (programs & 1) << 5 | annotations & _LINK, OPEN
        )
        counts = [_count_trees_of_shape(shape.tobytes()) for shape in shapes.astype(np.int8)]
        return np.array(counts, object) << second_turns.astype(object)


def _count_added_nodes(item: Any, more: Any, paired: Any) -> Any:
    """What a token adds to the smallest tree. A new `prog` node is good for two followers."""
    return 2 * (item == IF_FOOD) + more * (2 - paired)


@lru_cache(maxsize=2**16)
def _count_trees_of_shape(shape: bytes) -> int:
    """The trees of an outline, from a byte per cell: is it `if-food`, has it a follower, a link."""
    starts, sequences = [0], []
    for cell in starts:
        length, more = 0, True
        while more and shape[cell] < _READ:
            tests, more, link = shape[cell] >> 6, bool(shape[cell] & 32), shape[cell] & _LINK
            starts += [link, link + 1] * tests
            length, cell = length + 1, link - tests
        sequences.append((length, more))
    return _count_trees_with(tuple(sorted(sequences)), len(shape))


@lru_cache(maxsize=2**16)
def _count_trees_with(sequences: tuple[tuple[int, bool], ...], size: int) -> int:
    """How an outline's sequences are nested makes no difference to the count."""
    factors = (_count_sequences(*sequence, size) for sequence in sequences)
    return int(reduce(_multiply, factors)[size])


def _multiply(first: Series, second: Series) -> Series:
    return np.convolve(first, second)[: len(first)]


def _create_monomial(degree: int, size: int) -> Series:
    return np.array([int(n == degree) for n in range(size + 1)], object)


@cache
def _count_sequences(length: int, continues: bool, size: int) -> Series:
    """A sequence with `length` known items, without their branches, and unknown ones after them."""
    if not continues:
        return _multiply(_count_bracketings(1, length, size), _create_monomial(length, size))
    item = np.array([0, 3, *(count_forests(2, nodes) for nodes in range(1, size))], object)
    if length == size:
        return 0 * item
    longer = _count_sequences(length + 1, False, size) + _count_sequences(length + 1, True, size)
    return _multiply(longer, np.append(item[1:], 0))


@cache
def _count_bracketings(trees: int, items: int, size: int) -> Series:
    """The ways to arrange `items` items in `trees` trees, by their number of `prog` nodes."""
    if not trees or items < trees:
        return _create_monomial(0, size) * (items == trees)
    prog2, prog3 = (_count_bracketings(trees + added, items, size) for added in (1, 2))
    first_is_prog = _multiply(prog2 + prog3, _create_monomial(1, size))
    return _count_bracketings(trees - 1, items - 1, size) + first_is_prog


def count_trees(
    task: AntTask,
    size: int,
    *,
    max_steps: int,
    keep: int = 0,
    batch_size: int | None = None,
    **options: Unpack[RunOptions],
) -> Census:
    """Count the trees of exactly `size` nodes that eat every pellet within `max_steps`.

    Args:
        task: The trail's task.
        size: The number of nodes.
        max_steps: The step cap.
        keep: Return this many solutions. Then every tree is run by itself, which takes longer.
        batch_size: Run in lockstep, with this many lanes per core or device.
        **options: See `RunOptions`.
    """
    require_between("the size", size, 1, MAX_SIZE)
    machine = AntMachine(size, exact=True) if keep else _Outlines(size)
    return census(machine, task, max_steps=max_steps, keep=keep, batch_size=batch_size, **options)
