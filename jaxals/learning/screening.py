"""Which runs mining follows, and for how long. None of this affects a solution's correctness."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from jaxals.bits import lookup
from jaxals.engine.rules import convert_to_int32
from jaxals.machine import FAILED, RUNNING, SOLVED
from jaxals.solvers.matching import Matcher, MatchState, MatchTask
from jaxals.solvers.output_trie import OutputTrie

# In place of the size of a task's best program. Each field of a label has 8 bits.
UNSOLVED, CLOSED = 255, 0

# The fields of a label, about the tasks below its node, and the one that ends there.
_LARGEST_BEST, _SMALLEST_BEST, _ENDING_BEST, _MIN_COUNT = range(0, 32, 8)
_MAX_UNDECIDED_TASKS = 8
_MAX_STEPS = 2**24


class Allowances(NamedTuple):
    """The steps that a run may have taken."""

    by_count: Any  # [outputs so far]
    on_known_path: Any  # [leading zeros of the program's hash]


# Each matching output makes a run likelier to be a solution. Halving the odds of a known path's
# allowance multiplies it by the root of 2, so its mean is finite.
_COUNTS = np.arange(64)
ALLOWANCES = Allowances(
    np.minimum(200 + 80 * (_COUNTS + 1) ** 2 * np.maximum(1, _COUNTS / 8) ** 2, 2**19).astype("i4"),
    np.minimum(2000 * 2 ** (_COUNTS / 2), _MAX_STEPS).astype("i4"),
)
AMPLE_ALLOWANCES = Allowances(*[np.full(len(_COUNTS), _MAX_STEPS, np.int32)] * 2)


class Screening(NamedTuple):
    size: Any  # the cells read so far
    program_hash: Any
    steps: Any
    match_steps: Any  # at the last node where it improved on a task, or 0
    match_node: Any
    is_undecided: Any


class Matches(NamedTuple):
    """[run]: how runs ended. Those with 0 steps improve on no task."""

    sizes: Any
    steps: Any
    nodes: Any
    is_undecided: Any

    @classmethod
    def from_states(cls, states: MatchState) -> "Matches":
        own = states.own
        return cls(own.size, own.match_steps, own.match_node, own.is_undecided)


@dataclass(frozen=True)
class ScreeningMatcher(Matcher):
    """Follows a run while it could give some task a smaller program, within an allowance of steps.

    A known path is the start of a task that a program of no greater size solves. Most runs on one
    only repeat that behaviour, so they get few steps, and a few of them many more. The engine sees
    one step per run, so that a search enumerates by code length alone.
    """

    def reset(self, task: MatchTask) -> MatchState:
        zero, word = jnp.int32(0), jnp.uint32(0)
        own = Screening(zero, word, zero, zero, word, jnp.bool_(False))
        return super().reset(task)._replace(own=own)

    def step(
        self, state: MatchState, token: Array, task: MatchTask
    ) -> tuple[MatchState, Array, Array]:
        size, program_hash, steps, match_steps, match_node, _ = state.own
        is_new_cell = convert_to_int32(self.cell(state), "cell") == size
        size += is_new_cell.astype(jnp.int32)
        mixed = (program_hash + token.astype(jnp.uint32) + 1) * np.uint32(0x9E3779B1)
        program_hash = lax.select(is_new_cell, mixed, program_hash)
        state, has_output, cost = self.follow_output(state, token, task)
        # Reading a cell counts as 1, whatever a machine charges a search for it.
        steps += jnp.where(is_new_cell, 1, lax.min(cost, np.int32(_MAX_STEPS)))
        count = self.count_outputs(state)

        def get_field(shift: int) -> Array:
            return (state.label >> shift & 255).astype(jnp.int32)

        is_match = has_output & (size < get_field(_ENDING_BEST))
        is_promising = size < get_field(_LARGEST_BEST)
        is_undecided = (state.status == SOLVED) & is_promising & (count >= get_field(_MIN_COUNT))
        match_steps = lax.select(is_match | is_undecided, steps, match_steps)
        match_node = lax.select(is_match | is_undecided, state.node, match_node)
        is_affordable = steps <= lookup(task.settings.by_count, count)
        is_affordable &= (size < get_field(_SMALLEST_BEST)) | (
            steps <= lookup(task.settings.on_known_path, lax.clz(program_hash))
        )
        goes_on = (state.status == RUNNING) & is_promising & is_affordable
        status = jnp.where(goes_on, RUNNING, jnp.where(match_steps > 0, SOLVED, FAILED))
        own = Screening(size, program_hash, steps, match_steps, match_node, is_undecided)
        return state._replace(own=own), status, status == SOLVED


class Labeler:
    """Computes the labels that `ScreeningMatcher` reads."""

    def __init__(self, trie: OutputTrie) -> None:
        self._trie = trie
        min_counts = UNSOLVED - trie.reduce_maximum(np.maximum(UNSOLVED - trie.min_counts, 0))
        # The host would have to try an undecided run on every task below its node.
        self._min_counts = np.where(trie.count_tasks() > _MAX_UNDECIDED_TASKS, UNSOLVED, min_counts)

    def compute_labels(self, best_sizes: NDArray[np.int64]) -> NDArray[np.uint32]:
        """[node], from the size of each task's best program."""
        trie, savings = self._trie, np.where(best_sizes == CLOSED, 0, UNSOLVED - best_sizes)
        labels = trie.expand_labels(
            trie.reduce_maximum(best_sizes) << _LARGEST_BEST
            | UNSOLVED - trie.reduce_maximum(savings) << _SMALLEST_BEST
            | self._min_counts << _MIN_COUNT
        )
        ending_labels = labels[trie.terminal_nodes] | best_sizes.astype(np.uint32) << _ENDING_BEST
        np.maximum.at(labels, trie.terminal_nodes, ending_labels)
        return labels
