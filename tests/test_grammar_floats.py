"""Float outputs match within a tolerance, with one verdict in every evaluator."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxals
from jaxals import Grammar, InputError, Operator

OPERATORS = [
    Operator("*", jnp.multiply, commutative=True)("E", "E"),
    Operator("-", jnp.subtract)("E", "E"),
    Operator("exp", jnp.exp)("E"),
    Operator("log", jnp.log)("E"),
    Operator("third", lambda a: a / 3)("E"),
]
REALS = Grammar({"E": (np.float32, ["a", "b", *OPERATORS])}, max_length=6)
A, B = np.random.default_rng(0).uniform(-2, 2, (2, 40))
INPUTS = {"a": A, "b": B}
with np.errstate(invalid="ignore"):
    OUTPUTS = {
        "(* a b)": A * B,
        "(exp a)": np.exp(A.astype(np.float32)),
        "(third a)": A.astype(np.float32) / 3,
        "(log b)": np.log(B),
        "(- (exp a) (exp b))": np.exp(A) - np.exp(B),
    }


def is_solution(text, inputs, outputs, **tolerances):
    task = REALS.task(inputs, outputs, **tolerances)
    verdict = REALS.confirm(REALS.parse(text), task)
    assert jaxals.evaluate(REALS, task, REALS.parse(text)).solved == verdict
    return verdict


@pytest.mark.parametrize("options", [{}, {"method": "top-down"}, {"first": True}], ids=str)
def test_searches_find_what_numpy_computed(options):
    with jax.numpy_dtype_promotion("strict"):
        for text, outputs in OUTPUTS.items():
            result = jaxals.search(REALS, REALS.task(INPUTS, outputs), **options)
            assert result.text.replace("(* b a)", "(* a b)") == text


def test_a_tree_solves_the_task_of_its_own_outputs():
    for text, outputs in OUTPUTS.items():
        assert is_solution(text, INPUTS, outputs)
        assert is_solution(text, INPUTS, REALS.compute_outputs(text, INPUTS)[0])


def test_multi_task_search_applies_each_tasks_tolerance():
    tasks = [REALS.task(INPUTS, outputs) for outputs in OUTPUTS.values()]
    tasks += [REALS.task(INPUTS, A * B * 1.001, rtol=rtol) for rtol in (1e-2, 1e-4)]
    results = jaxals.search_multi_task(REALS, tasks)
    assert [result.text for result in results] == [*OUTPUTS, "(* a b)", None]
    assert [jaxals.search(REALS, task).text for task in tasks[-2:]] == ["(* a b)", None]


@pytest.mark.parametrize(
    ("value", "expected", "tolerances", "matches"),
    [
        (1.00001, 1, {}, True),
        (1.00003, 1, {}, False),
        (-1.00003, -1, {}, False),
        (1e-20, 2e-20, {}, False),
        (1.00001, 1, {"rtol": 0}, False),
        (-0.0, 0.0, {"rtol": 0}, True),
        (-0.05, 0.04, {"atol": 0.1}, True),
        (-np.nan, np.nan, {}, True),
        (np.nan, 1, {"atol": 1e300}, False),
        (np.inf, np.nan, {}, False),
        (np.inf, np.inf, {}, True),
        (np.inf, np.finfo(np.float32).max, {}, False),
        (-np.inf, np.inf, {"rtol": 9}, False),
    ],
)
def test_the_tolerance(value, expected, tolerances, matches):
    inputs = {"a": [value], "b": [0]}
    assert is_solution("a", inputs, [expected], **tolerances) == matches
    result = jaxals.search(REALS, REALS.task(inputs, [expected], **tolerances), max_phase=3)
    assert (result.text == "a") == matches


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_sum_of_floats_raises_no_error_about_commutativity(dtype):
    vector = jax.ShapeDtypeStruct((20,), dtype)
    square = Operator("square", jnp.square)("V")
    total = Operator("sum", lambda v: (v.sum(), (v > 0).sum()))("V")
    grammar = Grammar(
        {"S": ((dtype, np.int8), [total]), "V": (vector, ["v", square])}, max_length=4
    )
    rows = np.random.default_rng(0).normal(size=(30, 20)).astype(dtype)
    outputs = np.square(rows).sum(axis=1), [20] * 30
    assert jaxals.search(grammar, grammar.task({"v": rows}, outputs)).text == "(sum (square v))"
    own_outputs, _ = grammar.compute_outputs("(sum v)", {"v": rows})
    exact = jaxals.search(grammar, grammar.task({"v": rows}, own_outputs, rtol=0))
    assert exact.text in ("(sum v)", None)
    assert not jaxals.search(grammar, grammar.task({"v": rows}, (outputs[0], [19] * 30))).solved


def test_bad_tolerances_are_refused(tmp_path):
    with pytest.raises(InputError, match="rtol must be"):
        REALS.task(INPUTS, A, rtol=-1)
    with pytest.raises(InputError, match="float outputs"):
        Grammar({"I": (int, ["x"])}).task({"x": [1]}, [1], atol=1)
    jaxals.search(REALS, REALS.task(INPUTS, A), checkpoint=tmp_path / "checkpoint.json")
    with pytest.raises(InputError, match="another task"):
        jaxals.search(REALS, REALS.task(INPUTS, A, rtol=0), checkpoint=tmp_path / "checkpoint.json")
