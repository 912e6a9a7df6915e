"""Arrays of trees: their enumeration, and their outputs under every transformation."""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxals
from experiments.benchmark import tree_outputs
from jaxals import OPEN, Constant, Grammar, InputError, Operator
from jaxals.grammar.batch import BatchEvaluator
from jaxals.machines import MazeMachine
from jaxals.operators import CORE_OPERATORS
from tests.reference.grammar import list_trees
from tests.test_grammar import GRAMMAR, INPUTS, PRODUCTIONS

TOTAL_PRODUCTIONS = [(owner, "+" if name == "mod" else name, n) for owner, name, n in PRODUCTIONS]
DIVIDE = Operator("/", jnp.divide, is_defined=lambda _, divisor: divisor != 0)
OPERATORS = [Operator("*", jnp.multiply)("E", "E"), DIVIDE("E", "E"), Operator("sin", jnp.sin)("E")]
REALS = Grammar(
    {
        "E": (np.float32, ["x", "y", 0.0, *OPERATORS, CORE_OPERATORS["ite"]("B", "E", "E")]),
        "B": (bool, [Operator("=", jnp.equal)("E", "E")]),
    },
    max_length=8,
)


def pad_trees(trees, length):
    return np.array([[*tree, *[OPEN] * (length - len(tree))] for tree in trees], np.int32)


def compute_in_lockstep(programs, inputs):
    columns = [np.array(inputs[name], np.int32) for name in "xy"]
    return BatchEvaluator(GRAMMAR.table, is_cpu=False).compute_outputs(programs, columns)


@pytest.mark.parametrize(
    "compute",
    [
        GRAMMAR.compute_outputs,
        lambda programs, inputs: jax.jit(GRAMMAR.compute_outputs)(programs, inputs),
        lambda programs, inputs: jax.vmap(GRAMMAR.compute_outputs, (0, None))(programs, inputs),
        compute_in_lockstep,
    ],
    ids=["direct", "jit", "vmap", "lockstep"],
)
def test_every_row_has_the_reference_values_or_is_undefined(compute):
    trees = list_trees(TOTAL_PRODUCTIONS, INPUTS, 7)
    expected = dict(list_trees(PRODUCTIONS, INPUTS, 7))
    generator = np.random.default_rng(0)
    mutants = pad_trees([tokens for tokens, _ in trees], 7).repeat(4, axis=0)
    cells = generator.integers(7, size=len(mutants))
    mutants[np.arange(len(mutants)), cells] = generator.integers(-2, 9, len(mutants))
    programs = np.vstack([pad_trees(expected, 7), mutants])
    with jax.numpy_dtype_promotion("strict"):
        values, is_defined = map(np.asarray, compute(programs, INPUTS))
    well_formed = {tokens for tokens, _ in trees}
    for row, row_values, flags in zip(programs.tolist(), values, is_defined, strict=True):
        tree = next((tuple(row[:n]) for n in range(8) if tuple(row[:n]) in well_formed), None)
        if tree is None or not all(OPEN <= token < 7 for token in row):
            assert not flags.any() and not row_values.any(), row
        else:
            assert flags.all() == (tree in expected), row
            assert tree not in expected or tuple(row_values) == expected[tree], row


def test_float_trees_agree_with_numpy():
    arities = tree_outputs.FUNCTION_SETS["transcendental"]
    trees = tree_outputs.draw_trees(arities, 3000, 15)
    inputs = dict(zip("xyz", np.random.default_rng(0).uniform(1, 2, (3, 100)), strict=True))
    inputs = {name: column.astype(np.float32) for name, column in inputs.items()}
    values, _ = tree_outputs.create_grammar(arities).compute_outputs(trees, inputs)
    assert tree_outputs.measure_agreement(arities, trees, inputs, np.asarray(values)) > 0.998
    assert tree_outputs.measure_agreement(arities, trees, inputs, np.roll(values, 1, 0)) < 0.5


def test_derivatives_and_vmap_over_inputs():
    texts = "(* x (sin y))", "(/ y x)", "(* x x)"
    programs = np.array([*map(REALS.parse, texts), [3, 0, *[OPEN] * 6]])
    x, y = np.array([0.0, 2.0], np.float32), np.array([1.0, 3.0], np.float32)

    @jax.jit
    def compute_totals(x):
        values, is_defined = REALS.compute_outputs(programs, {"x": x, "y": y})
        return jnp.where(is_defined, values, 0).sum(axis=1)

    expected = [np.sin(y), [0, -0.75], 2 * x, [0, 0]]
    np.testing.assert_allclose(jax.jit(jax.jacrev(compute_totals))(x), expected, rtol=1e-6)
    totals = jax.vmap(compute_totals)(np.stack([x, 2 * x]))
    np.testing.assert_allclose(totals, [compute_totals(x), compute_totals(2 * x)], rtol=1e-6)
    assert np.isnan(REALS.compute_outputs(programs, {"x": x, "y": y})[0][3]).all()


