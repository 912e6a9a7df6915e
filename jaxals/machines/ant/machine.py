"""The artificial ant: trees that follow a trail of pellets."""

import re
from dataclasses import dataclass
from functools import cache, cached_property
from math import comb
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from numpy.typing import NDArray

from jaxals.bits import Words, lookup, split_vector
from jaxals.engine.tracing import trace
from jaxals.errors import InputError, require_between
from jaxals.language import MAX_CELLS, OPEN, Language
from jaxals.machine import RUNNING, SOLVED, Machine
from jaxals.machines.ant.io import POSE_BITS, AntTask
from jaxals.machines.maze.io import Field

NAMES = "move", "left", "right", "if-food", "prog2", "prog3"
MOVE, LEFT, RIGHT, IF_FOOD, PROG2, PROG3 = range(len(NAMES))
BRANCHES = 0, 0, 0, 2, 2, 3
DEFAULT_LENGTH = 32
_SPELLINGS = {name: token for token, name in enumerate(NAMES)}
_SPELLINGS |= {"if-food-ahead": IF_FOOD, "progn2": PROG2, "progn3": PROG3}
_POSE = 2**POSE_BITS - 1
_MAX_SPARE_NODES = 5  # With this many nodes to spare, every token fits.


class Ant(NamedTuple):
    """An ant on its trail. It has no clock, so a walk that repeats is proved to loop."""

    progress: Array  # pellets left << 20 | pose
    food: Array  # a bit for each pellet that is left

    @classmethod
    def start(cls, task: AntTask) -> "Ant":
        return cls(jnp.asarray(task.pellets, jnp.uint32) << POSE_BITS, jnp.asarray(task.food))

    @property
    def pose(self) -> Array:
        return self.progress & _POSE

    @property
    def pellets_left(self) -> Array:
        return (self.progress >> POSE_BITS).astype(np.int32)

    def act(self, action: Array, task: AntTask) -> tuple["Ant", Array]:
        """The ant after an action, and whether it faced a pellet. Other tokens change nothing."""
        ahead = lookup(jnp.ravel(task.ahead), self.pose)
        word_index, bit = ahead >> POSE_BITS + 5, ahead >> POSE_BITS & 31
        word, moves = lookup(self.food, word_index), action == MOVE
        pellet = word >> bit & 1
        turn = np.uint32(3 << 2 * LEFT | 1 << 2 * RIGHT) >> 2 * (action & 7).astype(np.uint32)
        changed = jnp.where(moves, ahead, self.progress + turn) ^ self.progress
        progress = self.progress ^ changed & jnp.where(moves, np.uint32(_POSE), np.uint32(3))

        def eat(progress: Array, food: Any) -> tuple[Array, Any]:
            indices = split_vector(jnp.arange(len(self.food), dtype=jnp.uint32))
            food = jax.tree.map(
                lambda bits, n: jnp.where(n == word_index, bits ^ pellet << bit, bits),
                food,
                indices,
            )
            return progress - (pellet << POSE_BITS), food

        eats, before = moves & (pellet > 0), (progress, split_vector(self.food))
        progress, food = lax.cond(eats, eat, lambda *same: same, *before)
        return Ant(progress, jnp.asarray(food)), pellet > 0

    def get_status_and_cost(self, action: Array) -> tuple[Array, Array]:
        """The status and the cost of the step that led here."""
        return jnp.where(self.pellets_left == 0, SOLVED, RUNNING), action < IF_FOOD


class AntState(NamedTuple):
    ant: Ant
    control: Array  # subtrees of this pass that are still to be read << 16 | cell
    skips: Words  # a stack with a bit for each of those subtrees: 1 if it is not to be run


