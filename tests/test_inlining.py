"""Inline sorts and matrix products give what XLA's own do."""

import itertools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxals import inlining, xla

SPECIAL_FLOATS = np.array([0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 1.5, -1.5], np.float32)


def assert_inline_and_equal(function, *arguments):
    jaxpr, _ = xla.trace(function, *arguments)
    assert xla.find_runtime_operation([*xla.list_equations(jaxpr)]) is None
    results = jax.jit(partial(xla.evaluate_jaxpr, jaxpr))(*arguments)
    for result, expected in zip(results, jax.tree.leaves(function(*arguments)), strict=True):
        assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
        assert np.asarray(result).tobytes() == np.asarray(expected).tobytes()


@pytest.mark.parametrize("length", range(1, 10))
def test_every_vector_of_bits_is_sorted(length):
    """A network that sorts all of those sorts everything."""
    bits = np.array([*itertools.product([0, 1], repeat=length)], np.int32)
    assert np.array_equal(inlining.sort([jnp.asarray(bits)], 1, 1)[0], np.sort(bits))


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("values", [SPECIAL_FLOATS, np.int8([-128, 0, 127]), [False, True]])
def test_sorts_are_stable_and_order_special_values(values, axis):
    keys = np.random.default_rng(axis).choice(values, (2, 3, 20, 5))

    def sort_all_ways(first, second):
        indices = lax.broadcasted_iota(np.int32, first.shape, axis)
        top = lax.top_k(first, 2, axis=axis) if first.dtype != bool else ()
        return jnp.sort(first, axis), lax.sort((first, second, indices), axis, num_keys=2), top

    assert_inline_and_equal(sort_all_ways, *keys)


@pytest.mark.parametrize("subscripts", ["i,i", "ij,j", "ji,jk->ki", "bij,jbk->bik", "i,j", "ij,ji"])
@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_products_of_small_integers_are_exact(subscripts, dtype):
    rng, sizes = np.random.default_rng(0), {"b": 2, "i": 3, "j": 4, "k": 5}
    names = subscripts.partition("->")[0].split(",")
    operands = [rng.integers(1, 9, [sizes[n] for n in name]).astype(dtype) for name in names]
    assert_inline_and_equal(partial(jnp.einsum, subscripts), *operands)


def test_operations_inside_control_flow_are_inline_too():
    def function(vector):
        body = partial(lax.cond, vector[0] > 0, jnp.sort, lambda x: x * (x @ x))
        return lax.fori_loop(0, 3, lambda _, x: body(-x), vector)

    assert_inline_and_equal(function, np.int32([3, 1, 2]))
