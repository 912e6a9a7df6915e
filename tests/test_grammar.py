"""Grammars as machines: types, text, conformance, and the searches and learners on top."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxals
from jaxals import Constant, Grammar, InputError, MachineError, Operator
from jaxals.operators import BIT_VECTOR_OPERATORS, CORE_OPERATORS, INTEGER_OPERATORS
from tests.reference.grammar import list_trees, rank_solutions

ADD, MOD, LESS_EQUAL = (INTEGER_OPERATORS[name] for name in ("+", "mod", "<="))
TERMS = ["x", "y", 1, ADD("I", "I"), MOD("I", "I"), CORE_OPERATORS["ite"]("B", "I", "I")]
GRAMMAR = Grammar({"I": (np.int32, TERMS), "B": (bool, [LESS_EQUAL("I", "I")])}, max_length=7)
PRODUCTIONS = [
    *((0, leaf, ()) for leaf in ("x", "y", 1)),
    *((0, name, (0, 0)) for name in ("+", "mod")),
    (0, "ite", (1, 0, 0)),
    (1, "<=", (0, 0)),
]
INPUTS = {"x": [3, -4, 7, 0, 9], "y": [5, 2, -3, 6, 4]}
MAXIMA, SUMS = (5, 2, 7, 6, 9), (9, -1, 5, 7, 14)
MAXIMUM = "(ite (<= x y) y x)"


def rank_reference_solutions(outputs):
    return rank_solutions(PRODUCTIONS, [1] * 7, list_trees(PRODUCTIONS, INPUTS, 7), outputs)


def test_the_machine_conforms():
    task = GRAMMAR.task(INPUTS, MAXIMA)
    assert jaxals.check_machine(GRAMMAR, task, programs=[MAXIMUM], length=8).solved >= 1


def test_top_k_and_census_agree_with_brute_force():
    task, expected = GRAMMAR.task(INPUTS, SUMS), rank_reference_solutions(SUMS)
    solutions = jaxals.search(GRAMMAR, task, top_k=8).solutions
    assert [tuple(each.program[: each.steps]) for each in solutions] == [t for _, t in expected[:8]]
    assert jaxals.census(GRAMMAR, task, max_steps=7).solutions == len(expected)


def test_programs_are_counted():
    total = [(owner, "+" if symbol == "mod" else symbol, n) for owner, symbol, n in PRODUCTIONS]
    assert GRAMMAR.count_programs() == len(list_trees(total, INPUTS, 7))


def test_multi_task_search_agrees_with_brute_force():
    tasks = [GRAMMAR.task(INPUTS, outputs) for outputs in (MAXIMA, SUMS)]
    results = jaxals.search_multi_task(GRAMMAR, tasks)
    for result, outputs in zip(results, (MAXIMA, SUMS), strict=True):
        assert tuple(result.program[: result.steps]) == rank_reference_solutions(outputs)[0][1]
    other = GRAMMAR.task({"x": INPUTS["y"], "y": INPUTS["x"]}, SUMS)
    with pytest.raises(InputError, match="different inputs"):
        jaxals.search_multi_task(GRAMMAR, [tasks[0], other])


def test_learned_priors_are_searched_top_down():
    task = GRAMMAR.task(INPUTS, MAXIMA)
    uniform = jaxals.search(GRAMMAR, task, method="top-down")
    for start in None, jaxals.ContextPrior.uniform(GRAMMAR):
        prior = jaxals.learn(GRAMMAR, [task], start, gamma=0.5).prior
        result = jaxals.search(GRAMMAR, task, prior)
        assert result.text == MAXIMUM and result.kt < uniform.kt - 3
        with pytest.raises(InputError, match="same in every cell"):
            jaxals.search(GRAMMAR, task, prior, method="bottom-up")


def test_sampling_rewards_and_undefined_values():
    task = GRAMMAR.task(INPUTS, np.add(INPUTS["x"], 1))
    assert jaxals.sample(GRAMMAR, task, runs=2000, keep=1).samples[0].text.count("+")
    # The second tree has the right values, but divides by x = 0 on one example.
    texts = "(+ x 1)", "(+ (mod 1 1) (+ x 1))", "(+ (mod x x) (+ x 1))", "y"
    outcomes = jaxals.evaluate(GRAMMAR, task, np.array([*map(GRAMMAR.parse, texts)]))
    assert outcomes.solved.tolist() == [True, True, False, False]
    assert outcomes.reward.tolist() == pytest.approx([1, 1, 0.8, 0])
    assert GRAMMAR.compute_outputs(texts[2], INPUTS)[1].tolist() == [x != 0 for x in INPUTS["x"]]


@pytest.mark.parametrize("method", ["top-down", "bottom-up"])
def test_64_bit_values_need_no_x64_setting(method):
    productions = ["x", Constant("top", 2**63), BIT_VECTOR_OPERATORS["bvadd"]("W", "W")]
    grammar, xs = Grammar({"W": (np.uint64, productions)}, max_length=8), [2**64 - 1, 2**40, 3]
    outputs = [(2 * x + 2**63) % 2**64 for x in xs]
    result = jaxals.search(grammar, grammar.task({"x": xs}, outputs), method=method)
    assert result.text == "(bvadd x (bvadd x top))"
    assert grammar.compute_outputs(result.program, {"x": xs})[0].tolist() == outputs
    assert not jax.enable_x64.value


@pytest.mark.parametrize("method", ["top-down", "bottom-up"])
def test_values_may_be_pytrees_of_arrays_and_floats(method):
    vector = {"items": jax.ShapeDtypeStruct((3,), np.float32), "flag": bool}
    scale = Operator("scale", lambda v, k: {"items": v["items"] * k, "flag": ~v["flag"]})
    largest = Operator("max", lambda v: v["items"].max())
    rules = {"V": (vector, ["v", scale("V", "K")]), "K": (float, [0.5, largest("V")])}
    grammar, items = Grammar(rules, max_length=8), np.array([[1, 2, 3], [-1, 0.25, 8]])
    inputs = {"v": {"items": items, "flag": [True, False]}}
    outputs = {"items": items * items.max(axis=1, keepdims=True), "flag": [False, True]}
    result = jaxals.search(grammar, grammar.task(inputs, outputs), method=method)
    assert result.text == "(scale v (max v))"


def test_templates_and_chain_productions_are_parsed():
    chain = Operator("chain", lambda a: a, template="{0}")
    shift = Operator("shift", lambda a: a << 1, template="(shl {0} (_ bv1 32))")
    grammar = Grammar({"S": (int, [chain("V"), shift("S")]), "V": (int, ["x", chain("S")])})
    program = grammar.parse(" (shl\n(shl x (_ bv1 32) ) (_  bv1 32))")
    assert program[:5].tolist() == [1, 1, 0, 2, jaxals.OPEN]
    assert grammar.format(program) == "(shl (shl x (_ bv1 32)) (_ bv1 32))"


def test_the_deepest_tree_has_a_text():
    grammar = Grammar({"I": (int, ["x", Operator("f", jnp.negative)("I")])}, max_length=1024)
    text = "(f " * 1023 + "x" + ")" * 1023
    assert grammar.format(grammar.parse(text)) == text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(+ x z)", "'z' is not in the grammar"),
        ("(+ x", r"1 \( but 0 \)"),
        ("(+ x (+ y))", r"starts with '\( \+ y"),
        ("(<= x y)", "does not derive"),
        ("x y", "does not derive"),
        ("", "does not derive"),
        ("(+ ? x)", "only the last"),
        ("(+ x (+ x (+ x (+ x x))))", "9 nodes; the limit is 7"),
        pytest.param("(" * 10**6, "too long", id="long"),
    ],
)
def test_bad_text_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        GRAMMAR.parse(text)


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({}, "at least one nonterminal"),
        ({"I": ["x"]}, "must map to"),
        ({"I": (str, ["x"])}, "must be a dtype"),
        ({"I": (int, ["x", "x"])}, "more than once"),
        ({"I": (int, ["x", ADD])}, "called with nonterminals"),
        ({"I": (int, ["x", ADD("I", "J")])}, "takes 'J'"),
        ({"I": (int, [ADD("I", "I")])}, "no finite tree"),
        ({"I": (np.uint8, [256])}, "256, which is no uint8"),
        ({"I": (int, ["x"]), "B": (bool, ["x"])}, "different types"),
        ({"I": (int, ["x", Operator("f", abs, template="(f)")("I")])}, "must hold"),
    ],
)
def test_bad_rules_are_refused(rules, message):
    with pytest.raises(InputError, match=message):
        Grammar(rules)


@pytest.mark.parametrize("function", [lambda a: a / 2, lambda a: jnp.stack([a, a]), max, jnp.add])
def test_a_bad_operator_is_named(function):
    with pytest.raises(MachineError, match="operator 'f'"):
        Grammar({"I": (int, ["x", Operator("f", function)("I")])})


@pytest.mark.parametrize(
    ("inputs", "outputs", "message"),
    [
        ({"x": [1]}, [1], "must map 'y'"),
        ({"x": [1], "y": [1, 2]}, [1], "2 examples, not 1"),
        ({"x": [1], "y": [2**31]}, [1], "input 'y'"),
        ({"x": [1], "y": np.array([2**31])}, [1], "2147483648, which is no int32"),
        ({"x": [1], "y": [1]}, [1.5], "1.5, which is no int32"),
        ({"x": [1], "y": ["1"]}, [1], "input 'y'"),
        ({"x": [], "y": []}, [], "outputs has shape"),
    ],
)
def test_bad_examples_are_refused(inputs, outputs, message):
    with pytest.raises(InputError, match=message):
        GRAMMAR.task(inputs, outputs)