@cache
def count_forests(trees: int, nodes: int) -> int:
    """How many rows of `trees` trees have `nodes` nodes in all."""
    if not trees:
        return int(not nodes)
    # By the cycle lemma, trees / nodes of all token sequences with the right branches are forests.
    spare, sequences = nodes - trees, 0
    for triples in range(spare // 3 + 1):
        pairs, odd = divmod(spare - 3 * triples, 2)
        if not odd:
            positions = comb(nodes, triples) * comb(nodes - triples, pairs)
            sequences += positions * 2**pairs * 3 ** (nodes - triples - pairs)
    return sequences * trees // max(nodes, 1)


@dataclass(frozen=True)
class AntMachine(Machine):
    """Trees that steer an ant, in prefix order.

    Each pass reads the whole tree, and the branch that `if-food` does not take is read without
    effect. Menus offer only the tokens with which the tree can still be completed.

    Attributes:
        max_length: The most nodes in a tree.
        exact: Allow only trees of exactly `max_length` nodes.
    """

    max_length: int = DEFAULT_LENGTH
    exact: bool = False

    def __post_init__(self) -> None:
        require_between("the number of nodes", self.max_length, 1, MAX_CELLS)

    @cached_property
    def language(self) -> Language:
        return Language("ant", NAMES, self.max_length, menus=self._menus[0])

    @cached_property
    def _menus(self) -> tuple[NDArray[np.bool_], NDArray[np.int32]]:
        """The distinct menus, and their indices by [nodes to spare, is this the last subtree]."""
        spare_nodes, last, token = np.indices((_MAX_SPARE_NODES + 1, 2, len(NAMES)))
        after = spare_nodes - np.take(BRANCHES, token)
        fits = after >= 0
        if self.exact:
            # No subtree has 2 nodes, and a last leaf cannot use up what is spare.
            fits &= (after != 1) & ((after == 0) | (last == 0) | (token >= IF_FOOD))
        menus, indices = np.unique(fits.reshape(-1, len(NAMES)), axis=0, return_inverse=True)
        return menus, indices.ravel().astype(np.int32)

    def reset(self, task: AntTask) -> AntState:
        words = 2 * self.max_length // 3 // 32 + 1
        return AntState(Ant.start(task), jnp.int32(1 << 16), (jnp.uint32(0),) * words)

    def cell(self, state: AntState) -> Array:
        return state.control & 0xFFFF

    def menu(self, state: AntState) -> Array:
        waiting = state.control >> 16
        spare_nodes = jnp.minimum(self.max_length - self.cell(state) - waiting, _MAX_SPARE_NODES)
        return lookup(self._menus[1], 2 * spare_nodes + (waiting == 1).astype(jnp.int32))

    def list_arities(self) -> tuple[int, ...]:
        return BRANCHES

    def step(self, state: AntState, token: Array, task: AntTask) -> tuple[AntState, Array, Array]:
        skipped = state.skips[0] & 1 > 0
        action = jnp.where(skipped, PROG2, token)
        ant, sees_food = state.ant.act(action, task)

        branches = jnp.where(token < IF_FOOD, 0, jnp.maximum(token - 2, 2))
        pushed = jnp.where(token == IF_FOOD, jnp.where(sees_food, 0b10, 0b01), 0)
        pushed = jnp.where(skipped, (1 << branches) - 1, pushed)
        skips = _replace_top(state.skips, pushed.astype(jnp.uint32), branches.astype(jnp.uint32))
        control = state.control + (branches - 1 << 16) + 1
        control = jnp.where(control >> 16 == 0, 1 << 16, control)
        return AntState(ant, control, skips), *ant.get_status_and_cost(action)

    def steps_needed(self, state: AntState, task: AntTask) -> Array:
        at_start = state.ant.progress == Ant.start(task).progress
        return jnp.where(at_start, task.least_steps, state.ant.pellets_left)

    def reward(self, state: AntState, task: AntTask) -> Array:
        return jnp.asarray(task.pellets) - state.ant.pellets_left

    def count_programs(self) -> int:
        return self._count_completions(1, self.max_length)

    def count_alike(self, programs: NDArray[np.int32], states: AntState) -> NDArray[Any]:
        """A run that ends within its first pass stands for every way to complete its tree."""
        read = programs >= 0
        waiting = 1 + np.where(read, np.take(BRANCHES, programs) - 1, 0).sum(axis=1)
        ends = zip(waiting.tolist(), (self.max_length - read.sum(axis=1)).tolist(), strict=True)
        return np.array([self._count_completions(*end) for end in ends], object)

    def _count_completions(self, trees: int, cells: int) -> int:
        return sum(count_forests(trees, nodes) for nodes in range(cells * self.exact, cells + 1))

    def format(self, program: NDArray[np.int32]) -> str:
        """Subtrees that a run never reached are written as `move`."""
        tokens, waiting, text = iter(np.asarray(program).tolist()), [1], ""
        while waiting:
            token = max(next(tokens, OPEN), MOVE)
            text += " " + "(" * (token >= IF_FOOD) + NAMES[token]
            waiting[-1] -= 1
            waiting += [BRANCHES[token]] * (token >= IF_FOOD)
            while waiting and not waiting[-1]:
                waiting.pop()
                text += ")" * bool(waiting)
        return text[1:]

    def parse(self, text: str) -> NDArray[np.int32]:
        tokens = parse_tree(text)
        if len(tokens) > self.max_length:
            raise InputError(f"the tree has {len(tokens):,} nodes; the limit is {self.max_length}")
        return np.array(tokens + [OPEN] * (self.max_length - len(tokens)), np.int32)

    def path(self, task: AntTask, program: ArrayLike, max_steps: int) -> list[Field]:
        """The fields (row, column) that a tree walks over, from the start on.

        Args:
            task: The trail's task.
            program: One token or `OPEN` per cell.
            max_steps: The most steps to follow.
        """
        width, fields, steps = np.shape(task.ahead)[1], [(0, 0)], 0
        for step in trace(self, task, program, max_steps):
            if step.token == MOVE and steps < step.steps <= max_steps:
                fields.append(divmod(int(step.state.ant.pose) >> 2, width))
            steps = step.steps
        return fields


def _replace_top(stack: Words, bits: Array, count: Array) -> Words:
    """Pop one bit and push `count` bits. The top is the lowest bit of the first word."""
    above = (*stack[1:], jnp.uint32(0))
    popped = [word >> 1 | higher << 31 for word, higher in zip(stack, above, strict=True)]
    carries = [bits, *(word >> 1 >> 31 - count for word in popped[:-1])]
    return tuple(word << count | carry for word, carry in zip(popped, carries, strict=True))


def parse_tree(text: str) -> list[int]:
    """The tokens of a tree's text in prefix order. An action may have brackets of its own."""
    tokens: list[int] = []
    unclosed: list[list[int]] = []  # each with its token, and the branches that it has so far
    for match in re.finditer(r"(\(\s*)?([^\s()]+)|[()]", text):
        where, (opens, name) = f"character {match.start() + 1}", match.groups()
        if tokens and not unclosed:
            raise InputError(f"{where}: the tree has ended, but the text goes on")
        if match[0] == ")" and unclosed:
            token, branches = unclosed.pop()
            if branches != BRANCHES[token]:
                expected = f"{NAMES[token]} takes {BRANCHES[token]} branches"
                raise InputError(f"{where}: {expected}, not {branches}")
            continue
        token = _SPELLINGS.get((name or "").casefold(), OPEN)
        if token == OPEN:
            raise InputError(f"{where}: {(name or match[0])[:40]!r} is none of {', '.join(NAMES)}")
        if BRANCHES[token] and not opens:
            raise InputError(f"{where}: {NAMES[token]} needs a ( before it")
        if unclosed:
            unclosed[-1][1] += 1
        tokens.append(token)
        if opens:
            unclosed.append([token, 0])
    if unclosed or not tokens:
        raise InputError("the tree lacks a closing )" if tokens else "the tree is empty")
    return tokens
