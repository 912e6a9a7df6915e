"""`parse` is the inverse of `format` for any template, and a grammar goes to other processes."""

import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor

import jax.numpy as jnp
import numpy as np
import pytest

import jaxals
from jaxals import Constant, Grammar, Operator
from jaxals.machines import Sygus
from tests.conftest import ROOT

FAULTS = ROOT / "tests" / "faults"


def create_grammar(binary, unary):
    leaves = ["x", "x1", -1, Constant("a, b", 2)]
    operators = Operator("f", jnp.add, template=binary), Operator("g", jnp.negative, template=unary)
    return Grammar({"I": (int, [*leaves, operators[0]("I", "I"), operators[1]("I")])})


def assert_round_trip(grammar, size, is_ambiguous=False):
    for tree in np.asarray(jaxals.all_programs(grammar, size)):
        parsed = grammar.parse(text := grammar.format(tree))
        assert grammar.format(parsed) == text
        assert is_ambiguous or parsed[:size].tolist() == tree.tolist()


@pytest.mark.parametrize(
    ("binary", "unary", "is_ambiguous"),
    [
        ("add({0}, {1})", "neg({0})", False),
        ("({0}+{1})", "[-{0}]", False),
        ("{0}.add({1})", "{0}.neg()", False),
        ("{0} {1} +", "{0} ~", False),
        (r"\frac{{0}}{{1}}", "|{0}|", False),
        (":-( {0} ? {1}", '"{0}"', False),
        ("{0} + {1}", "-{0}", True),
        ("{0}{1}", "{0}'", True),
    ],
)
def test_any_template_is_parsed(binary, unary, is_ambiguous):
    for size in range(1, 6):
        assert_round_trip(create_grammar(binary, unary), size, is_ambiguous)


def test_white_space_around_punctuation_is_free():
    grammar = create_grammar("add({0}, {1})", "neg({0})")
    assert grammar.format(grammar.parse("add (x1,neg( x )\n)")) == "add(x1, neg(x))"
    assert grammar.format(grammar.parse("add(x, ?)")) == "add(x, ?)"
    with pytest.raises(jaxals.InputError, match="'x2' is not in the grammar"):
        grammar.parse("add(x, x2)")


@pytest.mark.parametrize(("name", "text"), [("brace", "(|g{0}| x)"), ("question", "(+ ? |a b|)")])
def test_sygus_names_are_not_template_syntax(name, text):
    grammar = Sygus.read(FAULTS / f"{name}.sl").machine
    assert grammar.compute_outputs(text, {"x": [2], "?": [1], "|a b|": [3], "|x;y|": [0]})[0] == 4
    assert_round_trip(grammar, 5)


def test_grammars_go_to_a_spawned_process():
    offset = 3
    shift = Operator("shift", lambda a: a + offset, is_defined=lambda a: a > 0)
    grammar = Grammar({"I": (int, ["x", shift("I"), Operator("+", jnp.add)("I", "I")])})
    assert grammar.compute_outputs("(shift x)", {"x": [1]})[0] == 4
    sygus = Sygus.read(FAULTS / "nested-ite.sl")
    task = sygus.task()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        outputs = pool.submit(grammar.compute_outputs, "(+ x (shift x))", {"x": [1, 0]}).result()
        assert (pool.submit(sygus.task).result().outputs == task.outputs).all()
    assert [array.tolist() for array in outputs] == [[5, 0], [True, False]]
    assert pickle.loads(pickle.dumps(sygus)).machine.language == sygus.machine.language
