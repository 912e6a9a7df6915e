"""Mutations of whole programs. Each function is written for one program, and is vmapped.

A genome has a token in every cell. `reach` is the number of leading cells that its run read, and
mutations fall there, because a change further on would make no difference. `fresh` is a genome
drawn from the prior, which supplies new tokens.
"""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxals.engine.contexts import Context
from jaxals.priors.context import ContextPrior
from jaxals.priors.context_table import ContextTable
from jaxals.priors.interface import AnyPrior
from jaxals.priors.roles import TreeRoles
from jaxals.priors.sampling import compute_thresholds, select_token

_EXTENSION_PROBABILITY = 0.6  # that a removed or inserted stretch has one more cell
_RESTART_PROBABILITY = 1 / 256  # of a whole new genome, which keeps every program within reach
_MAX_CUT = 3  # of systematic mutation


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TokenTable:
    """What may stand in each cell, and how likely it is."""

    legal: ArrayLike  # [cell, token]
    thresholds: ArrayLike | ContextTable  # [cell, token]: the probability of earlier tokens
    tree_roles: TreeRoles | None = field(metadata={"static": True})

    @classmethod
    def create(cls, prior: AnyPrior, tree_roles: TreeRoles | None = None) -> "TokenTable":
        if isinstance(prior, ContextPrior):
            return cls(prior.language.legal, prior.create_sampling_table(False), tree_roles)
        thresholds = compute_thresholds(prior.token_probabilities).astype(np.float32)
        return cls(prior.language.legal, thresholds, None)

    def draw(self, key: Array, genome: Array, start: ArrayLike) -> Array:
        """A genome whose tokens from `start` on are drawn to follow those of `genome` before it."""
        cells, table = jnp.arange(len(genome), dtype=jnp.int32), self.thresholds
        if not isinstance(table, ContextTable):
            draws = jax.random.uniform(key, cells.shape, jnp.float32)
            return jax.vmap(select_token, (None, 0, 0))(table, cells, draws)
        tree, role_count = self.tree_roles, np.shape(table.row_starts)[1]

        def draw_token(context: Context, inputs: tuple[Array, ...]) -> tuple[Context, Array]:
            cell, own_token, (draw, role_bits) = inputs
            # Without a run, only a tree's roles are known. Any other role is drawn at random.
            role = tree.get_role(context.role_stack) if tree else role_bits % role_count
            row = table.locate(cell, context.history, role.astype(jnp.int32))
            token = jnp.where(cell < start, own_token, table.select_token(row, draw >> 1))
            return context.advance(tree, table, token), token

        bits = jax.random.bits(key, (len(genome), 2), jnp.uint32)
        return jax.lax.scan(draw_token, Context.create(tree, table), (cells, genome, bits))[1]

    def splice(self, genome: Array, start: Array, cut: Array, added: Array, fresh: Array) -> Array:
        """Replace `cut` cells from `start` on by `added` cells of `fresh`.

        `fresh` also fills the end, and any cell where the token that moves into it is not legal.
        """
        cells = jnp.arange(len(genome), dtype=jnp.int32)
        source = jnp.where(cells < start, cells, cells - added + cut)
        moved = genome[jnp.clip(source, 0, len(genome) - 1)]
        kept = (cells < start) | (cells >= start + added) & (source < len(genome))
        return jnp.where(kept & jnp.asarray(self.legal)[cells, moved], moved, fresh)


def mutate_randomly(
    tokens: TokenTable, genome: Array, reach: Array, key: Array, fresh_key: Array
) -> Array:
    """One splice of random lengths or, now and then, a whole new genome."""
    draws = jax.random.uniform(key, (4,), jnp.float32)
    start = (draws[0] * reach.astype(jnp.float32)).astype(jnp.int32)
    lengths = jnp.log1p(-draws[1:3]) / np.float32(np.log(_EXTENSION_PROBABILITY))
    cut, added = lengths.astype(jnp.int32)
    restarts = draws[3] < _RESTART_PROBABILITY
    fresh = tokens.draw(fresh_key, genome, jnp.where(restarts, 0, start))
    spliced = tokens.splice(genome, start, cut, jnp.where(cut + added == 0, 1, added), fresh)
    return jnp.where(restarts, fresh, spliced)


def mutate_systematically(
    tokens: TokenTable, genome: Array, reach: Array, index: Array, fresh_key: Array
) -> Array:
    """The splice with this index. The start varies fastest, then the cut, then what is added.

    What is added runs through all rows of tokens, shortest first.
    """
    base, cells = np.shape(tokens.legal)[1], np.arange(len(genome), dtype=np.int32)
    # The splices that cut nothing and add nothing are left out.
    rest, start = jnp.divmod(index + reach, reach)
    row, cut = jnp.divmod(rest, _MAX_CUT + 1)

    def take_digit(row: Array, _: None) -> tuple[Array, Array]:
        return jnp.maximum(row - 1, 0) // base, jnp.where(row > 0, (row - 1) % base, -1)

    _, word = jax.lax.scan(take_digit, row, length=len(genome))
    added, word = (word >= 0).sum(dtype=jnp.int32), jnp.roll(word, start)
    is_given = (word >= 0) & jnp.asarray(tokens.legal)[cells, word]
    fresh = jnp.where(is_given, word, tokens.draw(fresh_key, genome, start))
    return tokens.splice(genome, start, cut, added, fresh)
