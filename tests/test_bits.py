from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxals.bits import Packed
from jaxals.engine.lanes import Lane, LaneLayout, encode_row


@pytest.mark.parametrize(("length", "bits"), [(1, 1), (70, 1), (16, 3), (9, 7), (3, 31)])
def test_packed_fields_behave_like_a_list(length, bits):
    packed, random, plain = Packed(length, bits), np.random.default_rng(0), [0] * length
    words, write = packed.zeros(), jax.jit(packed.set)
    for index, value in random.integers(0, [length, 2**bits], (60, 2)).tolist():
        words, plain[index] = write(words, index, value), value
    assert jax.vmap(partial(packed.get, words))(jnp.arange(length)).tolist() == plain
    assert packed.unpack(words).tolist() == plain
    assert np.array_equal(packed.pack(np.array(plain)), words)


@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "uint16", "float16", "float32", "int64", "float64"]
)
def test_states_of_any_type_survive_the_stack(dtype):
    values = (np.random.default_rng(0).normal(size=(5, 2, 3)) * 100).astype(int).astype(dtype)
    with jax.enable_x64(True):
        counts = jnp.arange(5, dtype=jnp.int32)
        lanes = Lane((), jnp.asarray(values), (), counts, counts, counts)
        rows, (leaves, structure) = jax.vmap(encode_row)(lanes), jax.tree.flatten(lanes)
        types = tuple(jax.ShapeDtypeStruct(leaf.shape[1:], leaf.dtype) for leaf in leaves)
        layout = LaneLayout(Packed(1, 1), structure, types, rows.shape[1])
        for decoded in jax.vmap(layout.decode_row)(rows), layout.decode_rows(np.asarray(rows)):
            assert decoded.state.dtype == dtype
            assert np.array_equal(decoded.state, values)
            assert np.array_equal(decoded.min_total_steps, counts)
