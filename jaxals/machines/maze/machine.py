"""The papers' language for partially observable mazes."""

import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from numpy.typing import NDArray

from jaxals.bits import Packed, Words, lookup
from jaxals.engine.tracing import trace
from jaxals.errors import require_between
from jaxals.language import Argument, Language
from jaxals.machine import FAILED, MAX_STEPS, RUNNING, SOLVED, Machine
from jaxals.machines.graph import Field

MAX_LENGTH = 64
AHEAD, RIGHT, LEFT = 0, 1, 3  # quarter turns clockwise
# For each move: the side that it watches, and its final turn.
MOVES = {
    "to-wall left": (AHEAD, LEFT),
    "to-wall right": (AHEAD, RIGHT),
    "to-left-gap left": (LEFT, LEFT),
    "to-left-gap right": (LEFT, RIGHT),
    "to-left-gap straight": (LEFT, AHEAD),
    "to-right-gap left": (RIGHT, LEFT),
    "to-right-gap right": (RIGHT, RIGHT),
    "to-right-gap straight": (RIGHT, AHEAD),
}
TIMES = (1, 2, 3, 4, 5, "forever")
_SIDES = AHEAD, LEFT, RIGHT
_ADDRESS_BITS = 7
_ADDRESS = 2**_ADDRESS_BITS - 1


class MazeTask(NamedTuple):
    """A pose is 4 * (row * width + column) + heading."""

    moves: ArrayLike  # [row, column, heading, move]: 16 * steps + 4 * new heading + status
    distances: ArrayLike  # [row, column]: the fewest steps to a goal
    start: ArrayLike  # a pose

    @classmethod
    def of(
        cls, free: NDArray[np.bool_], distances: NDArray[np.int32], start: Field, start_heading: int
    ) -> "MazeTask":
        walks = []
        for heading, side in itertools.product(range(4), _SIDES):
            # Turned so that this heading points along the rows, and then turned back.
            rotated, goal = (np.rot90(grid, heading - 1) for grid in (free, distances == 0))
            walks.append(np.rot90(_walk_east(rotated, goal, side), 1 - heading))
        sides = [_SIDES.index(side) for side, _ in MOVES.values()]
        headings = np.arange(4, dtype=np.int32)[:, None]
        moves = np.stack(walks, axis=-1).take(headings * len(_SIDES) + sides, axis=-1)
        moves += (headings + np.array([turn for _, turn in MOVES.values()], np.int32)) % 4 * 4
        pose = 4 * np.ravel_multi_index(start, free.shape) + start_heading
        return cls(moves, np.where(distances < 0, MAX_STEPS, distances), np.int32(pose))


def _walk_east(free: NDArray[np.bool_], goal: NDArray[np.bool_], side: int) -> NDArray[np.int32]:
    """For every field: 16 * steps + status of the move that watches `side`."""
    width = free.shape[1]
    free, goal = np.pad(free, 1), np.pad(goal, 1)[1:-1, 2:]
    ahead = free[1:-1, 2:]
    beyond = np.pad(ahead[:, 1:], ((0, 0), (0, 1)))
    stops = {AHEAD: ~beyond, LEFT: free[:-2, 2:], RIGHT: free[2:, 2:]}[side]
    columns = np.arange(width, dtype=np.int32)
    ends = np.where(stops | goal | ~ahead, columns, width)
    last = np.minimum.accumulate(ends[:, ::-1], axis=1)[:, ::-1]
    status = np.where(ahead, np.where(goal, SOLVED, RUNNING), FAILED)
    return (16 * (last - columns + 1) + np.take_along_axis(status, last, axis=1)).astype(np.int32)


class MazeState(NamedTuple):
    control: Array  # pose << 7 | address
    taken: Words  # per address, how often its jump has been taken since it was armed

    @property
    def pose(self) -> Array:
        return self.control >> _ADDRESS_BITS