def test_a_sort_has_values_and_derivatives():
    vector = jax.ShapeDtypeStruct((3,), np.float32)
    grammar = Grammar({"V": (vector, ["v", Operator("sort", jnp.sort)("V")])}, max_length=2)

    def sum_minima(rows):
        return grammar.compute_outputs([[1, 0]], {"v": rows})[0][..., 0].sum()

    rows = np.array([[3, 1, 2], [5, 6, 4]], np.float32)
    assert sum_minima(rows) == 5
    assert jax.jit(jax.grad(sum_minima))(rows).tolist() == [[0, 1, 0], [0, 0, 1]]


def test_batches_have_any_shape_and_values_any_type():
    pair = {"low": np.uint64, "items": jax.ShapeDtypeStruct((2,), np.int8)}
    flip = Operator("flip", lambda v: {"low": ~v["low"], "items": v["items"][::-1]})
    grammar = Grammar({"V": (pair, [Constant("c", {"low": 1, "items": [1, -2]}), flip("V")])})
    values, is_defined = grammar.compute_outputs([[[0, 0]], [[1, 0]]], {})
    assert values["low"].tolist() == [[[1]], [[2**64 - 2]]] and is_defined.shape == (2, 1, 1)
    assert values["items"][:, 0, 0].tolist() == [[1, -2], [-2, 1]]
    with pytest.raises(InputError, match="jax_enable_x64"):
        jax.jit(grammar.compute_outputs)(np.zeros((2, 2), np.int32), {})
    assert GRAMMAR.compute_outputs(np.zeros((0, 7), int), INPUTS)[0].shape == (0, 5)


def test_tokens_after_a_complete_tree_are_ignored_everywhere():
    program = np.array([3, 0, 1, 2, 5, OPEN, 0])
    values, is_defined = GRAMMAR.compute_outputs(program, INPUTS)
    assert GRAMMAR.format(program) == "(+ x y)" and is_defined.all()
    assert values.tolist() == np.add(INPUTS["x"], INPUTS["y"]).tolist()
    assert jaxals.evaluate(GRAMMAR, GRAMMAR.task(INPUTS, values), program).solved
    for malformed in [3, 0, OPEN, 1], [6, 0, 1], [3, 0]:
        with pytest.raises(InputError, match="complete tree"):
            GRAMMAR.compute_outputs(malformed, INPUTS)


def test_traced_inputs_are_never_narrowed():
    with pytest.raises(InputError, match="traced array of float32"):
        jax.jit(lambda x: GRAMMAR.compute_outputs("x", {"x": x, "y": x}))(np.ones(2, np.float32))


def test_all_trees_of_a_size_are_listed_in_order_and_by_range():
    trees = sorted(tokens for tokens, _ in list_trees(TOTAL_PRODUCTIONS, INPUTS, 7))
    for size in range(1, 8):
        expected = [list(tokens) for tokens in trees if len(tokens) == size]
        assert jaxals.all_programs(GRAMMAR, size).tolist() == expected
        assert GRAMMAR.count_trees(size) == len(expected)
    for start, stop in np.sort(np.random.default_rng(0).integers(len(expected) + 99, size=(20, 2))):
        assert jaxals.all_programs(GRAMMAR, 7, start, stop).tolist() == expected[start:stop]


def test_ranges_lie_beyond_64_bits():
    grammar = Grammar({"I": (int, ["x", "y", Operator("+", jnp.add)("I", "I")])})
    count = 2**32 * math.comb(62, 31) // 32
    assert grammar.count_trees(63) == count > 2**64
    assert jaxals.all_programs(grammar, 63, count - 1).tolist() == [[2] * 31 + [1] * 32]
    # The trees that start with (+ x ...) come first, in the order of their second argument.
    trees, subtrees = (jaxals.all_programs(grammar, n, 2**70, 2**70 + 99) for n in (63, 61))
    assert trees.tolist() == [[2, 0, *tokens] for tokens in subtrees.tolist()]
    assert all(first < second for first, second in itertools.pairwise(trees.tolist()))
    with pytest.raises(InputError, match="pass start and stop"):
        jaxals.all_programs(grammar, 63)
    with pytest.raises(InputError, match="stop must be"):
        jaxals.all_programs(grammar, 63, 5, 4)


def test_other_machines_are_listed_by_range():
    programs = jaxals.all_programs(MazeMachine(3), 3).tolist()
    assert jaxals.all_programs(MazeMachine(3), 3, 37, 999).tolist() == programs[37:999]
    count = MazeMachine(16).count_programs()
    last_tokens = [np.flatnonzero(row)[-1] for row in MazeMachine(16).language.legal]
    assert jaxals.all_programs(MazeMachine(16), 16, count - 1).tolist() == [last_tokens]
