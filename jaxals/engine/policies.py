"""Policies decide which children a lane has, and how long each may run.

A policy is a pytree, so that a new prior or phase compiles nothing. Its methods take one lane.
The children of a lane are ranked from 0, and those that it can afford come first.
"""

from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxals.bits import lookup
from jaxals.language import MAX_CELLS
from jaxals.machine import MAX_STEPS
from jaxals.priors.context_table import ContextTable
from jaxals.priors.sampling import ThresholdTable
from jaxals.priors.tables import FRACTION_BITS, RankedTokens

_MANTISSAS = np.ceil(2.0 ** (30 + np.arange(1024) / 1024)).astype(np.int32)
_THREEFRY_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)


Row = Any  # an index into the table of an address prior, or a `ContextRow`


class Policy(Protocol):
    @property
    def table(self) -> Any: ...

    def count_children(self, row: Row, tag: Array) -> Array:
        """How many legal children a lane has at this row of the tables, affordable or not."""

    def can_afford(
        self, row: Row, rank: Array, tag: Array, min_total_steps: Array, phase: Array
    ) -> Array | bool:
        """False only if neither this child's budget nor a later one's covers `min_total_steps`."""

    def get_child(self, row: Row, rank: Array, tag: Array) -> tuple[Array, Array]:
        """The token and the tag of the child with this rank."""

    def get_budget(self, tag: Array, phase: Array, phases_back: ArrayLike = 0) -> Array:
        """The steps that a lane may take, `phases_back` phases before `phase`."""


def split_budget(code_length: Array, phase: Array) -> tuple[Array, Array]:
    """2^(phase - code_length) as a mantissa and a right shift, for a fixed-point code length.

    It is all integers, so every device agrees. Rounding errs upward, by a few parts in a million,
    so that no program is ever short of time.
    """
    log_budget = (phase << FRACTION_BITS) - code_length + 2
    coarse = lookup(_MANTISSAS, log_budget >> 10 & 1023)
    fine = (log_budget & 1023) * 45426 >> 11  # 45426 = 2^16 ln 2, the slope of the exponential
    return coarse + ((coarse >> 15) * fine >> 10), 30 - (log_budget >> FRACTION_BITS)


def scale_budget(budget: tuple[Array, Array], halvings: ArrayLike) -> Array:
    """floor(budget / 2^halvings). Values past 2^30 only stay past 2^30."""
    return budget[0] >> lax.max(budget[1] + halvings, np.int32(0))


class LevinPolicy(NamedTuple):
    """Forks a lane into every token that its budget can pay for. The tag is the code length."""

    table: RankedTokens | ContextTable

    def count_children(self, row: Row, tag: Array) -> Array:
        return self.table.count_tokens(row)

    def can_afford(
        self, row: Row, rank: Array, tag: Array, min_total_steps: Array, phase: Array
    ) -> Array:
        return self.table.get_entry(row, rank)[1] <= self.get_spare_bits(
            tag, min_total_steps, phase
        )

    def get_spare_bits(self, tag: Array, min_total_steps: Array, phase: Array) -> Array:
        """At least the highest cost of a token that leaves a budget of `min_total_steps`."""
        # A float's bits are a piecewise linear log2 that is never too high.
        float_bits = lax.bitcast_convert_type(min_total_steps.astype(jnp.float32), jnp.int32)
        log_steps = (float_bits >> (23 - FRACTION_BITS)) - (127 << FRACTION_BITS)
        return (phase << FRACTION_BITS) - tag - log_steps + 8

    def get_child(self, row: Row, rank: Array, tag: Array) -> tuple[Array, Array]:
        token, cost = self.table.get_entry(row, rank)
        return token, tag + cost

    def get_budget(self, tag: Array, phase: Array, phases_back: ArrayLike = 0) -> Array:
        return scale_budget(split_budget(tag, phase), phases_back)


class CensusPolicy(NamedTuple):
    """Forks a lane into every legal token, and lets each run up to the step cap."""

    table: RankedTokens

    def count_children(self, row: Row, tag: Array) -> Array:
        return self.table.count_tokens(row)

    def can_afford(self, *_: Any) -> bool:
        return True

    def get_child(self, row: Row, rank: Array, tag: Array) -> tuple[Array, Array]:
        return self.table.get_entry(row, rank)[0], tag

    def get_budget(self, tag: Array, phase: Array, phases_back: ArrayLike = 0) -> Array:
        return jnp.int32(MAX_STEPS)


class SamplingPolicy(NamedTuple):
    """One random child per fork, and a random budget.

    The root has one child per run, and a run's tag is its index, from 1. A draw depends only on
    the key, the run and the cell, and so not on how runs are scheduled.
    """

    table: ThresholdTable | ContextTable
    key: ArrayLike  # uint32 [2]
    run_count: ArrayLike
    min_steps: ArrayLike

    def count_children(self, row: Row, tag: Array) -> Array:
        has_tokens = self.table.count_tokens(row) > 0
        return jnp.where(has_tokens, jnp.where(tag == 0, self.run_count, 1), 0)

    def can_afford(self, *_: Any) -> bool:
        return True

    def get_child(self, row: Row, rank: Array, tag: Array) -> tuple[Array, Array]:
        tag = jnp.where(tag == 0, rank + 1, tag)
        return self.table.select_token(
            row, self._draw_bits(tag, self.table.get_cell(row)) >> 1
        ), tag

    def get_budget(self, tag: Array, phase: Array, phases_back: ArrayLike = 0) -> Array:
        doublings = lax.clz(self._draw_bits(tag, MAX_CELLS)).astype(jnp.int32)
        return jnp.asarray(self.min_steps) << jnp.minimum(doublings, lax.clz(self.min_steps) - 1)

    def _draw_bits(self, tag: Array, cell: ArrayLike) -> Array:
        return hash_counter(self.key, ((tag - 1) * 2 * MAX_CELLS + cell).astype(jnp.uint32))


def hash_counter(key: ArrayLike, counter: Array) -> Array:
    """The first word of Threefry-2x32, as in `jax.random.fold_in`.

    On a CPU, JAX compiles its own version to a loop over arrays, which is several times slower.
    """
    keys = [*lax.unstack(jnp.asarray(key))]
    keys.append(keys[0] ^ keys[1] ^ np.uint32(0x1BD11BDA))
    low, high = keys[0], counter + keys[1]
    for group in range(1, 6):
        for rotation in _THREEFRY_ROTATIONS[1 - group % 2]:
            low = low + high
            high = low ^ (high << rotation | high >> 32 - rotation)
        low, high = low + keys[group % 3], high + keys[(group + 1) % 3] + group
    return low