@dataclass(frozen=True)
class MazeMachine(Machine):
    """Programs that walk a maze with three wall sensors.

    Attributes:
        max_length: The most instructions in a program.
        bound: Drop a run that is too far from the goal for its budget. That changes no answer, and
            programs never see the distance. It does lower `search_steps`, so turn it off to compare
            costs with methods that know nothing about the maze.
    """

    max_length: int = 16
    bound: bool = True
    max_phase = 42

    def __post_init__(self) -> None:
        require_between("the program length", self.max_length, 1, MAX_LENGTH)

    @cached_property
    def language(self) -> Language:
        target = Argument("target", range(1, self.max_length + 1), lambda cell, to: to <= cell)
        instructions = {**dict.fromkeys(MOVES, ()), "jump": (target, Argument("times", TIMES))}
        return Language("maze", instructions, self.max_length)

    @property
    def _counters(self) -> Packed:
        return Packed(self.max_length, bits=4)

    def reset(self, task: MazeTask) -> MazeState:
        return MazeState(jnp.asarray(task.start) << _ADDRESS_BITS, self._counters.zeros())

    def cell(self, state: MazeState) -> Array:
        return state.control & _ADDRESS

    def step(
        self, state: MazeState, token: Array, task: MazeTask
    ) -> tuple[MazeState, Array, Array]:
        address, pose = self.cell(state), state.control.astype(jnp.uint32) >> _ADDRESS_BITS
        # Under `vmap`, a table that a branch reads would be copied for every lane.
        entry = lookup(jnp.ravel(task.moves), pose * len(MOVES) + (token & 7).astype(jnp.uint32))
        entry, width = entry.astype(jnp.uint32), np.shape(task.distances)[1]

        def move() -> tuple[Array, Array, Words, Array]:
            stride = jnp.where(pose & 1, np.uint32(4), np.uint32(-4 * width % 2**32))
            stride = jnp.where(pose & 2, -stride, stride)
            turned = pose - (pose & 3) + (entry >> 2 & 3)
            moved = turned + ((entry >> 4) - (entry >> 1 & 1)) * stride
            return moved, address + 1, state.taken, entry

        def jump() -> tuple[Array, Array, Words, Array]:
            target = (token - len(MOVES)) * 683 >> 12  # divides by 6, and vectorizes
            repeats = token - len(MOVES) - len(TIMES) * target + 1
            taken = self._counters.get(state.taken, address)
            goes_back = taken < repeats
            # A `forever` jump keeps no count, so that its loop repeats the state and can be proved.
            taken = jnp.where(goes_back & (repeats < len(TIMES)), taken + 1, 0)
            counters = self._counters.set(state.taken, address, taken)
            return pose, jnp.where(goes_back, target, address + 1), counters, jnp.uint32(16)

        # Packed only after the branches, the next address does not wait for the table's entry.
        after, following, taken, outcome = lax.cond(token < len(MOVES), move, jump)
        control = (after << _ADDRESS_BITS).astype(jnp.int32) | following & _ADDRESS
        status, steps = (outcome & 3).astype(jnp.int32), (outcome >> 4).astype(jnp.int32)
        return MazeState(control, taken), status, steps

    def steps_needed(self, state: MazeState, task: MazeTask) -> ArrayLike:
        field = state.control.astype(jnp.uint32) >> _ADDRESS_BITS + 2
        return lookup(jnp.ravel(task.distances), field) if self.bound else 1

    def describe_limits(self, task: MazeTask) -> str | None:
        first_moves = np.reshape(task.moves, (-1, len(MOVES)))[np.asarray(task.start)]
        if (first_moves & ~0b1100 == 16 + FAILED).all():
            return (
                "The start faces a wall, and every move begins with a step forward: turn the start."
            )
        return None

    def path(self, task: MazeTask, program: ArrayLike, max_steps: int = 10_000) -> list[Field]:
        """The fields (row, column) that a program walks over, from the start on.

        Args:
            task: The maze's task.
            program: One token or `OPEN` per cell.
            max_steps: The most steps to follow.
        """
        width = np.shape(task.distances)[1]
        fields = [divmod(int(np.asarray(task.start)) >> 2, width)]
        for step in trace(self, task, program, max_steps):
            end = divmod(int(step.state.pose) >> 2, width)
            while (here := fields[-1]) != end:
                row, column = np.add(here, np.sign(np.subtract(end, here))).tolist()
                fields.append((row, column))
        return fields
