"""The children of one parent in blocks, for a machine that can screen many tokens at once.

Nearly all children in a search neither solve the task nor can afford children of their own. Vector
instructions find and charge those, and only the others run one at a time. No result changes.

Such a machine has a method `screen_tokens(state, program, tokens, task)`, for a state at an open
cell. It returns one count of instructions, each of which costs one step, and an integer per token:
`steps_needed` if that many instructions lead to the next open cell, 0 if the last one fails the
run, and a negative number in any other case.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxals.engine.family import Family, Sums, Traversal, Visit, add_to_top, write_row
from jaxals.engine.interpreter import TokenArray
from jaxals.engine.kernel import WIDE_PHASE_COUNT
from jaxals.engine.policies import LevinPolicy
from jaxals.priors.tables import FRACTION_BITS

_BLOCK_SIZE = 32  # A set of children is the bits of one word.
_COUNT_SHIFT = 26  # One word holds the sum of a block's charges, and above it their count.
_MAX_BUDGET = 2**_COUNT_SHIFT // _BLOCK_SIZE - 1


class _Entries(NamedTuple):
    """Consecutive entries of a table, which a policy reads in place of that table."""

    tokens: Array
    costs: Array

    def get_entry(self, *_: Any) -> "_Entries":
        return self


class _Block(NamedTuple):
    first_rank: Array
    budgets: Array
    instruction_count: Array
    min_total_steps: Array
    child_mask: Array
    scalar_mask: Array  # the children that must run one at a time


class BlockFamily(Family):
    """A `Family` whose groups are blocks of consecutive ranks."""

    def _run_group(self, start: Visit) -> Visit:
        block = self._screen_block(start)

        def has_scalar_child(carry: tuple[Array, Visit]) -> Array:
            return (carry[0] != 0) & (carry[1].free_rows > 0)

        def run_scalar_child(carry: tuple[Array, Visit]) -> tuple[Array, Visit]:
            mask, visit = carry
            rank = block.first_rank + lax.population_count(~mask & mask - 1).astype(np.int32)
            return mask & mask - 1, self._run_scalar_child(visit._replace(rank=rank))

        # The visit learns from its program whether a child has filled the last cell.
        cell = self.traversal.kernel.config.rules.get_cell(self.parent.state).astype(np.uint32)
        program = TokenArray(write_row(cell, start.program.tokens, jnp.int32(0)))
        carry = block.scalar_mask, start._replace(program=program)
        _, visit = lax.while_loop(has_scalar_child, run_scalar_child, carry)

        end = start.rank + lax.population_count(block.child_mask).astype(np.int32)
        end = lax.select(visit.free_rows > 0, end, visit.rank)
        below_end = (np.uint32(1) << (end - block.first_rank).astype(np.uint32)) - 1
        mask = block.child_mask & ~block.scalar_mask & below_end
        # The visit counts each child's first instruction.
        instructions = (block.instruction_count - 1).astype(np.uint32) * lax.population_count(mask)
        counters = visit.descent.counters
        counters = counters._replace(instructions=counters.instructions + instructions)
        visit = visit._replace(rank=end, descent=visit.descent._replace(counters=counters))
        return add_to_top(visit, [self._charge(block, mask, n) for n in range(WIDE_PHASE_COUNT)])

    def _screen_block(self, visit: Visit) -> _Block:
        (kernel, _, least_cost, phases_dropped), parent = self.traversal, self.parent
        rules, phase = kernel.config.rules, kernel.arguments.phase
        first_rank, *columns = kernel.policy.table.get_block(self.row, visit.rank, _BLOCK_SIZE)
        policy: Any = LevinPolicy(_Entries(*columns))  # type: ignore[arg-type]
        ranks = first_rank + lax.iota(np.int32, _BLOCK_SIZE)
        tokens, tags = policy.get_child(self.row, ranks, parent.tag)
        budgets = lax.optimization_barrier(policy.get_budget(tags, phase, phases_dropped))
        screened = rules.screen_tokens(
            parent.state, visit.program.tokens, tokens, kernel.interpreter.task
        )
        instruction_count, steps_needed = lax.optimization_barrier(screened)
        total = lax.max(parent.min_total_steps, parent.steps + instruction_count + steps_needed)

        # A grandchild's budget is at most this fraction of the child's, with room for rounding.
        fraction = 1.001 * jnp.exp2(least_cost.astype(np.float32) / -(2**FRACTION_BITS))
        can_fork = total.astype(np.float32) <= fraction * (budgets + 1).astype(np.float32)
        is_scalar = can_fork | (steps_needed < 0) | (budgets > _MAX_BUDGET)
        # Until one budget is known to be short, any child may be the first that shows it.
        all_scalar = visit.descent.counters.min_unmet_steps > kernel.step_cap
        is_running = self.own_token >= 0
        is_affordable = policy.can_afford(
            self.row, ranks, parent.tag, parent.min_total_steps, phase - phases_dropped
        )
        is_child = (visit.rank <= ranks) & (ranks < self.end) & (is_affordable | is_running)
        child_mask = _pack_bits(is_child)
        scalar_mask = lax.select(all_scalar | is_running, ~np.uint32(0), _pack_bits(is_scalar))
        masks = child_mask, child_mask & scalar_mask
        return _Block(first_rank, budgets, instruction_count, total, *masks)

    def _run_scalar_child(self, visit: Visit) -> Visit:
        (kernel, _, least_cost, phases_dropped), parent = self.traversal, self.parent
        token, tag = kernel.get_child(parent, self.row, self.own_token, visit.rank)
        limits = [kernel.get_limit(tag, phases_dropped + n) for n in range(WIDE_PHASE_COUNT)]
        fork_limit = kernel.get_limit(tag + least_cost, phases_dropped)
        visit, cost = self._run_child(visit, token, tag, limits[0], fork_limit)

        def charge_phase(limit: Array) -> Sums:
            is_tried, limit = kernel.get_chargeable_limit(parent, limit)
            count = self.count_new(is_tried.astype(np.int32))
            return kernel.charge_steps(parent, cost, limit), np.uint32(0), count

        return add_to_top(visit, [*map(charge_phase, limits)])

    def _charge(self, block: _Block, mask: Array, phases_back: int) -> Sums:
        """`Kernel.charge_steps`, added over the children in `mask`."""
        parent = self.parent
        limits = lax.min(block.budgets >> phases_back, self.traversal.kernel.step_cap)
        is_tried = (_create_bits() & mask != 0) & (parent.min_total_steps <= limits)
        is_covered = block.min_total_steps <= limits
        charges = jnp.where(is_covered, block.instruction_count, limits - parent.steps)
        words = jnp.where(is_tried, charges + 2**_COUNT_SHIFT, 0).astype(np.uint32)
        total = words.sum(dtype=np.uint32)
        return total & 2**_COUNT_SHIFT - 1, np.uint32(0), total >> _COUNT_SHIFT


def choose_family_type(traversal: Traversal) -> type[Family]:
    """Blocks need solutions that are not graded."""
    config = traversal.kernel.config
    is_supported = traversal.has_groups and not config.is_graded
    return BlockFamily if is_supported and config.rules.screen_tokens else Family


def _create_bits() -> Array:
    return np.uint32(1) << lax.iota(np.uint32, _BLOCK_SIZE)


def _pack_bits(flags: Array) -> Array:
    return lax.reduce_or(jnp.where(flags, _create_bits(), np.uint32(0)), [0])
