"""How a lane is stored: as one row of 32-bit words."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.typing import NDArray

from jaxals.bits import Packed
from jaxals.engine.contexts import Context
from jaxals.engine.rules import Rules, split_state
from jaxals.language import Language
from jaxals.machine import State


class Lane(NamedTuple):
    program: Any  # packed, with token + 1 in each field, so that 0 is an open cell
    state: State
    context: Any  # a `Context` under a context prior, and else empty
    tag: Any  # the policy's own word: a code length, or the index of a sample
    steps: Any
    min_total_steps: Any  # a lower bound on the steps of the whole run, which never falls


def get_program_fields(language: Language) -> Packed:
    bits = language.tokens.bit_length()
    exact = Packed(language.cells, bits)
    # Fields of a power-of-two width are found without a division.
    rounded = Packed(language.cells, 1 << (bits - 1).bit_length())
    return rounded if rounded.words == exact.words else exact


def convert_to_words(leaf: Array) -> Array:
    """The bits of one lane's leaf, as uint32 of any shape."""
    if leaf.dtype == bool:
        leaf = leaf.astype(jnp.uint8)
    if leaf.dtype.itemsize < 4:
        return leaf.view(f"uint{8 * leaf.dtype.itemsize}").astype(jnp.uint32)
    return leaf if leaf.dtype == np.uint32 else lax.bitcast_convert_type(leaf, jnp.uint32)


def encode_row(*parts: Any) -> Array:
    """The words of all the leaves of `parts`, in order."""
    return lax.concatenate([convert_to_words(leaf).ravel() for leaf in jax.tree.leaves(parts)], 0)


@dataclass(frozen=True)
class LaneLayout:
    """The shapes of one lane, which turn rows back into lanes on the device or the host."""

    program_fields: Packed
    structure: Any
    leaves: tuple[jax.ShapeDtypeStruct, ...]
    word_count: int

    def decode_row(self, row: Array) -> Lane:
        """On the device: the lane at the start of one row, with its short vectors split."""
        leaves, start = [], 0
        for leaf in self.leaves:
            words = lax.slice(row, (start,), (start + _count_words(leaf),))
            start += len(words)
            words = lax.reshape(words, (*leaf.shape, *[2] * (leaf.dtype.itemsize > 4)))
            if leaf.dtype.itemsize < 4:
                words = words.astype(f"uint{8 * leaf.dtype.itemsize}")
            is_bool = leaf.dtype == bool
            leaves.append(words != 0 if is_bool else lax.bitcast_convert_type(words, leaf.dtype))
        return split_state(jax.tree.unflatten(self.structure, leaves))

    def decode_rows(self, rows: NDArray[np.uint32]) -> Lane:
        """On the host: the lanes of [row, word], with the rows on the first axis."""
        leaves, start = [], 0
        for leaf in self.leaves:
            words = np.ascontiguousarray(rows[:, start : start + _count_words(leaf)])
            start += words.shape[1]
            if leaf.dtype.itemsize < 4:
                words = words.astype(f"uint{8 * leaf.dtype.itemsize}")
            leaves.append(words.view(leaf.dtype).reshape(len(rows), *leaf.shape))
        return jax.tree.unflatten(self.structure, leaves)


@lru_cache(maxsize=256)
def get_lane_layout(rules: Rules, has_context: bool = False) -> LaneLayout:
    fields, integer = get_program_fields(rules.language), jax.ShapeDtypeStruct((), np.int32)
    program = jax.ShapeDtypeStruct((fields.words,), np.uint32)
    example = Context.create(rules.tree_roles) if has_context else ()
    context = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct((), leaf.dtype), example)
    leaves, structure = jax.tree.flatten(Lane(program, rules.state_type, context, *[integer] * 3))
    return LaneLayout(fields, structure, tuple(leaves), sum(map(_count_words, leaves)))


def _count_words(leaf: jax.ShapeDtypeStruct) -> int:
    return math.prod(leaf.shape) * max(1, leaf.dtype.itemsize // 4)
